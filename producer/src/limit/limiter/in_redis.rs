//! The limiter that a fleet shares, and what it does without Redis.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use surehop_core::Redis;
use tokio::time::Instant;
use tracing::warn;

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
    pub fn new(redis: &Redis, name: String, fallback: Option<Rate>) -> Self {
        let shared = Shared { redis: redis.clone(), name };
        Self { shared, fallback, failed_at: Mutex::default() }
    }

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
