use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use surehop_consumer::{AdminError, Broker, Ladder, QueueAdmin, Redis};
use surehop_outbox_relay::{Database, Table};

use crate::Management;
use crate::management::Listed;

const QUEUES_AT_ONCE: usize = 8;

/// The servers and queues that an operator watches. Each part may be left out.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Deployment {
    pub(crate) broker: Option<Broker>,
    pub(crate) outbox: Option<(Database, Table)>,
    pub(crate) expects_log: bool,
    pub(crate) redis: Option<Redis>,
    pub(crate) ladder: Ladder,
    management: Option<Management>,
    queues: Vec<String>,
    dead_letter_queues: Vec<String>,
}

/// A queue's figures.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueSummary {
    /// Its name.
    pub name: String,
    /// Whether it exists.
    pub exists: bool,
    /// Whether what it holds waits for an operator.
    pub holds_dead_letters: bool,
    /// The messages that wait. Those that a consumer holds are not counted.
    pub messages: u32,
    /// The consumers.
    pub consumers: u32,
}

/// Why the queues cannot be listed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// The management API failed, or its URL is malformed.
    #[error("the management API: {0}")]
    Management(String),
    /// The broker failed.
    #[error(transparent)]
    Broker(#[from] AdminError),
}

impl Deployment {
    /// One with no parts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the broker.
    pub fn broker(mut self, broker: &Broker) -> Self {
        self.broker = Some(broker.clone());
        self
    }

    /// Sets the outbox table.
    pub fn outbox(mut self, database: impl Into<Database>, table: Table) -> Self {
        self.outbox = Some((database.into(), table));
        self
    }

    /// Makes the doctor check the database's log even if it is not set up.
    pub fn expect_log(mut self) -> Self {
        self.expects_log = true;
        self
    }

    /// Sets the Redis of limits and idempotency.
    pub fn redis(mut self, redis: &Redis) -> Self {
        self.redis = Some(redis.clone());
        self
    }

    /// Sets the ladder. Default: `surehop.delay`.
    pub fn ladder(mut self, ladder: Ladder) -> Self {
        self.ladder = ladder;
        self
    }

    /// Watches every queue of the broker's vhost. AMQP alone cannot list them.
    pub fn management(mut self, management: Management) -> Self {
        self.management = Some(management);
        self
    }

    /// Watches a queue `Q`, and `Q.dlq`.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queues.push(name.into());
        self
    }

    /// Watches a dead-letter queue of another name.
    pub fn dead_letter_queue(mut self, name: impl Into<String>) -> Self {
        self.dead_letter_queues.push(name.into());
        self
    }

    /// The watched queues, by name.
    pub async fn queues(&self) -> Result<Vec<QueueSummary>, DiscoveryError> {
        Ok(self.summarise(&self.discover().await?.unwrap_or_default()).await?)
    }

    pub(crate) async fn discover(&self) -> Result<Option<Vec<Listed>>, DiscoveryError> {
        let Some((management, broker)) = self.management.as_ref().zip(self.broker.as_ref()) else {
            return Ok(None);
        };
        management.queues(broker.vhost()).await.map(Some)
    }

    /// The figures come over AMQP, as those of the management API are seconds old.
    pub(crate) async fn summarise(
        &self,
        listed: &[Listed],
    ) -> Result<Vec<QueueSummary>, AdminError> {
        let Some(admin) = &self.broker.as_ref().map(QueueAdmin::new) else { return Ok(Vec::new()) };
        let summaries =
            stream::iter(self.watched(listed)).map(|(name, holds_dead_letters)| async move {
                let stats = admin.stats(&name).await?;
                let (messages, consumers) =
                    stats.map_or((0, 0), |stats| (stats.messages, stats.consumers));
                Ok::<_, AdminError>(QueueSummary {
                    name,
                    exists: stats.is_some(),
                    holds_dead_letters,
                    messages,
                    consumers,
                })
            });
        let mut summaries: Vec<_> = summaries.buffered(QUEUES_AT_ONCE).try_collect().await?;
        let was_named =
            |name: &String| self.queues.contains(name) || self.dead_letter_queues.contains(name);
        summaries.retain(|queue| queue.exists || was_named(&queue.name));
        Ok(summaries)
    }

    /// Each name, with whether it holds dead letters.
    fn watched(&self, listed: &[Listed]) -> BTreeMap<String, bool> {
        let listed = || listed.iter().filter(|queue| !queue.exclusive && !queue.is_wait_queue());
        let names = self.queues.iter().chain(listed().map(|queue| &queue.name));
        let mut watched: BTreeMap<_, _> =
            names.map(|name| (name.clone(), name.ends_with(".dlq"))).collect();
        let dead_letter_queues = (self.queues.iter().map(|name| format!("{name}.dlq")))
            .chain(listed().filter_map(Listed::dead_letter_queue))
            .chain(self.dead_letter_queues.iter().cloned())
            .chain([self.ladder.parked_queue()]);
        // A name has at most 255 bytes, so a longer one is of no queue.
        watched
            .extend(dead_letter_queues.filter(|name| name.len() <= 255).map(|name| (name, true)));
        watched
    }
}
