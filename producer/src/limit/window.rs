use std::collections::VecDeque;
use std::time::Duration;

use super::{Admission, Rate, Slot};

/// An admission leaves the window this long after the window's length has passed.
const EPSILON: Duration = Duration::from_micros(1);

/// An exact sliding window: a log of admissions, past and reserved. `window.lua` is its twin in
/// Redis. Times count from any fixed start.
#[derive(Debug)]
pub(super) struct Window {
    rate: Rate,
    log: VecDeque<Admitted>,
    /// The sum of the counts in `log`.
    logged: u32,
}

#[derive(Debug)]
struct Admitted {
    at: Duration,
    count: u32,
}

impl Window {
    pub fn new(rate: Rate) -> Self {
        Self { rate, log: VecDeque::new(), logged: 0 }
    }

    pub fn admit(&mut self, now: Duration, mut wanted: u32, horizon: Duration) -> Admission {
        let mut admission = Admission::default();
        let mut at = self.log.back().map_or(now, |last| last.at.max(now));
        while wanted > 0 {
            if self.logged >= self.rate.count()
                && let Some(oldest) = self.log.front()
            {
                at = at.max(oldest.at + self.rate.window() + EPSILON);
            }
            if at > now + horizon {
                admission.retry_after = at - now;
                break;
            }
            let window = self.rate.window();
            while let Some(expired) = self.log.pop_front_if(|entry| entry.at + window < at) {
                self.logged -= expired.count;
            }
            let count = wanted.min(self.rate.count() - self.logged);
            self.log.push_back(Admitted { at, count });
            self.logged += count;
            admission.slots.push(Slot { wait: at - now, count });
            wanted -= count;
        }
        admission
    }
}

#[cfg(test)]
pub(super) mod tests {
    use fastrand::Rng;

    use super::*;

    /// One entry for each admission, and nothing is ever forgotten.
    pub struct Model(pub Rate, pub Vec<Duration>);

    impl Model {
        pub fn check(&mut self, now: Duration, wanted: u32, horizon: Duration, got: &Admission) {
            let Self(rate, log) = self;
            let mut slots = Vec::new();
            let mut retry_after = Duration::ZERO;
            for _ in 0..wanted {
                let nth_last = log.len().checked_sub(rate.count() as usize).map(|index| log[index]);
                let free_at = nth_last.map(|time| time + rate.window() + EPSILON);
                let at = now.max(log.last().copied().max(free_at).unwrap_or(now));
                if at > now + horizon {
                    retry_after = at - now;
                    break;
                }
                log.push(at);
                slots.push(at - now);
            }
            let each = got.slots.iter().flat_map(|slot| vec![slot.wait; slot.count as usize]);
            assert_eq!((each.collect::<Vec<_>>(), got.retry_after), (slots, retry_after));
            let n = rate.count() as usize;
            assert!(log.windows(n + 1).all(|span| span[n] - span[0] > rate.window()));
        }
    }

    pub fn any_rate(rng: &mut Rng) -> Rate {
        Rate::new(rng.u32(1..12), Duration::from_millis(rng.u64(1..8))).unwrap()
    }

    pub fn any_request(rng: &mut Rng) -> (u32, Duration) {
        (rng.u32(1..9), Duration::from_millis([0, 0, 0, 3, 12][rng.usize(..5)]))
    }

    #[test]
    fn the_window_admits_exactly_what_a_plain_log_does() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let rate = any_rate(&mut rng);
            let mut window = Window::new(rate);
            let mut model = Model(rate, Vec::new());
            let mut now = Duration::ZERO;
            for _ in 0..60 {
                now += Duration::from_micros(rng.u64(..4) * 1000 + rng.u64(..2));
                let (wanted, horizon) = any_request(&mut rng);
                model.check(now, wanted, horizon, &window.admit(now, wanted, horizon));
            }
        }
    }
}
