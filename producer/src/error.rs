use surehop_core::internal::Blame;
use surehop_core::{InvalidMessage, TopologyError};

use crate::LimitError;

/// Why a message is not known to be in a queue.
///
/// Only after [`Unknown`](Self::Unknown) may it be there all the same.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The message is past a limit, and was not sent.
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// No queue is bound for it.
    #[error("unroutable: {}", no_route(exchange, routing_key))]
    #[non_exhaustive]
    Unroutable {
        /// The exchange.
        exchange: String,
        /// The routing key.
        routing_key: String,
    },
    /// Its exchange does not exist.
    #[error("exchange not found: {exchange:?}; declare it first")]
    #[non_exhaustive]
    ExchangeNotFound {
        /// The exchange.
        exchange: String,
    },
    /// A queue did not take it, most often because it is full. Other queues may have.
    #[error("refused by the broker: a queue is full or unavailable; try again later")]
    Refused,
    /// The broker will never take it as it is: for its size, its user id or a permission.
    #[error("forbidden by the broker: {reason}")]
    #[non_exhaustive]
    Forbidden {
        /// The broker's words.
        reason: String,
        /// Whether it is the login that may not publish to the exchange, whatever the message.
        for_login: bool,
    },
    /// It was sent and no verdict came. Send it again with the same id.
    #[error("outcome unknown: {reason}; send it again with the same id")]
    #[non_exhaustive]
    Unknown {
        /// What went wrong.
        reason: String,
    },
    /// It never left this process.
    #[error("not sent: {reason}")]
    #[non_exhaustive]
    NotSent {
        /// What went wrong.
        reason: String,
    },
    /// A rate limit refused it, or could not be consulted.
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// The wait queues for its delay could not be declared.
    #[error("cannot delay the message: {0}")]
    Delay(TopologyError),
}

// Not `#[from]`: the message holds the cause, and a chain of sources would print it twice.
impl From<TopologyError> for PublishError {
    fn from(error: TopologyError) -> Self {
        Self::Delay(error)
    }
}

impl PublishError {
    #[doc(hidden)]
    pub fn not_sent(reason: String) -> Self {
        Self::NotSent { reason }
    }

    #[doc(hidden)]
    pub fn blame(&self) -> Blame {
        match self {
            Self::Invalid(_)
            | Self::Unroutable { .. }
            | Self::ExchangeNotFound { .. }
            | Self::Forbidden { .. }
            | Self::Delay(TopologyError::Invalid(_) | TopologyError::Forbidden { .. }) => {
                Blame::Message
            }
            Self::Refused
            | Self::Unknown { .. }
            | Self::NotSent { .. }
            | Self::Limit(_)
            | Self::Delay(_) => Blame::Surroundings,
        }
    }

    /// Its name in metrics and spans.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::Unroutable { .. } | Self::ExchangeNotFound { .. } => "unroutable",
            Self::Refused => "refused",
            Self::Forbidden { .. } => "forbidden",
            Self::Unknown { .. } => "unknown",
            Self::NotSent { .. } | Self::Delay(_) => "not_sent",
            Self::Limit(_) => "limited",
        }
    }
}

fn no_route(exchange: &str, routing_key: &str) -> String {
    if exchange.is_empty() {
        format!("there is no queue {routing_key:?}; declare it first")
    } else {
        format!(
            "no queue is bound to exchange {exchange:?} for routing key {routing_key:?}; bind one first"
        )
    }
}
