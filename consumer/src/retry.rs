use std::time::Duration;

use surehop_core::Backoff;

const DEFAULT_MAX_RETRIES: u32 = 3;

/// How often and when a failed message is tried again. Default: 3 retries, from 1 s, doubling.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) backoff: Backoff,
    pub(crate) max_retries: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1))
    }
}

impl Retry {
    /// The same wait before each retry.
    pub fn fixed(wait: Duration) -> Self {
        Self { backoff: Backoff::fixed(wait), max_retries: DEFAULT_MAX_RETRIES }
    }

    /// One retry after each of these waits.
    pub fn steps(waits: impl IntoIterator<Item = Duration>) -> Self {
        let waits: Vec<_> = waits.into_iter().collect();
        Self {
            max_retries: u32::try_from(waits.len()).unwrap_or(u32::MAX),
            backoff: Backoff::steps(waits),
        }
    }

    /// Waits that start at `first` and double, with jitter, up to five minutes.
    pub fn exponential(first: Duration) -> Self {
        Self { backoff: Backoff::exponential(first), max_retries: DEFAULT_MAX_RETRIES }
    }

    /// The first failure dead-letters.
    pub fn none() -> Self {
        Self::steps([])
    }

    /// How many retries follow the first run.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.max_retries = retries;
        self
    }

    /// The longest wait.
    pub fn cap(mut self, cap: Duration) -> Self {
        self.backoff = self.backoff.cap(cap);
        self
    }

    /// The most that all the waits can add up to.
    pub(crate) fn total_wait(&self) -> Duration {
        const SUMMED: u32 = 10_000;
        let rest = self
            .backoff
            .longest_wait(SUMMED)
            .saturating_mul(self.max_retries.saturating_sub(SUMMED));
        (0..self.max_retries.min(SUMMED))
            .map(|n| self.backoff.longest_wait(n))
            .fold(rest, Duration::saturating_add)
    }
}
