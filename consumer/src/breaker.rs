use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

const LONGEST_COOL_DOWN: Duration = Duration::from_secs(600);

/// Stops handling when everything fails, so that an outage downstream does not empty the queue
/// into the dead-letter queue.
///
/// While it is open, one message is tried after each cool-down, and failures use no retries.
/// The first success closes it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Breaker {
    threshold: u32,
    cool_down: Duration,
    failures: u32,
    next_trial: Instant,
}

impl Breaker {
    /// Opens after this many transient failures in a row.
    pub fn after(failures: u32) -> Self {
        Self {
            threshold: failures.max(1),
            cool_down: Duration::from_secs(10),
            failures: 0,
            next_trial: Instant::now(),
        }
    }

    /// The time between trials, up to ten minutes. Default: 10 s.
    pub fn cool_down(mut self, cool_down: Duration) -> Self {
        self.cool_down = cool_down.min(LONGEST_COOL_DOWN);
        self
    }

    /// When the next trial may start, if it is open.
    pub(crate) fn next_trial(&self) -> Option<Instant> {
        (self.failures >= self.threshold).then_some(self.next_trial)
    }

    pub(crate) fn succeeded(&mut self) {
        if self.next_trial().is_some() {
            info!("the breaker is closed again");
        }
        self.failures = 0;
    }

    pub(crate) fn failed(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.next_trial = Instant::now() + self.cool_down;
        if self.failures == self.threshold {
            warn!(
                failures = self.failures,
                "the breaker is open: handling waits until a trial succeeds"
            );
        }
    }
}
