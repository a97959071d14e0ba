use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use surehop_consumer::internal::Sight;
use surehop_consumer::{AdminError, Broker, HeldKeys, Ladder, Queue, QueueAdmin, Redis};
use surehop_core::internal::{Api, Listed};
use surehop_outbox_relay::{Database, OutboxAdmin, Table};

use crate::alarms::Alarms;
use crate::error::DiscoveryError;
use crate::management::Management;
use crate::partitions::{ASK_AGAIN_AFTER, Partitions, by_name, is_partition};
use crate::summary::QueueSummary;
use crate::turns::Turns;

const QUEUES_AT_ONCE: usize = 8;
const LONGEST_QUEUE_NAME: usize = 255;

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
    pub(crate) partitions: Partitions,
    pub(crate) turns: Turns,
    pub(crate) alarms: Alarms,
    /// When the ladder's queue for parked delays was last found missing, as it is until the first delay.
    ladder_missed_at: Arc<Mutex<Option<Instant>>>,
    vhost: Option<String>,
}

/// The watched queues that a login can see, and those that it cannot.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Survey {
    pub queues: Vec<QueueSummary>,
    pub hidden: Vec<String>,
}

/// Which queues a [`Survey`] covers.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub enum Scope {
    /// Those that were named, and their dead-letter queues.
    Named,
    /// Also those that the management API lists, if there is one.
    All,
}

struct WatchedQueue {
    name: String,
    holds_dead_letters: bool,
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

    /// The vhost to list if there is a management API and no broker. Default: `/`.
    pub fn vhost(mut self, name: impl Into<String>) -> Self {
        self.vhost = Some(name.into());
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
        Ok(self.survey(Scope::All).await?.queues)
    }

    #[doc(hidden)]
    pub async fn survey(&self, scope: Scope) -> Result<Survey, DiscoveryError> {
        let listed = match scope {
            Scope::Named if self.broker.is_some() => None,
            _ => self.discover().await?,
        };
        let mut survey = self.summarise(listed.as_deref()).await?;
        if matches!(scope, Scope::Named) && self.broker.is_none() {
            let is_asked_for = |name: &String| {
                self.was_named(name) || self.queues.iter().any(|own| *name == format!("{own}.dlq"))
            };
            survey.queues.retain(|queue| is_asked_for(&queue.name));
        }
        if let Some(admin) = self.queue_admin() {
            let listed = listed.as_deref().map(by_name);
            for queue in
                survey.queues.iter_mut().filter(|queue| queue.exists && !queue.holds_dead_letters)
            {
                self.partitions.add_to(queue, &admin, listed.as_ref()).await?;
            }
        }
        if listed.is_none() {
            self.name_consumers(&mut survey.queues).await;
        }
        match survey.hidden.iter().find(|name| self.was_named(name)) {
            Some(name) => {
                Err(AdminError::Broker(format!("this login has no permission on {name:?}")).into())
            }
            None => Ok(survey),
        }
    }

    /// Only the management API knows which consumer has a partition. The figures stand without that.
    async fn name_consumers(&self, queues: &mut [QueueSummary]) {
        if queues.iter().all(|queue| queue.partitions.is_empty()) {
            return;
        }
        let listed = self.discover().await.ok().flatten().unwrap_or_default();
        for queue in queues {
            for partition in &mut queue.partitions {
                let name = Queue::partition_name(&queue.name, partition.number);
                let found = listed.iter().find(|listed| listed.name == name);
                partition.consumer =
                    found.and_then(|found| found.single_active_consumer_tag.clone());
            }
        }
    }

    /// Each has a connection of its own.
    pub(crate) fn outbox_admin(&self) -> Option<OutboxAdmin> {
        self.outbox.clone().map(|(database, table)| OutboxAdmin::new(database, table))
    }

    pub(crate) fn held_keys(&self) -> Option<HeldKeys> {
        self.outbox.clone().map(|(database, table)| HeldKeys::new(database).beside(table))
    }

    pub(crate) fn api(&self) -> Option<&Api> {
        match &self.management {
            Some(management) => Some(&management.api),
            None => self.broker.as_ref()?.server().management(),
        }
    }

    /// Also hands the management API to the broker, so that a pass can read a queue's policies.
    pub(crate) fn queue_admin(&self) -> Option<QueueAdmin> {
        let broker = self.broker.as_ref()?;
        if let Some(api) = self.api() {
            broker.server().use_management(api.clone());
        }
        Some(QueueAdmin::new(broker))
    }

    pub(crate) async fn discover(&self) -> Result<Option<Vec<Listed>>, DiscoveryError> {
        let Some(api) = self.api() else { return Ok(None) };
        let vhost = self
            .broker
            .as_ref()
            .map(|broker| broker.server().vhost())
            .or(self.vhost.as_deref())
            .unwrap_or("/");
        let mut queues = api.queues(vhost).await.map_err(DiscoveryError::Management)?;
        api.add_consumers(vhost, &mut queues).await.map_err(DiscoveryError::Management)?;
        api.trace_dead_letters(vhost, &mut queues).await.map_err(DiscoveryError::Management)?;
        Ok(Some(queues))
    }

