//! Knows whether messages wait for their surroundings, so that the status can say so.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::warn;

use crate::Failure;

/// Without it, a whole backlog would circle through the ladder as fast as it can fail.
const BETWEEN_TRIALS: Duration = Duration::from_millis(100);
/// If nothing has failed for this long, the messages that did have gone elsewhere.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Counts the jobs that wait in place.
#[derive(Default)]
pub(crate) struct Waits(watch::Sender<usize>);

/// One such wait, until it is dropped.
pub(crate) struct Wait<'a>(&'a Waits);

impl Waits {
    pub fn begin(&self) -> Wait<'_> {
        self.0.send_modify(|count| *count += 1);
        Wait(self)
    }

    pub(super) fn count(&self) -> usize {
        *self.0.borrow()
    }

    pub(super) fn changes(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

/// A spell in which handlers cannot do their work, from its first failure to the next success.
#[derive(Default)]
pub(super) struct Outage {
    failed_at: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Outage {
    pub fn failed(&mut self, failure: &Failure) {
        self.failed_at = Some(Instant::now());
        if self.warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            self.warned_at = self.failed_at;
            warn!(
                reason = failure.to_string(),
                "messages wait for the database, and use no retries"
            );
        }
    }

    pub fn succeeded(&mut self) {
        self.failed_at = None;
    }

    /// When the next handler may start, if that is not at once.
    pub fn next_trial(&self) -> Option<Instant> {
        self.failed_at.map(|at| at + BETWEEN_TRIALS)
    }

    /// Ends an outage of which nothing is heard any more, or says when it would.
    pub fn lapse(&mut self) -> Option<Instant> {
        self.failed_at.take_if(|at| at.elapsed() >= FORGOTTEN_AFTER);
        self.failed_at.map(|at| at + FORGOTTEN_AFTER)
    }
}
