use surehop_migrations::{DatabaseError, SchemaError};

/// Why a relay stopped. An outage of the database or the broker is no such reason.
///
/// ```no_run
/// # use surehop_outbox_relay::{Relay, RelayError};
/// # async fn run(relay: Relay) {
/// match relay.run(std::future::pending()).await {
///     Err(RelayError::Schema(error)) => eprintln!("the deployment must migrate first: {error}"),
///     Err(error) => eprintln!("the relay cannot work: {error}"),
///     Ok(()) => {}
/// }
/// # }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RelayError {
    /// A setting is out of range, or does not go with another.
    #[error("invalid relay setting: {0}")]
    Invalid(String),
    /// The tables are not those that this release works with.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// The database cannot work as it is set up.
    #[error(transparent)]
    Database(#[from] DatabaseError),
    /// The database is not ready for its log to be read.
    #[cfg(feature = "log")]
    #[error(transparent)]
    Log(crate::LogError),
}
