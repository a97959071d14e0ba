//! Counting in Redis. Each script uses one key, so it runs on a Cluster too.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use surehop_core::{Redis, RedisError};

use super::{Admission, LimitError, Rate, Slot};

static WINDOW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("window.lua")));
static STAGGER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("stagger.lua")));

/// A name that processes share.
#[derive(Debug, Clone)]
pub(super) struct Shared {
    pub redis: Redis,
    pub name: String,
}

impl Shared {
    /// Also returns the time on Redis's clock.
    pub async fn admit(
        &self,
        key: &str,
        rate: Rate,
        wanted: u32,
        horizon: Duration,
    ) -> Result<(Duration, Admission), LimitError> {
        // The length keeps the name "a:b" apart from the name "a" with the key "b".
        let mut call = WINDOW.key(format!("surehop.limit:{}:{}:{key}", self.name.len(), self.name));
        call.arg(rate.count()).arg(micros(rate.window())).arg(wanted).arg(micros(horizon));
        let reply: Vec<(u64, u64)> = self.redis.script(&call).await?;
        let (now, retry_after) = reply.first().copied().unwrap_or_default();
        let slots = reply
            .iter()
            .skip(1)
            .map(|&(wait, count)| Slot { wait: Duration::from_micros(wait), count: count as u32 });
        let admission =
            Admission { slots: slots.collect(), retry_after: Duration::from_micros(retry_after) };
        Ok((Duration::from_micros(now), admission))
    }

    /// The wait until the reserved span starts, or `None` if it would end past the horizon.
    pub async fn reserve_span(
        &self,
        delay: Duration,
        span: Duration,
        horizon: Duration,
    ) -> Result<Option<Duration>, LimitError> {
        let mut call = STAGGER.key(format!("surehop.stagger:{}", self.name));
        call.arg(micros(delay)).arg(micros(span)).arg(micros(horizon));
        let wait: i64 = self.redis.script(&call).await?;
        Ok(u64::try_from(wait).ok().map(Duration::from_micros))
    }
}

#[doc(hidden)]
impl From<RedisError> for LimitError {
    fn from(error: RedisError) -> Self {
        Self::Unavailable { reason: error.to_string() }
    }
}

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::super::window::tests::{Model, any_rate, any_request};
    use super::*;

    #[tokio::test]
    async fn the_window_in_redis_admits_exactly_what_a_plain_log_does() {
        let redis = surehop_testkit::redis().await;
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let shared = Shared { redis: redis.clone(), name: surehop_testkit::unique("window") };
            let mut model = Model(any_rate(&mut rng), Vec::new());
            for _ in 0..60 {
                if rng.u8(..4) == 0 {
                    tokio::time::sleep(Duration::from_millis(rng.u64(..3))).await;
                }
                let (wanted, horizon) = any_request(&mut rng);
                let (now, admission) = shared.admit("", model.0, wanted, horizon).await.unwrap();
                model.check(now, wanted, horizon, &admission);
            }
        }
    }
}
