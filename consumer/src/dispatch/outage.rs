//! Slows a consumer down while something that every handler needs is down, and lets its status say so.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::messages::RunEnd;
use crate::{Failure, FailureKind};

/// Without it, a whole backlog would circle through the ladder as fast as it can fail.
pub(crate) const BETWEEN_TRIALS: Duration = Duration::from_millis(100);
/// A dependency that says when to come back gets only so many trials until then. Without any, messages
/// that it would take could wait behind those that it refuses.
const TRIALS_IN_A_WAIT: u32 = 20;
const LONGEST_BETWEEN_TRIALS: Duration = Duration::from_secs(10);
/// If no trial has failed for this long, the messages that did have gone elsewhere.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
/// So soon after a success, a failure is taken for that of some messages, unless so many come in a row.
const TRUST_LASTS: Duration = Duration::from_secs(1);
const FAILURES_TO_END_TRUST: u32 = 64;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A spell in which handlers cannot do their work, from a failure with no success beside it to the
/// next success.
#[derive(Default)]
pub(crate) struct Outage {
    next_trial: Option<Instant>,
    succeeded_at: Option<Instant>,
    failures_in_a_row: u32,
    warned_at: Option<Instant>,
}

impl Outage {
    /// Learns from the end of a run whether an outage has begun, goes on or is over.
    pub fn note(&mut self, end: &RunEnd, now: Instant) {
        match end {
            RunEnd::Done => {
                self.next_trial = None;
                self.succeeded_at = Some(now);
                self.failures_in_a_row = 0;
            }
            RunEnd::Failed(failure) if failure.is_outage => self.failed(failure, now),
            _ => {}
        }
    }

    fn failed(&mut self, failure: &Failure, now: Instant) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let others_succeed = self.succeeded_at.is_some_and(|at| now - at < TRUST_LASTS);
        if !others_succeed || self.failures_in_a_row >= FAILURES_TO_END_TRUST {
            let asked = match failure.kind() {
                FailureKind::Postponed(wait) => wait / TRIALS_IN_A_WAIT,
                _ => Duration::ZERO,
            };
            self.next_trial = Some(now + asked.clamp(BETWEEN_TRIALS, LONGEST_BETWEEN_TRIALS));
        }
        if self.warned_at.is_none_or(|at| now - at > WARN_EVERY) {
            self.warned_at = Some(now);
            warn!(
                reason = failure.to_string(),
                "messages wait for an outage to end, and use no retries"
            );
        }
    }

    pub fn has_succeeded_since(&self, time: Instant) -> bool {
        self.succeeded_at.is_some_and(|at| at > time)
    }

    /// When the next handler may start, if that is not at once.
    pub fn next_trial(&self) -> Option<Instant> {
        self.next_trial
    }

    /// Ends the outage if no failure has come for a while, and otherwise says when it would.
    pub fn lapse(&mut self, now: Instant) -> Option<Instant> {
        self.next_trial.take_if(|at| now - *at >= FORGOTTEN_AFTER);
        self.next_trial.map(|at| at + FORGOTTEN_AFTER)
    }
}
