use surehop_consumer::AdminError;

/// Why the queues cannot be listed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// The management API failed, or its URL is malformed.
    #[error("the management API: {0}")]
    Management(String),
    /// The broker failed.
    #[error(transparent)]
    Broker(#[from] AdminError),
}
