use surehop_consumer::AdminError;
use surehop_outbox_relay::{DatabaseError, OutboxError};

use super::controls::Progress;
use crate::internal::with_fix;

/// Why an [`Action`](crate::Action) has no question or no report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ActionError {
    /// The deployment has no broker.
    #[error("this needs a broker: set AMQP_URL, or call `Deployment::broker`")]
    NoBroker,
    /// The deployment has no database.
    #[error("this needs a database: set DATABASE_URL, or call `Deployment::outbox`")]
    NoDatabase,
    /// It names something that is gone, or that is in another state.
    #[error("{0}")]
    NotFound(String),
    /// Another action of this deployment works on that queue.
    #[error("another action works on {0}")]
    Busy(String),
    /// It was stopped before its first change.
    #[error("it was stopped, and nothing was changed")]
    Stopped,
    /// A server failed while it was making changes.
    #[error("{reason}")]
    #[non_exhaustive]
    CutOff {
        /// How far it had come.
        progress: Progress,
        /// The failure, and that progress in words.
        reason: String,
    },
    /// The broker failed or refused.
    #[error(transparent)]
    Broker(#[from] AdminError),
    /// The database failed.
    #[error("{}", with_fix(.0))]
    Database(#[from] DatabaseError),
    /// A schedule is invalid, or could not be written.
    #[error(transparent)]
    Schedule(#[from] OutboxError),
}

impl ActionError {
    /// Whether it would go ahead [despite the delivery limit](crate::Controls::despite_delivery_limit).
    pub fn is_delivery_limit(&self) -> bool {
        matches!(self, Self::Broker(AdminError::DeliveryLimit { .. }))
    }
}
