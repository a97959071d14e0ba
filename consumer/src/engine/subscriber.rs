//! Declares the queue and subscribes, at the start and after each loss.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::internal::{Listed, Presence, Role, StuckKeys};
use surehop_core::{
    Backoff, Broker, Headers, Ladder, Queue, QueueSettings, Topology, TopologyError,
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::copier::Holds;
use super::session::Session;
use super::subscription::{Source, Subscription};
use crate::ConsumeError;
use crate::returns::{Line, can_turn, without_timeout};
use crate::waits::Waits;

const POLICY_TIMEOUT: Duration = Duration::from_secs(10);
/// RabbitMQ 4's. On 3 the consumer keeps it too, or a message could kill the process for ever.
const USUAL_DELIVERY_LIMIT: u32 = 20;
const MAX_TAG_BYTES: usize = 200;

pub(super) struct Subscriber {
    pub broker: Broker,
    pub queue: Queue,
    pub is_ordered: bool,
    /// The queue that `queue` is one partition of. Its consumer checks the policies that they share.
    pub whole: Option<Queue>,
    pub ladder: Ladder,
    /// The start of the consumer tag, if the user chose one.
    pub tag: Option<String>,
    /// Where the user's consumer holds keys. An intake has it too, to check it with the queue.
    pub holds: Option<Arc<dyn Holds>>,
    pub waits: Waits,
    pub kind: OnceLock<Kind>,
}

/// What the queue really is, which need not be what the user has described.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    is_quorum: bool,
    can_turn: bool,
    harmful_limit: Option<u32>,
}

type Subscribed = Result<Option<Subscription>, ConsumeError>;

