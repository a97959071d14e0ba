//! What the end of a run means for its message. This is the one rule for that, whether the message
//! came from a queue or from the table of held keys. The caller only carries the verdict out.

use std::time::Duration;

use surehop_core::internal::{Blame, simulation};
use tracing::{debug, info, warn};

use super::history::History;
use super::messages::RunEnd;
use super::rules::Rules;
use crate::received::Received;
use crate::{Attempt, Cause, DeadLetter, Failure, FailureKind};

/// The wait of a message that did not get to run.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(1);
/// Keeps a handler that always postpones from making a busy loop.
const SHORTEST_POSTPONEMENT: Duration = Duration::from_millis(10);
const MAX_REASON_BYTES: usize = 4096;

pub(crate) enum Verdict {
    /// It is handled or discarded, and leaves for good.
    Finished,
    /// It waits for an operator.
    Parked(Box<DeadLetter>),
    /// It runs again after the wait.
    Later {
        wait: Duration,
        /// Empty if no handler has failed.
        reason: String,
        blame: Blame,
    },
    /// It keeps its place, and looks again for room after this short wait.
    WaitsForRoom(Duration),
    /// It goes behind the held messages of its key.
    BehindHeldKey,
    /// The run was cut short and does not count. The message stays as it was.
    Untried,
}

/// A message whose run has ended, and the circumstances of that.
pub(crate) struct Case<'a> {
    pub rules: &'a Rules,
    pub received: &'a Received,
    /// The verdict brings it up to date.
    pub history: &'a mut History,
    /// Whose fault a transient failure is, for all that the breaker knows.
    pub blame: Blame,
    pub is_stopping: bool,
    /// The time since the message got its turn.
    pub took: Duration,
}

impl Case<'_> {
    pub fn verdict(mut self, end: RunEnd) -> Verdict {
        match end {
            RunEnd::Done | RunEnd::Duplicate => Verdict::Finished,
            RunEnd::Failed(failure) => {
                self.history.is_booked = false;
                self.after_failure(&failure)
            }
            RunEnd::OverLimit { wait, in_place } => {
                self.history.is_booked = true;
                if in_place {
                    return Verdict::WaitsForRoom(wait);
                }
                self.after_failure(&Failure::postpone(wait, "its tenant is over its limit"))
            }
            RunEnd::Busy => Verdict::kept_from_running(String::new()),
            RunEnd::KeyIsHeld => Verdict::BehindHeldKey,
            RunEnd::NotRun | RunEnd::Stopped { .. } => Verdict::Untried,
        }
    }

    fn after_failure(&mut self, failure: &Failure) -> Verdict {
        let reason = failure.to_string();
        let blame = if failure.is_outage { Blame::Surroundings } else { self.blame };
        match failure.kind() {
            FailureKind::Discard => {
                info!(id = self.received.message.id, reason, "the handler discarded a message");
                Verdict::Finished
            }
            FailureKind::Fatal => self.park(Cause::Fatal, reason, None),
            FailureKind::Undecodable => self.park(Cause::Undecodable, reason, None),
            // The stop itself may be why the handler failed.
            _ if self.is_stopping => Verdict::Untried,
            FailureKind::NotStarted => Verdict::kept_from_running(reason),
            FailureKind::Postponed(wait) => self.postpone(wait, reason, blame),
            FailureKind::RetryAfter(wait) => self.retry(wait, reason, blame),
            FailureKind::Transient => {
                self.retry(self.rules.retry.backoff.wait(self.history.retries), reason, blame)
            }
        }
    }

    fn postpone(&mut self, wait: Duration, reason: String, blame: Blame) -> Verdict {
        let now = simulation::now();
        let first_postponed_at = *self.history.postponed_at.get_or_insert(now);
        let so_far = (now - first_postponed_at).to_std().unwrap_or_default();
        let limit = self.rules.max_postponement;
        if so_far.saturating_add(wait) > limit {
            let why = format!("it would be postponed for over {limit:?} in all");
            return self.park(Cause::PostponedTooLong, reason, Some(&why));
        }
        let wait = wait.max(SHORTEST_POSTPONEMENT);
        debug!(id = self.received.message.id, ?wait, reason, "postponed a message");
        Verdict::Later { wait, reason, blame }
    }

    /// It uses a retry only if the failure is the message's fault.
    fn retry(&mut self, wait: Duration, reason: String, blame: Blame) -> Verdict {
        if blame == Blame::Message {
            if self.history.retries >= self.rules.retry.max_retries {
                return self.park(Cause::RetriesExhausted, reason, None);
            }
            // At the ack timeout the message would come back with no count, and never be parked.
            let unacked_for = (self.history.time_on_retries + self.took).saturating_add(wait);
            let longest = self.rules.longest_unacked();
            if self.rules.bounds_retries() && unacked_for > longest {
                let why = "a further retry would hold the message too near the ack timeout";
                return self.park(Cause::RetriesExhausted, reason, Some(why));
            }
            self.note_attempt(&reason);
            self.history.retries += 1;
            self.history.time_on_retries = unacked_for.min(longest);
        }
        let (id, retries) = (&self.received.message.id, self.history.retries);
        warn!(id, retries, ?wait, reason, "a message failed, and will be tried again");
        Verdict::Later { wait, reason, blame }
    }

    /// `why_now` is for a failure that would not park its message by itself.
    fn park(&mut self, cause: Cause, error: String, why_now: Option<&str>) -> Verdict {
        self.note_attempt(&error);
        let reason = match why_now {
            Some(why) => format!("{error}; {why}"),
            None => error,
        };
        Verdict::Parked(self.rules.dead_letter(self.received, self.history, cause, reason))
    }

    fn note_attempt(&mut self, error: &str) {
        Attempt::add_to(&mut self.history.attempts, self.history.retries, error.to_owned());
    }
}

impl Verdict {
    fn kept_from_running(reason: String) -> Self {
        Self::Later { wait: SHORT_WAIT, reason, blame: Blame::Surroundings }
    }
}

impl Rules {
    pub fn dead_letter(
        &self,
        received: &Received,
        history: &History,
        cause: Cause,
        mut reason: String,
    ) -> Box<DeadLetter> {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Box::new(DeadLetter {
            cause,
            reason,
            queue: self.queue.clone(),
            exchange: received.message.exchange.clone(),
            routing_key: received.message.routing_key.clone(),
            retries: history.retries,
            at: Some(simulation::now()),
            attempts: history.attempts.clone(),
        })
    }
}
