use surehop_core::Message;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::PublishError;

pub(super) type Outcome = Result<(), PublishError>;

/// One publish, from its admission until its caller has an answer.
#[derive(Debug)]
pub(super) struct Job {
    pub message: Box<Message>,
    pub header_bytes: usize,
    pub deadline: Instant,
    /// `None` once the caller has an answer.
    pub reply: Option<oneshot::Sender<Outcome>>,
    /// Whether the broker may have it already.
    pub sent_before: bool,
    /// Why an earlier try got no verdict, if one did not.
    pub in_doubt: Option<Doubt>,
    /// Whether it was in flight when the broker closed a channel, and may have been the cause.
    pub suspect: bool,
    pub _room: OwnedSemaphorePermit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    /// The broker closed the channel over this publish or a neighbour.
    ChannelClosed,
    /// The link was lost or silent.
    Outage,
}

impl Job {
    /// A refusal of a resend says nothing of an earlier try that got no verdict.
    pub fn answer(&mut self, outcome: Outcome) {
        let outcome = outcome.map_err(|error| {
            if !self.may_have_arrived_despite(&error) {
                return error;
            }
            let reason = format!("a first try got no verdict, and a second failed ({error})");
            PublishError::Unknown { reason }
        });
        if let Some(reply) = self.reply.take() {
            // The caller may have stopped waiting.
            let _ = reply.send(outcome);
        }
    }

    fn may_have_arrived_despite(&self, error: &PublishError) -> bool {
        match error {
            PublishError::Refused | PublishError::Unroutable { .. } => self.in_doubt.is_some(),
            // These close a channel. So if the first try's channel closed, that try was the cause.
            PublishError::ExchangeNotFound { .. } | PublishError::Forbidden { .. } => {
                self.in_doubt == Some(Doubt::Outage)
            }
            _ => false,
        }
    }

    pub fn give_up(&mut self, reason: &str) {
        let reason = reason.to_owned();
        self.answer(Err(if self.sent_before {
            PublishError::Unknown { reason }
        } else {
            PublishError::NotSent { reason }
        }));
    }

    pub fn is_wanted(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| !reply.is_closed())
    }
}
