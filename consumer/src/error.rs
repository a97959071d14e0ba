use surehop_core::TopologyError;

/// Why a consumer did not start or could not go on. An outage is no such reason.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ConsumeError {
    /// A setting is out of range, or does not go with another.
    #[error("invalid consumer setting: {0}")]
    Invalid(String),
    /// The queue could not be declared or consumed.
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// A failed message could not be parked anywhere. It is back in its queue.
    #[error("cannot dead-letter message {id:?}: {reason}; give the queue a dead-letter exchange")]
    #[non_exhaustive]
    CannotPark {
        /// The message's id.
        id: String,
        /// Why no copy of it can be published.
        reason: String,
    },
    /// [`Broker::close`](crate::Broker::close) was called while it ran.
    #[error("the connection was closed while the consumer ran; stop consumers first")]
    Closed,
}

impl ConsumeError {
    pub(crate) fn undecided_on_stuck_keys(queue: &str) -> Self {
        Self::Invalid(format!(
            "{queue:?} is an ordered queue, as it has a single active consumer; say what becomes of a \
             key whose message is parked: with hold_key (--hold-key) it waits in a database, and with \
             skip_dead_letters (--skip-dead-letters) it goes on without that message"
        ))
    }
}
