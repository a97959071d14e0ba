use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use surehop_consumer::internal::Sight;
use surehop_consumer::{AdminError, Broker, Ladder, QueueAdmin, Redis};
use surehop_core::internal::{Api, Listed};
use surehop_outbox_relay::{Database, Table};

use crate::Management;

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

/// The watched queues that a login can see, and those that it cannot.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Survey {
    pub queues: Vec<QueueSummary>,
    pub hidden: Vec<String>,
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

    /// The watched queues, by name. From RabbitMQ 4.2.6 on, that leaves out those on which the login
    /// has no permission, and it is an error if one of them was named.
    pub async fn queues(&self) -> Result<Vec<QueueSummary>, DiscoveryError> {
        Ok(self.survey(true).await?.queues)
    }

    /// With `discovers`, it has every queue that the management API lists.
    #[doc(hidden)]
    pub async fn survey(&self, discovers: bool) -> Result<Survey, DiscoveryError> {
        let listed = if discovers { self.discover().await? } else { None };
        let survey = self.summarise(listed.as_deref()).await?;
        match survey.hidden.iter().find(|name| self.was_named(name)) {
            Some(name) => {
                Err(AdminError::Broker(format!("this login has no permission on {name:?}")).into())
            }
            None => Ok(survey),
        }
    }

    pub(crate) fn api(&self) -> Option<&Api> {
        self.management
            .as_ref()
            .map(|management| &management.api)
            .or(self.broker.as_ref()?.management())
    }

    /// With it, a pass knows a queue's policies beforehand.
    pub(crate) fn queue_admin(&self) -> Option<QueueAdmin> {
        let broker = self.broker.as_ref()?;
        self.api().into_iter().for_each(|api| broker.use_management(api.clone()));
        Some(QueueAdmin::new(broker))
    }

    pub(crate) async fn discover(&self) -> Result<Option<Vec<Listed>>, DiscoveryError> {
        let Some((api, broker)) = self.api().zip(self.broker.as_ref()) else { return Ok(None) };
        api.queues(broker.vhost()).await.map(Some).map_err(DiscoveryError::Management)
    }

    fn was_named(&self, name: &String) -> bool {
        self.queues.contains(name) || self.dead_letter_queues.contains(name)
    }

    /// The figures come over AMQP, as those of the management API are seconds old.
    pub(crate) async fn summarise(&self, listed: Option<&[Listed]>) -> Result<Survey, AdminError> {
        let Some(admin) = &self.queue_admin() else { return Ok(Survey::default()) };
        let known: Option<HashSet<_>> =
            listed.map(|all| all.iter().map(|queue| &queue.name).collect());
        let known = &known;
        let sights = stream::iter(self.watched(listed.unwrap_or_default())).map(
            |(name, is_dead)| async move {
                // Asking for a missing queue leaves an error in the broker's log.
                let sight = match known.as_ref().is_some_and(|known| !known.contains(&name)) {
                    true => Sight::Missing,
                    false => admin.sight(&name).await?,
                };
                Ok::<_, AdminError>((name, is_dead, sight))
            },
        );
        let mut survey = Survey::default();
        for (name, holds_dead_letters, sight) in
            sights.buffered(QUEUES_AT_ONCE).try_collect::<Vec<_>>().await?
        {
            let (exists, messages, consumers) = match sight {
                Sight::Seen(stats) => (true, stats.messages, stats.consumers),
                Sight::Missing if self.was_named(&name) => (false, 0, 0),
                Sight::Missing => continue,
                Sight::Hidden(_) => {
                    survey.hidden.push(name);
                    continue;
                }
            };
            survey.queues.push(QueueSummary {
                name,
                exists,
                holds_dead_letters,
                messages,
                consumers,
            });
        }
        Ok(survey)
    }

    /// Each name, with whether it holds dead letters.
    fn watched(&self, listed: &[Listed]) -> BTreeMap<String, bool> {
        let listed =
            || listed.iter().filter(|queue| !queue.is_exclusive() && !queue.is_wait_queue());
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
