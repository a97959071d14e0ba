//! Slows a consumer down while something that every handler needs is down, and lets its status say so.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::messages::RunEnd;
use crate::Failure;

/// Without it, a whole backlog would circle through the ladder as fast as it can fail.
const BETWEEN_TRIALS: Duration = Duration::from_millis(100);
/// If nothing has failed for this long, the messages that did have gone elsewhere.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A spell in which handlers cannot do their work, from its first failure to the next success.
#[derive(Default)]
pub(crate) struct Outage {
    failed_at: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Outage {
    /// Learns from the end of a run whether an outage has begun, goes on or is over.
    pub fn note(&mut self, end: &RunEnd, now: Instant) {
        match end {
            RunEnd::Done => self.failed_at = None,
            RunEnd::Failed(failure) if failure.is_outage => self.failed(failure, now),
            _ => {}
        }
    }

    fn failed(&mut self, failure: &Failure, now: Instant) {
        self.failed_at = Some(now);
        if self.warned_at.is_none_or(|at| now - at > WARN_EVERY) {
            self.warned_at = self.failed_at;
            warn!(
                reason = failure.to_string(),
                "messages wait for an outage to end, and use no retries"
            );
        }
    }

    /// When the next handler may start, if that is not at once.
    pub fn next_trial(&self) -> Option<Instant> {
        self.failed_at.map(|at| at + BETWEEN_TRIALS)
    }

    /// Ends the outage if no failure has come for a while, and otherwise says when it would.
    pub fn lapse(&mut self, now: Instant) -> Option<Instant> {
        self.failed_at.take_if(|at| now - *at >= FORGOTTEN_AFTER);
        self.failed_at.map(|at| at + FORGOTTEN_AFTER)
    }
}
