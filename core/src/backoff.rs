use std::time::Duration;

const DEFAULT_CAP: Duration = Duration::from_secs(300);
const JITTER: f64 = 1.25;

/// How long to wait before each further try.
///
/// ```
/// # use {std::time::Duration, surehop_core::{Backoff, Broker}};
/// let doubling = Backoff::exponential(Duration::from_millis(200)).cap(Duration::from_secs(30));
/// let builder = Broker::builder("amqp://localhost").reconnect(doubling);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backoff {
    shape: Shape,
    cap: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Shape {
    Steps(Vec<Duration>),
    Doubling(Duration),
}

impl Backoff {
    /// The same wait every time.
    pub fn fixed(wait: Duration) -> Self {
        Self::steps([wait])
    }

    /// These waits in turn. The last one repeats, and an empty list means no wait.
    pub fn steps(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self { shape: Shape::Steps(waits.into_iter().collect()), cap: Duration::MAX }
    }

    /// Starts at `first` and doubles, with up to a quarter added at random. The cap is five
    /// minutes, or `first` if that is longer.
    pub fn exponential(first: Duration) -> Self {
        Self { shape: Shape::Doubling(first), cap: DEFAULT_CAP.max(first) }
    }

    /// Never waits longer than this.
    #[must_use]
    pub fn cap(mut self, cap: Duration) -> Self {
        self.cap = cap;
        self
    }

    /// The wait that follows `earlier` earlier waits.
    #[doc(hidden)]
    pub fn wait(&self, earlier: u32) -> Duration {
        let longest = self.longest_wait(earlier);
        match self.shape {
            Shape::Steps(_) => longest,
            Shape::Doubling(first) => {
                let shortest = longest.div_f64(JITTER).max(first).min(longest);
                shortest + (longest - shortest).mul_f64(fastrand::f64())
            }
        }
    }

    /// The most that [`wait`](Self::wait) can return for `earlier`.
    #[doc(hidden)]
    pub fn longest_wait(&self, earlier: u32) -> Duration {
        let uncapped = match &self.shape {
            Shape::Steps(waits) => {
                waits.get(earlier as usize).or(waits.last()).copied().unwrap_or_default()
            }
            Shape::Doubling(first) => {
                let doubled = first.saturating_mul(2u32.saturating_pow(earlier));
                doubled.saturating_add(doubled / 4)
            }
        };
        uncapped.min(self.cap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn exponential_waits_double_within_their_jitter_and_stop_at_the_cap() {
        let backoff = Backoff::exponential(SECOND).cap(15 * SECOND);
        for _ in 0..100 {
            assert!((SECOND..=SECOND * 5 / 4).contains(&backoff.wait(0)));
            assert!((4 * SECOND..=5 * SECOND).contains(&backoff.wait(2)));
            assert!((12 * SECOND..=15 * SECOND).contains(&backoff.wait(u32::MAX)));
        }
    }

    #[test]
    fn the_last_step_repeats() {
        let backoff = Backoff::steps([SECOND, 7 * SECOND]);
        assert_eq!([0, 1, 9].map(|n| backoff.wait(n).as_secs()), [1, 7, 7]);
        assert_eq!(Backoff::steps([]).wait(3), Duration::ZERO);
    }

    #[test]
    fn huge_waits_do_not_overflow() {
        assert_eq!(Backoff::exponential(Duration::MAX).wait(40), Duration::MAX);
    }
}
