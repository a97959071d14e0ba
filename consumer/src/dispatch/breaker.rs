use std::collections::HashSet;
use std::time::Duration;

use surehop_core::internal::Blame;
use tokio::time::Instant;
use tracing::{info, warn};

const MOST_REMEMBERED: usize = 10_000;
const LONGEST_COOL_DOWN: Duration = Duration::from_secs(600);

/// Stops handling when everything fails, so that an outage downstream does not empty the queue
/// into the dead-letter queue.
///
/// While it is open, one message is tried after each cool-down, and failures use no retries.
/// The first success closes it. One message that keeps failing is no outage, and uses its retries.
#[derive(Debug, Clone)]
#[must_use]
pub struct Breaker {
    threshold: usize,
    cool_down: Duration,
    /// The messages that have failed since the last success.
    failing: HashSet<i64>,
    /// The messages that had failed before that success.
    failed_earlier: HashSet<i64>,
    last_failure_at: Option<Instant>,
}

impl Breaker {
    /// Opens after transient failures of this many different messages in a row, up to 10,000.
    pub fn after(failures: u32) -> Self {
        Self {
            threshold: (failures as usize).clamp(1, MOST_REMEMBERED),
            cool_down: Duration::from_secs(10),
            failing: HashSet::new(),
            failed_earlier: HashSet::new(),
            last_failure_at: None,
        }
    }

    /// The time between trials, up to ten minutes. Default: 10 s.
    pub fn cool_down(mut self, cool_down: Duration) -> Self {
        self.cool_down = cool_down.min(LONGEST_COOL_DOWN);
        self
    }

    /// When the next trial may start, if it is open.
    pub(super) fn next_trial(&self) -> Option<Instant> {
        let is_open = self.failing.len() >= self.threshold;
        self.last_failure_at.filter(|_| is_open).map(|at| at + self.cool_down)
    }

    pub(super) fn succeeded(&mut self) {
        if self.next_trial().is_some() {
            info!("the breaker is closed again");
        }
        if self.failed_earlier.len() >= MOST_REMEMBERED {
            self.failed_earlier.clear();
        }
        self.failed_earlier.extend(std::mem::take(&mut self.failing));
    }

    /// Notes a failure of the message with this identity, and says whose fault it is.
    pub(super) fn failed(&mut self, message: i64, now: Instant) -> Blame {
        // Others have succeeded since this message last failed, and none has failed: no outage.
        if self.failed_earlier.remove(&message) && self.failing.is_empty() {
            return Blame::Message;
        }
        let is_repeat = self.failing.len() >= MOST_REMEMBERED || !self.failing.insert(message);
        self.last_failure_at = Some(now);
        if !is_repeat && self.failing.len() == self.threshold {
            warn!(
                failures = self.threshold,
                "the breaker is open: handling waits until a trial succeeds"
            );
        }
        let fails_alone = is_repeat && self.failing.len() == 1;
        if self.next_trial().is_some() && !fails_alone {
            Blame::Surroundings
        } else {
            Blame::Message
        }
    }
}
