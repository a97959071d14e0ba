//! A Redis that evicts keys forgets what was handled, and tells nobody. So it is not used.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::{Dedupe, RedisOutage};

const ANSWER_LASTS: Duration = Duration::from_secs(10);

/// The last answer of [`obstacle`], and when that was asked for.
#[derive(Default)]
pub(super) struct Eviction(Mutex<(Option<String>, Option<Instant>)>);

/// `None` also if Redis does not say, or the user prefers a duplicate to a wait.
pub(crate) async fn obstacle(settings: &Dedupe) -> Option<String> {
    if settings.outage == RedisOutage::RunUnchecked {
        return None;
    }
    let policy = settings.redis.eviction_policy().await.ok()??;
    Some(format!(
        "with its maxmemory-policy {policy}, Redis can forget what was handled; set that to \
         noeviction, or use the inbox"
    ))
}

impl Eviction {
    /// The setting may change at any time, and with each failover.
    pub async fn check(&self, settings: &Dedupe) -> Result<(), String> {
        let must_ask = {
            let (_, asked_at) = &mut *self.last();
            let is_due = asked_at.is_none_or(|at| at.elapsed() > ANSWER_LASTS);
            if is_due {
                *asked_at = Some(Instant::now());
            }
            is_due
        };
        if must_ask {
            let answer = Box::pin(obstacle(settings)).await;
            self.last().0 = answer;
        }
        self.last().0.clone().map_or(Ok(()), Err)
    }

    fn last(&self) -> MutexGuard<'_, (Option<String>, Option<Instant>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