    /// Where the broker puts the dead letters of `queue`, as far as that can be told.
    #[doc(hidden)]
    pub async fn dead_letter_queues_of(&self, queue: &str) -> Result<Vec<String>, DiscoveryError> {
        if let Some(listed) = self.discover().await? {
            let source = listed.iter().filter(|listed| listed.name == queue);
            return Ok(source.flat_map(Listed::dead_letter_queues).map(str::to_owned).collect());
        }
        let Some(admin) = self.queue_admin() else { return Ok(Vec::new()) };
        Ok(match admin.settings(queue).await?.dead_letter_route() {
            Some(("", Some(name))) => vec![name.to_owned()],
            _ => Vec::new(),
        })
    }

    fn was_named(&self, name: &String) -> bool {
        self.queues.contains(name) || self.dead_letter_queues.contains(name)
    }

    /// The figures come over AMQP, as those of the management API are seconds old. They leave
    /// partitions out. Without a broker they are the API's, and each partition is a queue.
    pub(crate) async fn summarise(&self, listed: Option<&[Listed]>) -> Result<Survey, AdminError> {
        let Some(admin) = &self.queue_admin() else {
            return Ok(listed.map(|listed| self.as_listed(listed)).unwrap_or_default());
        };
        let existing = listed.map(by_name);
        let existing = existing.as_ref();
        let look_up = |queue: WatchedQueue| async move {
            // Asking for a missing queue leaves an error in the broker's log.
            let is_ladders = queue.name == self.ladder.parked_queue();
            let missed_at = || self.ladder_missed_at.lock().unwrap_or_else(PoisonError::into_inner);
            let is_missing = match existing {
                Some(all) => !all.contains_key(&*queue.name),
                None => is_ladders && missed_at().is_some_and(|at| at.elapsed() < ASK_AGAIN_AFTER),
            };
            let sight = if is_missing { Sight::Missing } else { admin.sight(&queue.name).await? };
            if is_ladders && !is_missing && matches!(sight, Sight::Missing) {
                *missed_at() = Some(Instant::now());
            }
            Ok::<_, AdminError>((queue, sight))
        };
        let mut watched = self.watched(listed.unwrap_or_default());
        watched.retain(|queue| {
            self.was_named(&queue.name)
                || !existing.is_some_and(|all| is_partition(&queue.name, all))
        });
        let sights: Vec<_> =
            stream::iter(watched).map(look_up).buffered(QUEUES_AT_ONCE).try_collect().await?;
        let mut survey = Survey::default();
        for (WatchedQueue { name, holds_dead_letters }, sight) in sights {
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
                partitions: Vec::new(),
            });
        }
        Ok(survey)
    }

    fn as_listed(&self, listed: &[Listed]) -> Survey {
        let by_name = by_name(listed);
        let summaries = self.watched(listed).into_iter().filter_map(|queue| {
            let found = by_name.get(&*queue.name);
            if found.is_none() && !self.was_named(&queue.name) {
                return None;
            }
            Some(QueueSummary {
                exists: found.is_some(),
                holds_dead_letters: queue.holds_dead_letters,
                messages: found.map_or(0, |found| waiting_in(found)),
                consumers: found.and_then(|found| found.consumers).unwrap_or(0),
                partitions: Vec::new(),
                name: queue.name,
            })
        });
        Survey { queues: summaries.collect(), hidden: Vec::new() }
    }

    /// Sorted by name, each once.
    fn watched(&self, listed: &[Listed]) -> Vec<WatchedQueue> {
        let listed: Vec<_> =
            listed.iter().filter(|queue| !queue.is_exclusive() && !queue.is_wait_queue()).collect();

        let mut dead_letter_queues = BTreeSet::from([self.ladder.parked_queue()]);
        dead_letter_queues.extend(self.queues.iter().map(|name| format!("{name}.dlq")));
        // A retry queue is a target too, but nothing stays in it.
        let is_for_retries = |name: &&str| {
            listed.iter().any(|queue| queue.name == *name && queue.passes_messages_on())
        };
        let targets =
            BTreeSet::from_iter(listed.iter().flat_map(|queue| queue.dead_letter_queues()));
        dead_letter_queues
            .extend(targets.into_iter().filter(|name| !is_for_retries(name)).map(str::to_owned));
        dead_letter_queues.extend(self.dead_letter_queues.iter().cloned());
        dead_letter_queues.retain(|name| name.len() <= LONGEST_QUEUE_NAME);

        let mut names = dead_letter_queues.clone();
        names.extend(self.queues.iter().cloned());
        names.extend(listed.iter().map(|queue| queue.name.clone()));
        names
            .into_iter()
            .map(|name| WatchedQueue {
                holds_dead_letters: name.ends_with(".dlq") || dead_letter_queues.contains(&name),
                name,
            })
            .collect()
    }
}

/// The management API's count includes the messages that consumers have not acked.
fn waiting_in(queue: &Listed) -> u32 {
    let unacked = queue.messages_unacknowledged.unwrap_or(0);
    let waiting = queue.messages.unwrap_or(0).saturating_sub(unacked);
    waiting.try_into().unwrap_or(u32::MAX)
}
