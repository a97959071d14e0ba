//! The limiter that a fleet shares, and what it does without Redis.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use surehop_core::Redis;
use tokio::time::Instant;
use tracing::warn;

use super::{Counting, Limiter};
use crate::limit::shared::Shared;
use crate::limit::{Admission, LimitError, Rate};

/// While the fallback counts, Redis is asked only this often, as each try may take a timeout.
const RETRY_REDIS_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct InRedis {
    shared: Shared,
    pub fallback: Option<Rate>,
    failed_at: Mutex<Option<Instant>>,
}

impl InRedis {
    /// `None` hands the decision to the fallback.
    pub async fn admit(
        &self,
        key: &str,
        rate: Rate,
        wanted: u32,
        horizon: Duration,
    ) -> Result<Option<Admission>, LimitError> {
        let failed_at = || self.failed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if failed_at().is_some_and(|at| at.elapsed() < RETRY_REDIS_AFTER) {
            return Ok(None);
        }
        match self.shared.admit(key, rate, wanted, horizon).await {
            Ok((_, admission)) => Ok(Some(admission)),
            Err(error) if self.fallback.is_none() => Err(error),
            Err(error) => {
                warn!(%error, limit = self.shared.name, "using the local fallback limit");
                *failed_at() = Some(Instant::now());
                Ok(None)
            }
        }
    }
}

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
        let shared = Shared { redis: redis.clone(), name };
        let in_redis = InRedis { shared, fallback, failed_at: Mutex::default() };
        Self::new(rate, Counting::Shared(Arc::new(in_redis)))
    }
}
