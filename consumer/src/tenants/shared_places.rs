//! A tenant's running handlers, counted in Redis. Each has a lease, so that a crash frees its place.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use surehop_core::{Redis, RedisError};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

const LEASE: Duration = Duration::from_secs(15);

/// Takes or renews the place `ARGV[1]`, of at most `ARGV[2]`, for `ARGV[3]` milliseconds.
static TAKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local clock = redis.call('TIME')
         local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
         redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
         local is_ours = redis.call('ZSCORE', KEYS[1], ARGV[1])
         if not is_ours and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
         redis.call('ZADD', KEYS[1], string.format('%.0f', now + ARGV[3]), ARGV[1])
         redis.call('PEXPIRE', KEYS[1], ARGV[3])
         return 1",
    )
});

pub(super) struct SharedPlaces {
    pub redis: Redis,
    pub name: String,
}

/// It is renewed until it is dropped, and then freed.
pub(super) struct Lease {
    while_in_use: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

impl SharedPlaces {
    /// `None` if all are taken.
    pub async fn take(&self, tenant: &str, cap: usize) -> Result<Option<Lease>, RedisError> {
        // The length keeps the name "a:b" apart from the name "a" with the tenant "b".
        let key = format!("surehop.running:{}:{}:{tenant}", self.name.len(), self.name);
        let (redis, token) = (self.redis.clone(), fastrand::u64(..));
        if !take(&redis, &key, token, cap).await? {
            return Ok(None);
        }
        let (while_in_use, mut ended) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            while timeout(LEASE / 3, &mut ended).await.is_err() {
                // Its handler runs anyway, so it counts even if its place was given away.
                if let Err(error) = take(&redis, &key, token, usize::MAX).await {
                    warn!(%error, "cannot renew a tenant's place, so its cap may be passed");
                }
            }
            // If this fails, the lease runs out.
            let _ = redis.command::<()>(redis::cmd("ZREM").arg(key).arg(token)).await;
        });
        Ok(Some(Lease { while_in_use, keeper }))
    }
}

async fn take(redis: &Redis, key: &str, token: u64, cap: usize) -> Result<bool, RedisError> {
    redis.script(TAKE.key(key).arg(token).arg(cap).arg(LEASE.as_millis() as u64)).await
}

impl Lease {
    /// Waits until the place is free, so that the tenant's next message finds it so.
    pub async fn end(self) {
        drop(self.while_in_use);
        let _ = self.keeper.await;
    }
}
