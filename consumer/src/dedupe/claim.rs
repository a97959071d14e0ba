//! One Redis key for each message. It holds a claim's owner token, or `done` and the message's digest.
//!
//! A command that timed out may have run, so each is safe to repeat.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use redis::{Script, cmd};
use surehop_core::RedisError;
use surehop_core::internal::millis;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::eviction::Eviction;
use super::writes::Writes;
use super::{Dedupe, RedisOutage};
use crate::identity::Identity;
use crate::waits::Waits;
use crate::{Delivery, Failure, Raw};

const DONE: &str = "done";
const RETRY_REDIS_AFTER: Duration = Duration::from_millis(250);
/// Each try on a frozen Redis costs a timeout, so unchecked running leaves it alone for a while.
const UNCHECKED_FOR: Duration = Duration::from_secs(5);

/// Sets the lease of a claim that is still ours. A lease of zero frees it.
static SET_LEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end return 0",
    )
});

fn own_scope(vhost: &str, queue: &str) -> String {
    format!("{vhost}/{queue}")
}

/// The length keeps one scope's keys apart from another's.
fn key_prefix(scope: &str) -> String {
    format!("surehop.dedupe:{}:{scope}:", scope.len())
}

/// The key under which a consumer with the default scope marks a message, and how its value begins once
/// that is handled.
#[cfg(feature = "admin")]
pub fn done_key(vhost: &str, queue: &str, message_id: &str) -> (String, &'static str) {
    (key_prefix(&own_scope(vhost, queue)) + message_id, DONE)
}

/// One consumer's use of Redis.
pub(super) struct Claims {
    settings: Dedupe,
    prefix: String,
    writes: Writes,
    eviction: Eviction,
    failed_at: Mutex<Option<Instant>>,
}

pub(super) enum Claimed {
    Ours(Claim),
    /// Someone is handling it now.
    Busy,
    Done,
    Unchecked,
}

pub(super) struct Claim {
    claims: Arc<Claims>,
    key: String,
    token: String,
    identity: Identity,
}

/// What an attempt to take a message's key has found.
enum Attempt {
    Taken,
    /// With the digest of the message that was handled.
    Done(String),
    TakenByOther,
    /// The key has our token, from an attempt that timed out, or it has just expired.
    OursOrExpired,
}

impl Claims {
    pub fn new(settings: Dedupe, vhost: &str, queue: &str) -> Arc<Self> {
        let prefix = key_prefix(&settings.scope.clone().unwrap_or_else(|| own_scope(vhost, queue)));
        Arc::new(Self {
            writes: Writes::start(&settings.redis),
            eviction: Eviction::default(),
            settings,
            prefix,
            failed_at: Mutex::default(),
        })
    }

    /// Under [`RedisOutage::Wait`] it waits for as long as Redis is down.
    pub async fn claim(
        self: &Arc<Self>,
        delivery: &Delivery<Raw>,
        waits: &Waits,
    ) -> Result<Claimed, Failure> {
        let identity = self.settings.key.identify(delivery)?;
        let token = format!("{:032x}", fastrand::u128(..));
        let key = format!("{}{}", self.prefix, identity.key);
        let claim = Claim { claims: self.clone(), key, token, identity };
        let mut waiting = None;
        loop {
            if self.settings.outage == RedisOutage::RunUnchecked
                && self.failed_within(UNCHECKED_FOR)
            {
                return Ok(Claimed::Unchecked);
            }
            match claim.try_take().await {
                Ok(Attempt::Taken) => return Ok(Claimed::Ours(claim)),
                Ok(Attempt::Done(digest)) => {
                    return claim.identity.check_against(&digest).map(|()| Claimed::Done);
                }
                Ok(Attempt::TakenByOther) => return Ok(Claimed::Busy),
                Ok(Attempt::OursOrExpired) => {
                    let is_renewed = claim.set_lease(self.settings.lease).await.unwrap_or(false);
                    if is_renewed {
                        return Ok(Claimed::Ours(claim));
                    }
                }
                Err(error) => {
                    waiting.get_or_insert_with(|| waits.begin());
                    self.wait_out(&error).await;
                }
            }
        }
    }

    fn failed_within(&self, span: Duration) -> bool {
        self.failed_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .is_some_and(|at| at.elapsed() < span)
    }

    async fn wait_out(&self, error: &RedisError) {
        if !self.failed_within(UNCHECKED_FOR) {
            warn!(%error, policy = ?self.settings.outage, "cannot check for duplicates");
            *self.failed_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        if self.settings.outage == RedisOutage::Wait {
            sleep(RETRY_REDIS_AFTER).await;
        }
    }
}

impl Claim {
    async fn try_take(&self) -> Result<Attempt, RedisError> {
        let Dedupe { redis, lease, .. } = &self.claims.settings;
        self.claims.eviction.check(&self.claims.settings).await.map_err(RedisError::Unavailable)?;
        let mut take = cmd("SET");
        take.arg(&self.key).arg(&self.token).arg("NX").arg("PX").arg(millis(*lease));
        if self.claims.writes.set(take).await? {
            return Ok(Attempt::Taken);
        }
        let value: Option<String> = redis.command(cmd("GET").arg(&self.key)).await?;
        Ok(match value {
            Some(value) if value.starts_with(DONE) => Attempt::Done(value[DONE.len()..].to_owned()),
            Some(value) if value != self.token => Attempt::TakenByOther,
            _ => Attempt::OursOrExpired,
        })
    }

    async fn set_lease(&self, lease: Duration) -> Result<bool, RedisError> {
        self.claims
            .settings
            .redis
            .script(SET_LEASE.key(&self.key).arg(&self.token).arg(millis(lease)))
            .await
    }

    /// Renews the lease until the future is dropped.
    pub async fn keep(&self) -> Infallible {
        let lease = self.claims.settings.lease;
        loop {
            sleep(lease / 4).await;
            if let Ok(false) = self.set_lease(lease).await {
                warn!(
                    key = self.key,
                    "a claim has lapsed while its handler runs; a duplicate may run too"
                );
                return std::future::pending().await;
            }
        }
    }

    /// Gives up after one lease: the handler has succeeded, so the ack must follow in any case.
    pub async fn mark_done(self) {
        let Dedupe { retention, lease, outage, .. } = &self.claims.settings;
        let started = Instant::now();
        let done = format!("{DONE}{}", self.identity.digest);
        let mark = || cmd("SET").arg(&self.key).arg(&done).arg("PX").arg(millis(*retention)).take();
        while let Err(error) = self.claims.writes.set(mark()).await {
            self.claims.wait_out(&error).await;
            if *outage == RedisOutage::RunUnchecked || started.elapsed() > *lease {
                warn!(key = self.key, "a handled message is not marked; a later copy would run");
                return;
            }
        }
    }

    /// If this fails, the lease runs out instead.
    pub async fn release(self) {
        let _ = self.set_lease(Duration::ZERO).await;
    }
}