impl Subscriber {
    /// Waits through any outage. With `prefetch` at `None` it only declares, for a paused start.
    ///
    /// A refusal ends the first subscription, where it points to a mistake. Later a refusal more
    /// likely means that a node is down, so it is waited out.
    pub(super) async fn subscribe(
        &self,
        prefetch: Option<u16>,
        is_first: bool,
        apart: bool,
    ) -> Subscribed {
        let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5));
        let mut failures = 0;
        loop {
            if !is_first || failures > 0 {
                sleep(backoff.wait(failures)).await;
            }
            match self.try_subscribe(prefetch, is_first, apart).await {
                Ok(subscription) => return Ok(subscription),
                Err(_) if self.broker.links().is_closed() => return Err(ConsumeError::Closed),
                Err(ConsumeError::Topology(error))
                    if !is_first || matches!(error, TopologyError::Unavailable(_)) =>
                {
                    warn!(%error, "cannot subscribe; trying again");
                    failures = failures.saturating_add(1);
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn try_subscribe(
        &self,
        prefetch: Option<u16>,
        is_first: bool,
        apart: bool,
    ) -> Subscribed {
        // The number of partitions may have changed during a pause. Before the first subscription,
        // the intake has just checked it.
        if let Some(whole) = self.whole.as_ref().filter(|_| !is_first)
            && let Some(obstacle) = self.broker.declarer().partition_obstacle(whole).boxed().await?
        {
            return Err(ConsumeError::Invalid(obstacle));
        }
        let is_missing = is_first && self.is_missing().boxed().await?;
        let is_as_described = self.declare().await?;
        if is_missing {
            warn!(
                queue = self.queue.name(),
                "this queue did not exist, and is now created; if you expected it to, check its name"
            );
        }
        self.check_for_partitions(is_as_described).await?;
        let kind = match self.kind.get() {
            Some(&known) => known,
            None => self.find_kind(is_as_described).boxed().await?,
        };
        self.kind.get_or_init(|| kind);
        if is_first {
            self.warn_of_weak_queue(is_as_described);
            self.check_policies().await?;
        }
        // A partition that starts paused has nothing to add to its intake's check.
        if self.is_ordered && (prefetch.is_some() || self.whole.is_none()) {
            self.check_stuck_keys().boxed().await?;
        }
        let Some(prefetch) = prefetch else { return Ok(None) };

        let source = self.source(kind, prefetch, apart);
        let link = source.apart.as_ref().map_or(self.broker.links().consuming(), |own| &own.link);
        let channel = link.channel().await.ok_or(ConsumeError::Closed)?;
        let mut session =
            Session::new(self.queue.broker_dead_letters() && is_as_described, prefetch);
        session.harmful_limit = kind.harmful_limit;
        session.begins_active = self.begins_active().boxed().await?;
        let subscription = Subscription::start(channel, source, session, prefetch)
            .await
            .map_err(|error| error.about(format!("consuming {:?}", self.queue.name())))?;
        // An intake that subscribed first may have made its roll call since the check above.
        if self.is_ordered {
            self.check_for_partitions(is_as_described).boxed().await?;
        }
        info!(prefetch, "subscribed");
        Ok(Some(subscription))
    }

    /// AMQP does not say which consumer is the active one. This one is if it finds the queue without
    /// any. It also counts as active on a partition, as no other instance asks for those of its share.
    async fn begins_active(&self) -> Result<bool, TopologyError> {
        let may_stand_by = self.queue.has_single_active_consumer() && self.whole.is_none();
        Ok(!may_stand_by || !self.broker.declarer().has_consumers(self.queue.name()).await?)
    }

    /// Whether a queue that the user may expect to exist does not. That is never so for a partition or
    /// a temporary queue, which the consumer is meant to create.
    async fn is_missing(&self) -> Result<bool, TopologyError> {
        let is_named_by_hand = self.whole.is_none() && !self.queue.is_temporary();
        let by_name = Topology::new().queue(Queue::existing(self.queue.name()));
        Ok(is_named_by_hand && !self.broker.declarer().has(&by_name).await?)
    }

    fn knows_of_partitions(&self) -> bool {
        self.whole.is_some() || self.queue.partition_count().is_some()
    }

    /// False if the queue exists with other settings.
    async fn declare(&self) -> Result<bool, ConsumeError> {
        let Self { broker, queue, .. } = self;
        let topology = broker.declarer().declared_bindings(queue.name()).queue(queue.clone());
        let differences = broker.declarer().declare_once(&topology).await?;
        if let Some(obstacle) =
            differences.iter().find(|found| found.name == queue.roll_call_name())
        {
            return Err(ConsumeError::Invalid(obstacle.detail.clone()));
        }
        match differences.iter().find(|difference| difference.name == queue.name()) {
            Some(difference) if self.knows_of_partitions() => Err(ConsumeError::Invalid(format!(
                "partitions need a queue with a single active consumer and the described settings, and this one has \
                 others: {}; a queue's settings are fixed, so describe it as it is, by Queue or --topology, or move to a new one",
                difference.detail
            ))),
            difference => Ok(difference.is_none()),
        }
    }

    /// Refuses a queue that has partitions if this consumer was told of none. It would take messages
    /// from the intake, ahead of the earlier ones that wait in the partitions.
    async fn check_for_partitions(&self, is_as_described: bool) -> Result<(), ConsumeError> {
        let Self { broker, queue, .. } = self;
        let may_be_intake =
            queue.has_single_active_consumer() || !is_as_described || queue.is_existing();
        if !may_be_intake
            || self.knows_of_partitions()
            || queue.name().len() > Queue::LONGEST_PARTITIONED_NAME
        {
            return Ok(());
        }
        if broker.declarer().presence(&queue.roll_call()).await? != Presence::There {
            return Ok(());
        }
        Err(ConsumeError::Invalid(format!(
            "{:?} has partitions; describe it with their number, by Queue::partitions or --partitions",
            queue.name()
        )))
    }

    /// Refuses a queue whose order does not go with this consumer's.
    async fn find_kind(&self, is_as_described: bool) -> Result<Kind, ConsumeError> {
        let Self { broker, queue, is_ordered, .. } = self;
        let settings = match is_as_described && !queue.is_existing() {
            true => QueueSettings::with_arguments(queue.all_arguments()),
            false => broker.declarer().learn_settings(queue.name()).await?,
        };
        if settings.is_single_active() && !is_ordered {
            return Err(ConsumeError::undecided_on_stuck_keys(queue.name()));
        }
        if *is_ordered && !settings.may_be_single_active() {
            return Err(ConsumeError::Invalid(format!(
                "{:?} has no single active consumer, so it keeps no order; a queue's settings are fixed, so use a new \
                 one, or empty and delete this one, and set single_active_consumer wherever it is declared",
                queue.name()
            )));
        }
        let is_quorum = settings.kind().map_or(queue.is_quorum(), |kind| kind == "quorum");
        let is_foreign = !is_as_described || queue.is_existing();
        let limit_harms = settings.dead_letter_route().is_none() || *is_ordered && is_foreign;
        Ok(Kind {
            is_quorum,
            can_turn: *is_ordered && can_turn(&settings, broker.server()).await,
            harmful_limit: match is_quorum && limit_harms {
                true => Some(self.delivery_limit(&settings).await),
                false => None,
            },
        })
    }

    /// The lower of the queue's own, and a policy's that the management API shows.
    async fn delivery_limit(&self, settings: &QueueSettings) -> u32 {
        let server = self.broker.server();
        let listing =
            async { server.management()?.queue(server.vhost(), self.queue.name()).await.ok()? };
        let listed = timeout(POLICY_TIMEOUT, listing).await.ok().flatten();
        let by_policy = listed.and_then(|listed| listed.by_policy("delivery-limit").as_i64());
        let limits = [settings.delivery_limit(), by_policy].into_iter().flatten();
        limits.filter_map(|limit| limit.try_into().ok()).min().unwrap_or(USUAL_DELIVERY_LIMIT)
    }

    /// It also waits until keys can be held. Messages that it took meanwhile could only wait, and
    /// come nearer to their delivery limit.
    async fn check_stuck_keys(&self) -> Result<(), ConsumeError> {
        let queue = self.whole.as_ref().unwrap_or(&self.queue);
        let own = match &self.holds {
            Some(holds) => StuckKeys::HeldIn(holds.until_usable(&self.waits).await),
            None => StuckKeys::Skipped,
        };
        // It has no other consumer, and its stamp would outlive it.
        if queue.is_temporary() {
            return Ok(());
        }
        let obstacle = self.broker.declarer().stuck_keys_obstacle(queue, own).await?;
        obstacle.map_or(Ok(()), |obstacle| Err(ConsumeError::Invalid(obstacle)))
    }

    fn warn_of_weak_queue(&self, is_as_described: bool) {
        if !self.queue.is_quorum() {
            warn!(
                "a classic queue does not count deliveries, so a message that kills the process comes back for ever"
            );
        }
        if !is_as_described || self.queue.is_existing() {
            warn!(
                "unless this queue has a dead-letter exchange, the broker drops what its own TTL or length limit takes"
            );
        }
    }

    /// Warns of each policy that harms the consumer's queues, and refuses one that breaks its order or
    /// drops its dead letters.
    async fn check_policies(&self) -> Result<(), ConsumeError> {
        let dead_letters = [self.queue.dead_letter_topology()];
        if let Some(obstacle) = self.broker.server().dropping_policy(&dead_letters).boxed().await {
            return Err(ConsumeError::Invalid(obstacle));
        }
        let (name, dead_letters) = (self.queue.name(), self.queue.dead_letter_queue());
        let role_of = |queue: &Listed| match &*queue.name {
            own if own == name => Some(if self.is_ordered { Role::Ordered } else { Role::Work }),
            _ if self.whole.is_some() => None,
            other if other == dead_letters.name() => Some(Role::DeadLetters),
            other => self.ladder.owns(other).then_some(Role::Wait),
        };
        let checked = self.broker.server().warn_of_policies(role_of).boxed();
        let harms = timeout(POLICY_TIMEOUT, checked).await.unwrap_or_else(|_| {
            warn!("the management API is too slow to check the policies by");
            Vec::new()
        });
        match harms.iter().find(|harm| harm.breaks_order()) {
            Some(harm) => Err(ConsumeError::Invalid(format!(
                "ordered mode cannot work on {name:?}: a policy {harm}; `surehop doctor` names it and gives the fix"
            ))),
            None => Ok(()),
        }
    }

    fn source(&self, Kind { is_quorum, can_turn, .. }: Kind, prefetch: u16, apart: bool) -> Source {
        let default_tag = || format!("{}-{}", self.broker.links().name(), std::process::id());
        let mut tag = self.tag.clone().unwrap_or_else(default_tag).replace('\0', "");
        tag.truncate(tag.floor_char_boundary(MAX_TAG_BYTES));
        let arguments = if self.is_ordered { without_timeout() } else { Headers::default() };
        let queue = self.queue.name().to_owned();
        let has_line = self.is_ordered && is_quorum;
        let line = has_line.then(|| Line { queue: queue.clone(), prefetch, can_turn });
        let apart = apart.then(|| self.broker.links().private());
        Source { broker: self.broker.clone(), queue, is_quorum, tag, arguments, line, apart }
    }
}
