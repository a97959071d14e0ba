use std::fmt;
use std::time::Duration;

use chrono::TimeDelta;
use futures_util::FutureExt;
use surehop_core::QueueSettings;
use surehop_core::internal::simulation;
use surehop_producer::Rate;

use super::backup::Backup;
use super::batches::{Batch, Batches, Fetch, size_after};
use super::in_order::{InOrder, MOST_KEPT, WINDOW};
use super::sent::Sent;
use super::settings::{may_auto_delete, risk_of_looking};
use super::unacked::Unacked;
use super::{AdminError, Filter, QueueAdmin, QueueStats, Queued, Tally};
use crate::returns::{Line, can_turn};

/// At a set rate, a batch is no more than is sent in this time.
const PACED_BATCH: Duration = Duration::from_secs(2);

/// One pass over the messages that a queue and its partitions have when it begins,
/// so it ends even if they come back.
///
/// Messages that it passes over stay unacked until its end, and then return to the queue.
/// Dropping it, or killing the process, loses nothing; some messages may then be in both places.
///
/// Choose its messages and its pace, and then call one action:
///
/// ```no_run
/// # use surehop_consumer::*;
/// # use std::sync::{Arc, atomic::{AtomicBool, Ordering}};
/// # async fn run(broker: Broker, cancelled: Arc<AtomicBool>) -> Result<(), Box<dyn std::error::Error>> {
/// let admin = QueueAdmin::new(&broker);
/// let tally = admin
///     .pass("billing.dlq")
///     .limit("100/1s".parse()?)
///     .on_progress(|tally| println!("{} of {}", tally.done, tally.depth))
///     .stop_when(move || cancelled.load(Ordering::Relaxed))
///     .replay()
///     .await?;
/// if let Some(why) = tally.failure {
///     println!("{} are left: {why}", tally.failed);
/// }
///
/// let one = Filter::new().id("order-7");
/// admin.pass("billing.dlq").filter(one).replay_edited(r#"{"cents": 100}"#).await?;
/// admin.pass("billing.dlq").export_and_remove("billing.jsonl".as_ref()).await?;
///
/// // The rest goes back to the queue, which before RabbitMQ 4.3 counts as a delivery.
/// let some = admin.pass("billing").first(500).despite_delivery_limit();
/// some.move_to(&broker, "billing.slow").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Pass {
    pub(super) admin: QueueAdmin,
    pub(super) queue: String,
    pub(super) rate: Option<Rate>,
    filter: Filter,
    /// How many more messages it may take.
    first: u32,
    /// How many more messages it may pick.
    count: u32,
    despite_delivery_limit: bool,
    is_stopped: Box<dyn Fn() -> bool + Send + Sync>,
    on_progress: Box<dyn FnMut(&Tally) + Send + Sync>,
    sent: Sent,
}

/// What a pass does with the messages that it picks.
pub(super) trait Action: Send {
    /// Whether a message leaves the queue when it succeeds.
    fn removes(&self) -> bool;

    /// An outcome for each message.
    fn apply(
        &mut self,
        batch: Vec<Queued>,
    ) -> impl Future<Output = Result<Vec<Outcome>, AdminError>> + Send;
}

pub(super) enum Outcome {
    Done,
    Failed(String),
    /// Later messages would fail too, so the pass stops.
    Fatal(String),
    /// The same, and its copy may have arrived.
    InDoubt(String),
}

struct Opened {
    batches: Batches,
    /// Whether giving a message back could make the queue drop it.
    needs_backup: bool,
    /// Whether to take more messages than were asked for, to keep their order. False where each
    /// return brings a message nearer to a delivery limit.
    mends_order: bool,
}

impl Pass {
    pub(super) fn new(admin: QueueAdmin, queue: String) -> Self {
        Self {
            admin,
            queue,
            rate: None,
            filter: Filter::new(),
            first: u32::MAX,
            count: u32::MAX,
            despite_delivery_limit: false,
            is_stopped: Box::new(|| false),
            on_progress: Box::new(|_| {}),
            sent: Sent::default(),
        }
    }

