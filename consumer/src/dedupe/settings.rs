use std::time::Duration;

use surehop_core::Redis;

use crate::identity::Key;
use crate::{ConsumeError, Delivery, Payload};

const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// Skips messages that were handled before, as remembered in Redis.
///
/// A message is marked only after its handler succeeds. So it can still run twice: after a crash
/// just before the mark, a pause longer than the lease, or a loss of Redis's data. The `Inbox` has
/// none of these gaps. A message with no id, or with the id of another message, is dead-lettered. A
/// Redis that evicts keys is refused.
///
/// ```
/// # use {std::time::Duration, surehop_consumer::*};
/// fn once_for_each_order(redis: &Redis) -> Dedupe {
///     Dedupe::new(redis)
///         .key(|order: &Delivery<i64>| **order)
///         .retention(Duration::from_secs(3600))
///         .on_outage(RedisOutage::RunUnchecked)
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Dedupe {
    pub(super) redis: Redis,
    pub(super) key: Key,
    pub(super) scope: Option<String>,
    pub(super) retention: Duration,
    pub(super) lease: Duration,
    pub(super) outage: RedisOutage,
}

/// What a consumer does while Redis is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedisOutage {
    /// Messages wait, and use no retries.
    Wait,
    /// Messages are handled, duplicates too. This also accepts a Redis that evicts keys.
    RunUnchecked,
}

impl Dedupe {
    /// By message id, with the defaults.
    pub fn new(redis: &Redis) -> Self {
        Self {
            redis: redis.clone(),
            key: Key::default(),
            scope: None,
            retention: Duration::from_secs(86_400),
            lease: Duration::from_secs(30),
            outage: RedisOutage::Wait,
        }
    }

    /// Tells duplicates by a business key in place of the message id.
    pub fn key<T: Payload, K: ToString>(
        mut self,
        key: impl Fn(&Delivery<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key = Key::extracted(key);
        self
    }

    /// Consumers with the same scope share what they have seen. Default: the vhost and the queue.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// How long a handled message is remembered. Default: 24 h.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// How long a dead consumer's claim keeps others off a message. A live one renews its claims.
    /// Default: 30 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// What to do while Redis is down. Default: [`RedisOutage::Wait`].
    pub fn on_outage(mut self, outage: RedisOutage) -> Self {
        self.outage = outage;
        self
    }

    pub(crate) fn check(&self) -> Result<(), ConsumeError> {
        for (name, value) in [("retention", self.retention), ("lease", self.lease)] {
            if !(Duration::from_millis(100)..=LONGEST).contains(&value) {
                return Err(ConsumeError::Invalid(format!(
                    "the dedupe {name} must be from 100ms to 3650d"
                )));
            }
        }
        Ok(())
    }
}

impl From<Redis> for Dedupe {
    fn from(redis: Redis) -> Self {
        Self::new(&redis)
    }
}

impl From<&Redis> for Dedupe {
    fn from(redis: &Redis) -> Self {
        Self::new(redis)
    }
}
