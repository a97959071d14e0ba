//! Moves committed outbox rows to RabbitMQ. A row leaves its table only on a routed confirm.
//!
//! ```no_run
//! use surehop_outbox_relay::{Broker, Database, Relay, shutdown_signal};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let database = Database::from_url("postgres://localhost/shop")?;
//! let broker = Broker::connect("amqp://localhost").await?;
//! Relay::new(database, &broker).run(shutdown_signal()?).await?;
//! # Ok(()) }
//! ```
//!
//! [`Relay`] does the moving, and [`OutboxAdmin`] shows and mends what is stuck.

// Where to read on: `relay` waits for the `lease`, and then serves a `term`. In a term, `cycle`
// talks to the `store` and `sender` talks to the broker. Both ask `schedule`, which makes every
// decision about order and blame and does no I/O. `pace` times the cycle, by the clock or by what
// the `log` announces. All of them, and the `lookout`, report to the `vitals`.
mod admin;
mod cycle;
mod handle;
mod lease;
#[cfg(feature = "log")]
mod log;
mod lookout;
#[cfg(test)]
mod model_test;
#[cfg(feature = "postgres")]
mod notify;
mod pace;
mod program;
mod relay;
mod schedule;
mod sender;
mod store;
mod term;
mod vitals;

pub use admin::{Counts, OutboxAdmin, OutboxRow, RowContent, RowFilter, RowState};
pub use handle::{LogState, RelayHandle, RelayStatus};

#[cfg(feature = "log")]
pub use log::{Capture, LogAdmin, LogError, LogProblem, LogStatus};
pub use relay::{DestinationLimit, Relay, RelayError};

pub use surehop_producer::*;

/// What the two programs need beyond the API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "log")]
    pub use crate::log::UNGUARDED;
    pub use crate::program::{exit_after_signal, read_settings_file, with_tls_files};
    pub use crate::store::Obstacle;
}