    /// Works only on the messages that `filter` picks.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = filter;
        self
    }

    /// Takes no more than the first so many messages, picked or not.
    pub fn first(mut self, messages: u32) -> Self {
        self.first = messages;
        self
    }

    /// Stops when it has picked so many messages.
    pub fn count(mut self, messages: u32) -> Self {
        self.count = messages;
        self
    }

    /// Replays or moves no faster than this.
    pub fn limit(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// Goes on even if giving messages back counts towards a delivery limit, as it does up to
    /// RabbitMQ 4.2. Without it, that is an [`AdminError::DeliveryLimit`].
    pub fn despite_delivery_limit(mut self) -> Self {
        self.despite_delivery_limit = true;
        self
    }

    /// Ends in good order once `is_stopped` says so. It asks between batches, which at a set rate
    /// take about two seconds.
    pub fn stop_when(mut self, is_stopped: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.is_stopped = Box::new(is_stopped);
        self
    }

    /// Calls `report` at the start, and before and after each batch.
    pub fn on_progress(mut self, report: impl FnMut(&Tally) + Send + Sync + 'static) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    pub(super) async fn run(mut self, mut action: impl Action) -> Result<Tally, AdminError> {
        // Partitions have the older messages of each key.
        let mut queues = self.admin.partitions(&self.queue).boxed().await?;
        queues.push((self.queue.clone(), self.admin.existing(&self.queue).await?));
        let depth = queues.iter().map(|(_, stats)| stats.messages).fold(0, u32::saturating_add);
        let mut tally = Tally { depth, ..Tally::default() };
        (self.on_progress)(&tally);
        let intake = self.queue.clone();
        let mut left = self.first;
        for (queue, at_start) in queues.into_iter().filter(|(_, stats)| stats.messages > 0) {
            let seen_before = tally.seen;
            self.queue = queue;
            self.first = left.min(at_start.messages);
            self.outlast_ack_timeouts(at_start, &mut action, &mut tally).boxed().await?;
            left = left.saturating_sub(tally.seen - seen_before);
            // The intake's messages must not get ahead of one that a partition has kept.
            let partition_kept_one = tally.failed > 0 && self.queue != intake;
            if left == 0 || self.count == 0 || tally.stopped || partition_kept_one {
                break;
            }
        }
        Ok(tally)
    }

    /// At a set rate, what it has passed over may stay unacked for longer than the broker allows. The
    /// broker then closes the channel and takes those back, and the pass goes on from the queue's head.
    async fn outlast_ack_timeouts(
        &mut self,
        mut at_start: QueueStats,
        action: &mut impl Action,
        tally: &mut Tally,
    ) -> Result<(), AdminError> {
        let has_its_connection = self.admin.broker.links().consuming().watch_connection();
        loop {
            let (first, count, before) = (self.first, self.count, tally.clone());
            let unacked = self.sent.unacked_count();
            let result = self.run_on_one(at_start, action, tally).await;
            let gone = tally.done - before.done;
            let has_come_further = gone > 0 || self.sent.unacked_count() > unacked;
            let has_lost_only_its_channel =
                matches!(result, Err(AdminError::Broker(_))) && has_its_connection();
            let is_paced = self.rate.is_some() && action.removes() && !tally.stopped;
            if !(is_paced && has_lost_only_its_channel && has_come_further) {
                return result;
            }
            self.sent.channel_has_closed();
            (self.first, self.count) = (first - gone, count - gone);
            let Tally { done, over_a_day_old, .. } = *tally;
            *tally = Tally { seen: before.seen + gone, done, over_a_day_old, ..before };
            at_start.messages = at_start.messages.saturating_sub(gone);
        }
    }

    async fn run_on_one(
        &mut self,
        at_start: QueueStats,
        action: &mut impl Action,
        tally: &mut Tally,
    ) -> Result<(), AdminError> {
        let takes_all = action.removes() && self.filter == Filter::new();
        let Opened { batches, needs_backup, mends_order } = self.open(takes_all).boxed().await?;
        let mut unacked = Unacked::default();
        if needs_backup && at_start.consumers == 0 {
            unacked.backup = Some(Backup::new());
        }
        let mut worked = self.work(action, &batches, &mut unacked, tally).boxed().await;
        let broker_has_failed = matches!(worked, Err(AdminError::Broker(_)));
        if mends_order && at_start.consumers == 0 && !broker_has_failed {
            let taken = batches.take_earlier_returns(at_start.messages, &mut unacked).boxed().await;
            worked = worked.and(taken);
        }
        // This runs after an error too. If the channel just closed, every version of RabbitMQ would
        // count that as a delivery of each unacked message.
        let closed = batches.close(unacked, at_start).boxed().await;
        match (worked, closed) {
            // A failed broker also makes closing fail, so the first error is the cause.
            (Err(error @ AdminError::Broker(_)), _) => Err(error),
            (_, Err(error)) | (Err(error), Ok(())) => Err(error),
            (Ok(()), Ok(())) => Ok(()),
        }
    }

    async fn work(
        &mut self,
        action: &mut impl Action,
        batches: &Batches,
        unacked: &mut Unacked,
        tally: &mut Tally,
    ) -> Result<(), AdminError> {
        let mut deliveries = batches.take(self.next_size(&[])).boxed().await?;
        // The broker may yet lose the acks of the batch before.
        let mut just_acked = 0;
        while !deliveries.is_empty() {
            if (self.is_stopped)() {
                tally.stopped = true;
                batches.settle(&Batch::new(deliveries), &[], unacked).await?;
                break;
            }
            let sizes: Vec<_> =
                deliveries.iter().map(|delivery| delivery.message.body.len()).collect();
            let batch = Batch::new(deliveries);
            let (Batch { tags: picked_tags, messages: picked }, mut removed) =
                self.pick(&batch, tally);
            let had_before = removed.len();
            if action.removes() && !picked.is_empty() {
                tally.in_doubt = (just_acked + picked.len()) as u32;
                (self.on_progress)(tally);
            }
            // Boxed, or a caller's future would be nested too deeply for the compiler.
            let (outcomes, next) = tokio::join!(
                action.apply(picked).boxed(),
                batches.take(self.next_size(&sizes)).boxed()
            );
            if let Some(outcomes) = outcomes.as_ref().ok().filter(|_| action.removes()) {
                removed.extend(tags_done(&picked_tags, outcomes));
            }
            let settled = batches.settle(&batch, &removed, unacked).await;
            if self.rate.is_some() {
                let sent = batch.iter().filter(|(tag, _)| removed[had_before..].contains(tag));
                let sent = sent.map(|(_, queued)| queued);
                match settled {
                    Ok(()) => self.sent.acked(sent),
                    Err(_) => self.sent.not_acked(sent),
                }
            }
            settled?;
            let must_stop = match &outcomes {
                Ok(outcomes) => outcomes.iter().any(Outcome::ends_the_pass),
                Err(_) => true,
            };
            let without_verdict =
                outcomes.iter().flatten().filter(|one| matches!(one, Outcome::InDoubt(_))).count();
            just_acked = removed.len();
            tally.in_doubt = (just_acked + without_verdict) as u32;
            let result = outcomes.map(|outcomes| tally.add(batch.tags.len(), outcomes));
            (self.on_progress)(tally);
            deliveries = next?;
            if must_stop {
                // The next batch is already taken, so it must be given back.
                batches.settle(&Batch::new(deliveries), &[], unacked).await?;
                tally.in_doubt = without_verdict as u32;
                return result;
            }
        }
        tally.in_doubt = 0;
        Ok(())
    }

    /// A pass that `takes_all` means to give nothing back, so a delivery limit does not stop it.
    async fn open(&self, takes_all: bool) -> Result<Opened, AdminError> {
        let Self { admin, queue, .. } = self;
        let settings = admin.settings(queue).await?;
        if settings.kind() == Some("stream") {
            return Err(AdminError::Broker(format!(
                "{queue:?} is a stream, which gives up no message"
            )));
        }
        let may_count_returns = settings.kind() != Some("classic")
            && admin.broker.server().version().await.is_none_or(|version| version.counts_nacks());
        let mut needs_backup = false;
        let mut mends_order = settings.kind() != Some("classic");
        if may_count_returns {
            let listed = admin.listing(queue).await;
            let policy_limit =
                listed.as_ref().and_then(|listed| listed.by_policy("delivery-limit").as_u64());
            let risk = risk_of_looking(&settings, policy_limit.map(u64::cast_signed));
            let is_safe = risk.is_none() && listed.is_some_and(|listed| listed.knows_policies());
            needs_backup = !is_safe && settings.dead_letter_route().is_none();
            mends_order = risk.is_none();
            if let Some(risk) = risk
                && !takes_all
                && !self.despite_delivery_limit
            {
                return Err(AdminError::DeliveryLimit { queue: queue.clone(), risk });
            }
        }
        if settings.is_single_active() {
            return self.open_in_order(&settings, takes_all, needs_backup).await;
        }
        let fetch = if may_auto_delete(&settings) { Fetch::Get } else { Fetch::Consume };
        let batches = Batches::new(admin, queue, admin.channel().await?, fetch);
        Ok(Opened { batches, needs_backup, mends_order })
    }

    /// It refuses what it cannot do without a risk to the order.
    async fn open_in_order(
        &self,
        settings: &QueueSettings,
        takes_all: bool,
        needs_backup: bool,
    ) -> Result<Opened, AdminError> {
        let Self { admin, queue, .. } = self;
        let refuse =
            |why: &str| Err(AdminError::Broker(format!("{queue:?} is an ordered queue, {why}")));
        let most_taken =
            if self.filter == Filter::new() { self.first.min(self.count) } else { self.first };
        let limit = if takes_all { WINDOW } else { MOST_KEPT };
        if settings.auto_delete {
            return refuse("and would vanish with a consumer that only looks");
        } else if needs_backup && !takes_all {
            return refuse("and has no dead-letter route, so a look could make it drop messages");
        } else if most_taken > limit.into() && !takes_all {
            return refuse(&format!(
                "so a look can take only its first {limit} messages; add --first {limit}"
            ));
        }
        let prefetch = most_taken.clamp(1, limit.into()) as u16;
        let can_turn = can_turn(settings, admin.broker.server()).await;
        let line = Line { queue: queue.clone(), prefetch, can_turn };
        let (in_order, channel) =
            InOrder::open(admin, line, settings.kind() == Some("quorum")).await?;
        let batches = Batches::new(admin, queue, channel, Fetch::InOrder(in_order.into()));
        Ok(Opened { batches, needs_backup: false, mends_order: false })
    }

    /// The messages that the action gets, and the tags of those that it has had before. It also counts the
    /// batch against `first` and `count`.
    fn pick(&mut self, batch: &Batch, tally: &mut Tally) -> (Batch, Vec<u64>) {
        let (mut picked, mut had_before) = (Batch::new(Vec::new()), Vec::new());
        let a_day_ago = simulation::now() - TimeDelta::days(1);
        for (tag, queued) in batch.iter() {
            if self.sent.has_lost_its_ack(queued) {
                had_before.push(tag);
                continue;
            }
            self.first = self.first.saturating_sub(1);
            if self.count == 0 || !self.filter.picks(queued) {
                tally.without_time += u32::from(self.filter.misses_time_of(queued));
                continue;
            }
            self.count -= 1;
            tally.over_a_day_old += u32::from(queued.since().is_some_and(|time| time < a_day_ago));
            if self.sent.take_unacked(queued) {
                self.sent.acked([queued].into_iter());
                tally.done += 1;
                had_before.push(tag);
            } else {
                picked.tags.push(tag);
                picked.messages.push(queued.share());
            }
        }
        (picked, had_before)
    }

    /// 0 ends the pass.
    fn next_size(&self, last_sizes: &[usize]) -> u16 {
        if self.count == 0 {
            return 0;
        }
        let mut size = size_after(last_sizes);
        if let Some(rate) = self.rate {
            let paced = f64::from(rate.count()) * PACED_BATCH.div_duration_f64(rate.window());
            size = size.min(paced as usize);
        }
        let mut size = (size.max(1) as u32).min(self.first);
        // With a filter, it is unknown how many messages must be taken to pick `count`.
        if self.filter == Filter::new() {
            size = size.min(self.count);
        }
        size as u16
    }
}

fn tags_done(tags: &[u64], outcomes: &[Outcome]) -> Vec<u64> {
    let done = tags.iter().zip(outcomes).filter(|(_, outcome)| matches!(outcome, Outcome::Done));
    done.map(|(&tag, _)| tag).collect()
}

impl Outcome {
    fn ends_the_pass(&self) -> bool {
        matches!(self, Self::Fatal(_) | Self::InDoubt(_))
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass")
            .field("queue", &self.queue)
            .field("filter", &self.filter)
            .finish_non_exhaustive()
    }
}
