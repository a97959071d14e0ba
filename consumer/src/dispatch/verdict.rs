//! What a failure means for its message, wherever that waits: in a queue, or behind a held key.

use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_core::internal::{Blame, simulation};

use super::Rules;
use crate::received::Received;
use crate::{Cause, DeadLetter, Failure, FailureKind};

/// The wait of a message that did not get to run.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(1);
/// Keeps a handler that always postpones from making a busy loop.
const SHORTEST_POSTPONEMENT: Duration = Duration::from_millis(10);
const MAX_REASON_BYTES: usize = 4096;

pub(crate) enum Verdict {
    Discard,
    Park(Cause, String),
    /// After this wait, with one more retry used.
    Retry(Duration),
    /// After this wait, and no retry is used.
    Later(Duration),
}

impl Rules {
    /// A transient failure uses a retry only if `blame` is the message's. A first postponement is
    /// noted in `postponed_at`.
    pub fn verdict(
        &self,
        failure: &Failure,
        blame: Blame,
        retries: u32,
        postponed_at: &mut Option<DateTime<Utc>>,
    ) -> Verdict {
        let wait = match failure.kind() {
            FailureKind::Discard => return Verdict::Discard,
            FailureKind::Fatal => return Verdict::Park(Cause::Fatal, failure.to_string()),
            FailureKind::Undecodable => {
                return Verdict::Park(Cause::Undecodable, failure.to_string());
            }
            FailureKind::NotStarted => return Verdict::Later(SHORT_WAIT),
            FailureKind::Postponed(wait) => return self.postponement(wait, failure, postponed_at),
            FailureKind::RetryAfter(wait) => wait,
            FailureKind::Transient => self.retry.backoff.wait(retries),
        };
        if blame != Blame::Message {
            Verdict::Later(wait)
        } else if retries >= self.retry.max_retries {
            Verdict::Park(Cause::RetriesExhausted, failure.to_string())
        } else {
            Verdict::Retry(wait)
        }
    }

    fn postponement(
        &self,
        wait: Duration,
        why: &Failure,
        since: &mut Option<DateTime<Utc>>,
    ) -> Verdict {
        let (limit, now) = (self.max_postponement, simulation::now());
        let age = (now - *since.get_or_insert(now)).to_std().unwrap_or_default();
        if age.saturating_add(wait) <= limit {
            return Verdict::Later(wait.max(SHORTEST_POSTPONEMENT));
        }
        let reason = format!("{why}; it would be postponed for over {limit:?} in all");
        Verdict::Park(Cause::PostponedTooLong, reason)
    }

    pub fn dead_letter(
        &self,
        received: &Received,
        retries: u32,
        cause: Cause,
        mut reason: String,
    ) -> DeadLetter {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        DeadLetter {
            cause,
            reason,
            queue: self.queue.clone(),
            exchange: received.message.exchange.clone(),
            routing_key: received.message.routing_key.clone(),
            retries,
            at: Some(simulation::now()),
            attempts: Vec::new(),
        }
    }
}

impl FailureKind {
    /// Whether it holds also if a stop has caused the failure.
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Discard | Self::Fatal | Self::Undecodable)
    }
}
