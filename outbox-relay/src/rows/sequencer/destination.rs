use std::time::Duration;

use surehop_core::Backoff;
use tokio::time::Instant;

/// Where rows go. After a nack it pauses, and then takes one row, and twice as many with each
/// round of confirms.
#[derive(Debug, Clone, Default)]
pub(super) struct Destination {
    /// The weight of its rows in memory.
    pub weight: usize,
    /// How many those are.
    pub known: usize,
    /// How many of them have marks that are not yet written.
    pub leaving: usize,
    /// Whether the table may hold deferred rows for it that are not in memory.
    pub has_deferred: bool,
    /// The weight that its rate limit lets it keep in memory.
    pub share: Option<usize>,
    /// When its deferred rows were last read, so that destinations take turns.
    pub read_at: Option<Instant>,
    throttle: Option<Throttle>,
}

#[derive(Debug, Clone)]
struct Throttle {
    paused_until: Instant,
    pauses: u32,
    allowance: usize,
}

impl Destination {
    pub fn add(&mut self, weight: usize) {
        self.weight += weight;
        self.known += 1;
    }

    pub fn remove(&mut self, weight: usize) {
        self.weight -= weight;
        self.known -= 1;
    }

    pub fn is_throttled(&self) -> bool {
        self.throttle.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.throttle.as_ref().is_some_and(|throttle| Instant::now() < throttle.paused_until)
    }

    /// The further weight that it takes now.
    pub fn room(&self) -> usize {
        if self.is_paused() {
            return 0;
        }
        let allowance = self.throttle.as_ref().map_or(usize::MAX, |throttle| throttle.allowance);
        allowance.min(self.share.unwrap_or(usize::MAX)).saturating_sub(self.weight)
    }

    pub fn pause(&mut self) {
        let pauses = self.throttle.as_ref().map_or(0, |throttle| throttle.pauses);
        let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(3));
        let paused_until = Instant::now() + backoff.wait(pauses);
        self.throttle =
            Some(Throttle { paused_until, pauses: pauses.saturating_add(1), allowance: 1 });
    }

    /// Notes a verdict that was no nack.
    pub fn took(&mut self, weight: usize, capacity: usize) {
        if !self.is_paused()
            && let Some(throttle) = &mut self.throttle
        {
            throttle.pauses = 0;
            throttle.allowance += weight;
            self.throttle.take_if(|throttle| throttle.allowance >= capacity);
        }
    }
}
