//! Finds out what the queue really is before a subscription, and refuses one that would break a promise.

use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::internal::{Destination, Listed, Presence, Role, StuckKeys};
use surehop_core::{Queue, QueueSettings, Topology, TopologyError};
use tokio::time::timeout;
use tracing::warn;

use super::subscriber::Subscriber;
use crate::ConsumeError;
use crate::returns::can_turn;

const POLICY_TIMEOUT: Duration = Duration::from_secs(10);
/// RabbitMQ 4's. On 3 the consumer keeps it too, or a message could kill the process for ever.
const USUAL_DELIVERY_LIMIT: u32 = 20;

/// What the queue really is, which need not be what the user has described.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub is_quorum: bool,
    pub can_turn: bool,
    pub harmful_limit: Option<u32>,
}

impl Subscriber {
    /// Refuses a queue that has partitions if this consumer was told of none. It would take messages
    /// from the intake, ahead of the earlier ones that wait in the partitions.
    pub(super) async fn check_for_partitions(
        &self,
        is_as_described: bool,
    ) -> Result<(), ConsumeError> {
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
    pub(super) async fn find_kind(&self, is_as_described: bool) -> Result<Kind, ConsumeError> {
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
        let limit_harms = match settings.dead_letter_route() {
            Some(route) => is_foreign && (*is_ordered || self.leads_nowhere(route).await?),
            None => true,
        };
        Ok(Kind {
            is_quorum,
            can_turn: *is_ordered && can_turn(&settings, broker.server()).await,
            harmful_limit: match is_quorum && limit_harms {
                true => Some(self.delivery_limit(&settings).await),
                false => None,
            },
        })
    }

    /// Whether a dead-letter route names an exchange or a queue that is missing.
    async fn leads_nowhere(&self, route: (&str, Option<&str>)) -> Result<bool, TopologyError> {
        let end = match route {
            ("", Some(queue)) => Destination::Queue(queue.to_owned()),
            ("", None) => return Ok(false),
            (exchange, _) => Destination::Exchange(exchange.to_owned()),
        };
        Ok(self.broker.declarer().presence(&end.as_existing()).await? == Presence::Missing)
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
    pub(super) async fn check_stuck_keys(&self) -> Result<(), ConsumeError> {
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

    pub(super) fn warn_of_weak_queue(&self, is_as_described: bool) {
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

    /// Refuses one that another client has declared so that it drops what this consumer parks.
    pub(super) async fn check_dead_letter_queue(&self) -> Result<(), ConsumeError> {
        let (declarer, described) = (self.broker.declarer(), self.queue.dead_letter_queue());
        let name = described.name();
        let by_name = Topology::new().queue(Queue::existing(name));
        let expected = QueueSettings::with_arguments(described.all_arguments());
        if declarer.presence(&by_name).await? != Presence::There
            || declarer.objection(name, &expected).await?.is_none()
        {
            return Ok(());
        }
        match declarer.learn_settings(name).await?.dropping_argument() {
            Some(argument) if expected.dropping_argument() != Some(argument) => {
                Err(ConsumeError::Invalid(format!(
                    "{name:?} has {argument}, so dead letters would be dropped; in the queue's \
                     dead_letters, name another queue, or give the ttl if that is meant"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Warns of each policy that harms the consumer's queues, and refuses one that breaks its order or
    /// drops its dead letters.
    pub(super) async fn check_policies(&self) -> Result<(), ConsumeError> {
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
}
