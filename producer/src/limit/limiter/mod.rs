#[cfg(feature = "redis")]
mod in_redis;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

#[cfg(feature = "redis")]
use surehop_core::Redis;
use tokio::time::{Instant, sleep};

use super::lanes::{Lane, Lanes};
use super::{Admission, LimitError, Rate};

/// A permit that is used long after it was counted would bunch with later ones.
const SPARE_LIFETIME: Duration = Duration::from_millis(20);

/// A rate limit, cheap to clone. Clones share their count.
///
/// ```
/// # use surehop_producer::{LimitError, Limiter};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = Limiter::window("1/10s".parse()?);
/// limiter.for_key("acme").try_acquire().await?;
/// assert!(limiter.for_key("acme").try_acquire().await.is_err());
/// limiter.for_key("globex").acquire().await?; // This one would wait for its permit.
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Limiter {
    rate: Rate,
    counting: Counting,
    lanes: Arc<Mutex<Lanes>>,
    key: Arc<str>,
}

#[derive(Debug, Clone)]
enum Counting {
    Window,
    Paced,
    #[cfg(feature = "redis")]
    Shared(Arc<in_redis::InRedis>),
}

impl Limiter {
    /// An exact sliding window in this process: no span of the window's length, wherever it
    /// starts, admits more than the count.
    pub fn window(rate: Rate) -> Self {
        Self::new(rate, Counting::Window)
    }

    /// Even spacing in this process, with no bursts. Timers tick in milliseconds, so waiters get
    /// less than the rate above a few hundred a second.
    pub fn paced(rate: Rate) -> Self {
        Self::new(rate, Counting::Paced)
    }

    fn new(rate: Rate, counting: Counting) -> Self {
        Self { rate, counting, lanes: Arc::default(), key: "".into() }
    }

    /// The same limit, counted apart for `key`, such as a tenant. Idle keys are forgotten.
    #[must_use]
    pub fn for_key(&self, key: impl ToString) -> Self {
        Self { key: key.to_string().into(), ..self.clone() }
    }

    /// Its rate.
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// Waits for a permit. Waiters in one process are served in order.
    ///
    /// Dropping the future is safe, and uses no permit unless Redis was just being asked.
    pub async fn acquire(&self) -> Result<(), LimitError> {
        self.acquire_up_to(1).await.map(drop)
    }

    /// Takes a permit if one is free now.
    pub async fn try_acquire(&self) -> Result<(), LimitError> {
        match self.admit(1, Duration::ZERO).await? {
            Admission { slots, retry_after } if slots.is_empty() => {
                Err(LimitError::Exceeded { retry_after })
            }
            _ => Ok(()),
        }
    }

    /// Reserves the next free slot, if that is within `horizon`, and says how far off it is.
    #[doc(hidden)]
    pub async fn reserve(&self, horizon: Duration) -> Result<Duration, LimitError> {
        let Admission { slots, retry_after } = self.admit(1, horizon).await?;
        slots.first().map(|slot| slot.wait).ok_or(LimitError::Exceeded { retry_after })
    }

    /// Waits for at least one permit, and takes as many as are free, up to `most`.
    #[doc(hidden)]
    pub async fn acquire_up_to(&self, most: u32) -> Result<u32, LimitError> {
        let lane = self.lane();
        let arrived = Instant::now();
        let _waiting = lane.wait_for(most);
        let mut turn = lane.turn.lock().await;
        // What an earlier waiter left applies to us only if we were already waiting by then.
        let has_expired = turn.spare.is_ok() && turn.left_at.elapsed() > SPARE_LIFETIME;
        let mut spare_applies = turn.left_at >= arrived && !has_expired;
        loop {
            match &mut turn.spare {
                Err(error) if spare_applies => return Err(error.clone()),
                Ok(spare) if spare_applies && *spare > 0 => {
                    let taken = most.min(*spare);
                    *spare -= taken;
                    return Ok(taken);
                }
                _ => {}
            }
            // One trip to Redis asks on behalf of all the waiters.
            let wanted = if self.is_local() { most } else { lane.wanted() };
            match self.admit_on(&lane, wanted, Duration::ZERO).await {
                Ok(admission) if admission.slots.is_empty() => sleep(admission.retry_after).await,
                answer => {
                    turn.spare = answer.map(|admission| admission.count());
                    turn.left_at = Instant::now();
                    spare_applies = true;
                }
            }
        }
    }

    pub(super) async fn admit(
        &self,
        wanted: u32,
        horizon: Duration,
    ) -> Result<Admission, LimitError> {
        self.admit_on(&self.lane(), wanted, horizon).await
    }

    async fn admit_on(
        &self,
        lane: &Lane,
        wanted: u32,
        horizon: Duration,
    ) -> Result<Admission, LimitError> {
        #[cfg(feature = "redis")]
        if let Counting::Shared(in_redis) = &self.counting
            && let Some(admission) = in_redis.admit(&self.key, self.rate, wanted, horizon).await?
        {
            return Ok(admission);
        }
        Ok(lane.admit(wanted, horizon))
    }

    fn is_local(&self) -> bool {
        matches!(self.counting, Counting::Window | Counting::Paced)
    }

    fn lane(&self) -> Arc<Lane> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner).get(&self.key, || {
            match &self.counting {
                Counting::Window => Lane::window(self.rate),
                Counting::Paced => Lane::paced(self.rate),
                #[cfg(feature = "redis")]
                Counting::Shared(in_redis) => Lane::window(in_redis.fallback.unwrap_or(self.rate)),
            }
        })
    }
}

#[cfg(feature = "redis")]
impl Limiter {
    /// An exact sliding window for all processes that give this `name`, on Redis's clock.
    /// While Redis is down it gives errors, never permits.
    pub fn shared(redis: &Redis, name: impl Into<String>, rate: Rate) -> Self {
        Self::in_redis(redis, name.into(), rate, None)
    }

    /// Like [`shared`](Self::shared), but while Redis is down each process keeps to `fallback`
    /// by itself.
    pub fn shared_or(redis: &Redis, name: impl Into<String>, rate: Rate, fallback: Rate) -> Self {
        Self::in_redis(redis, name.into(), rate, Some(fallback))
    }

    fn in_redis(redis: &Redis, name: String, rate: Rate, fallback: Option<Rate>) -> Self {
        let in_redis = in_redis::InRedis::new(redis, name, fallback);
        Self::new(rate, Counting::Shared(Arc::new(in_redis)))
    }
}
