use surehop_core::Backoff;

use crate::rows::MAX_LIST;

/// The sequencer's settings. Room is counted in weight: a row's bytes, but at least
/// `least_weight`, so that one figure bounds both bytes and rows.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub max_in_flight: usize,
    /// How many destinations have a rate limit.
    pub limits: usize,
    pub least_weight: usize,
    pub capacity: usize,
    /// What one key may take, so that a busy key leaves room for the others.
    pub lane_capacity: usize,
    /// The most rows in one read.
    pub page: usize,
    /// How many destinations may back off at once. Past it, refused rows back off one by one.
    pub max_throttled: usize,
}

impl Policy {
    pub fn new(max_attempts: u32, backoff: Backoff, max_in_flight: usize, limits: usize) -> Self {
        Self {
            max_attempts,
            backoff,
            max_in_flight,
            limits,
            least_weight: 2 << 10,
            capacity: 16 << 20,
            lane_capacity: 256 << 10,
            page: MAX_LIST,
            max_throttled: 256,
        }
    }

    pub fn weight(&self, bytes: usize) -> usize {
        bytes.max(self.least_weight)
    }

    /// Limited destinations together take at most half of the memory.
    pub(super) fn limited_share(&self) -> usize {
        self.capacity / (2 * self.limits.max(1))
    }
}
