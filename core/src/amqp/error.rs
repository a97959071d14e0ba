use crate::TopologyError;

/// A call that the broker refused or did not answer.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    /// What callers decide by.
    pub kind: ErrorKind,
    /// For a refusal, the broker's own words.
    pub text: String,
}

/// Why a call failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The queue does not exist.
    NoSuchQueue,
    /// The queue exists and does not run: its node is down, or it is still being created.
    QueueDown,
    /// Something else does not exist.
    NotFound,
    /// This login lacks a permission on the exchange.
    ExchangeForbidden,
    /// This login lacks a permission on something else.
    AccessRefused,
    /// The queue or exchange exists with other settings.
    Inequivalent,
    /// A body is over the broker's `max_message_size`.
    MessageTooLarge,
    /// A delivery went unacked for too long. From RabbitMQ 4.3 on, the consumer is cancelled instead.
    AckTimeout,
    /// The broker closed the channel for any other reason.
    OtherRefusal,
    /// The broker lacks the plugin for an exchange. Up to RabbitMQ 3.12 it closes the whole
    /// connection over that, so unrelated calls get this error too.
    UnknownExchangeType,
    /// The connection has as many channels as it may.
    NoChannelLeft,
    /// The channel or its connection has ended.
    Lost,
}

impl Error {
    /// Whether the broker closed only the channel, over something that was done on it.
    pub fn is_refusal(&self) -> bool {
        use ErrorKind::*;
        !matches!(self.kind, UnknownExchangeType | NoChannelLeft | Lost)
    }

    /// Whether the broker found no such queue or exchange.
    pub fn is_not_found(&self) -> bool {
        matches!(self.kind, ErrorKind::NoSuchQueue | ErrorKind::NotFound)
    }

    /// Whether this login lacks a permission.
    pub fn is_access_refused(&self) -> bool {
        matches!(self.kind, ErrorKind::ExchangeForbidden | ErrorKind::AccessRefused)
    }

    /// As users see it: a lasting refusal of `object`, or something to wait out.
    pub fn about(self, object: impl ToString) -> TopologyError {
        if self.is_refusal() && self.kind != ErrorKind::QueueDown {
            TopologyError::Forbidden { object: object.to_string(), reason: self.text }
        } else {
            TopologyError::Unavailable(self.text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_does_not_run_is_waited_out_like_a_lost_link() {
        let about = |kind| Error { kind, text: "why".into() }.about("queue");
        for kind in [ErrorKind::QueueDown, ErrorKind::Lost] {
            assert!(matches!(about(kind), TopologyError::Unavailable(_)), "{kind:?}");
        }
        assert!(matches!(about(ErrorKind::AccessRefused), TopologyError::Forbidden { .. }));
    }
}
