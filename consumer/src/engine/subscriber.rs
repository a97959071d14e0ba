//! Declares the queue and subscribes, at the start and after each loss.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::{Backoff, Broker, Headers, Ladder, Queue, Topology, TopologyError};
use tokio::time::sleep;
use tracing::{info, warn};

use super::copier::Holds;
use super::inspection::Kind;
use super::session::Session;
use super::subscription::{Source, Subscription};
use crate::ConsumeError;
use crate::returns::{Line, without_timeout};
use crate::waits::Waits;

/// Below it, a few crashes drop all that was prefetched before the culprit can be told.
const LOW_DELIVERY_LIMIT: u32 = 5;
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
            self.check_dead_letter_queue().boxed().await?;
            self.check_policies().await?;
        }
        // A partition that starts paused has nothing to add to its intake's check.
        if self.is_ordered && (prefetch.is_some() || self.whole.is_none()) {
            self.check_stuck_keys().boxed().await?;
        }
        let Some(mut prefetch) = prefetch else { return Ok(None) };
        if !self.is_ordered && kind.harmful_limit.is_some_and(|limit| limit < LOW_DELIVERY_LIMIT) {
            warn!("this queue drops a message after a few returns, so one is taken at a time");
            prefetch = 1;
        }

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

    pub(super) fn knows_of_partitions(&self) -> bool {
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
