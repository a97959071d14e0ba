use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

use super::{Admission, Rate, Slot};

/// Even spacing, with no burst. It sets governor's clock itself, so that it can also reserve
/// slots in the future.
#[derive(Debug)]
pub(super) struct Pacer(
    RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
);

impl Pacer {
    pub fn new(rate: Rate) -> Self {
        let gap = rate.window() / rate.count() + Duration::from_nanos(1);
        let quota = Quota::with_period(gap).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        Self(RateLimiter::direct_with_clock(
            quota.allow_burst(NonZeroU32::MIN),
            FakeRelativeClock::default(),
        ))
    }

    pub fn admit(&mut self, now: Duration, wanted: u32, horizon: Duration) -> Admission {
        let clock = self.0.clock();
        clock.advance(now.saturating_sub(clock.now().into()));
        let mut admission = Admission::default();
        while admission.slots.len() < wanted as usize {
            let ahead = Duration::from(clock.now()) - now;
            let Err(not_until) = self.0.check() else {
                admission.slots.push(Slot { wait: ahead, count: 1 });
                continue;
            };
            let wait = not_until.wait_time_from(clock.now());
            if ahead + wait > horizon {
                admission.retry_after = ahead + wait;
                break;
            }
            clock.advance(wait);
        }
        admission
    }
}
