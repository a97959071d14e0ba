use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use surehop_core::internal::amqp::Incoming;
use surehop_producer::Rate;
use tracing::warn;

use super::batches::{Batches, Held};
use super::net::Net;
use super::{AdminError, Filter, QueueAdmin, Queued};

const FIRST_BATCH: usize = 8;
const LARGEST_BATCH: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
/// At a set rate, a batch is no more than is sent in this time.
const PACED_BATCH: Duration = Duration::from_secs(2);

/// One pass over the messages that a queue holds when it begins, so it ends even if they come back.
///
/// Messages that it passes over stay unacked until its end, and then return to the queue.
/// Dropping it, or killing the process, loses nothing; some messages may then be in both places.
#[must_use]
pub struct Pass {
    pub(super) admin: QueueAdmin,
    pub(super) queue: String,
    pub(super) rate: Option<Rate>,
    filter: Filter,
    first: u32,
    count: u32,
    despite_delivery_limit: bool,
    on_progress: Box<dyn FnMut(&Tally) + Send + Sync>,
}

/// What a [`Pass`] has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// The messages that waited when it began.
    pub depth: u32,
    /// Those that it took.
    pub seen: u32,
    /// Those that it picked, and that its action succeeded on.
    pub done: u32,
    /// Those that it picked, and that its action failed on. They are still in the queue.
    pub failed: u32,
    /// Why the first of those failed.
    pub failure: Option<String>,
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
    /// Later messages would fail too.
    Hopeless(String),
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
            on_progress: Box::new(|_| {}),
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

    /// Calls `report` at the start and after each batch.
    pub fn on_progress(mut self, report: impl FnMut(&Tally) + Send + Sync + 'static) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    pub(super) async fn run(mut self, mut action: impl Action) -> Result<Tally, AdminError> {
        let at_start = self.admin.existing(&self.queue).await?;
        let mut tally = Tally { depth: at_start.messages, ..Tally::default() };
        (self.on_progress)(&tally);
        if tally.depth == 0 {
            return Ok(tally);
        }
        let takes_all = action.removes() && self.filter == Filter::new();
        let (batches, needs_net) = self.open(takes_all).boxed().await?;
        self.first = self.first.min(tally.depth);
        let mut held = Held::default();
        held.net = (needs_net && at_start.consumers == 0).then(Net::new);
        let worked = self.work(&mut action, &batches, &mut held, &mut tally).boxed().await;
        // Also after an error: what a closing channel hands back counts on every version.
        let closed = batches.close(held, at_start).boxed().await;
        match (worked, closed) {
            (Err(error @ AdminError::Broker(_)), _) | (_, Err(error)) | (Err(error), _) => {
                Err(error)
            }
            (Ok(()), Ok(())) => Ok(tally),
        }
    }

    async fn work(
        &mut self,
        action: &mut impl Action,
        batches: &Batches,
        held: &mut Held,
        tally: &mut Tally,
    ) -> Result<(), AdminError> {
        let mut batch = batches.take(self.next_size(&[])).boxed().await?;
        while !batch.is_empty() {
            let sizes: Vec<_> = batch.iter().map(|delivery| delivery.message.body.len()).collect();
            let (tags, messages) = read(batch);
            let (picked_tags, picked) = self.pick(&tags, &messages);
            // Boxed, or a caller's future would be nested too deeply for the compiler.
            let (outcomes, next) = tokio::join!(
                action.apply(picked).boxed(),
                batches.take(self.next_size(&sizes)).boxed()
            );
            let done = (picked_tags.iter().zip(outcomes.iter().flatten()))
                .filter(|(_, outcome)| matches!(outcome, Outcome::Done));
            let removed: Vec<_> = done.map(|(&tag, _)| tag).filter(|_| action.removes()).collect();
            batches.settle(&tags, &messages, &removed, held).await?;
            let go_on = outcomes.map(|outcomes| tally.add(tags.len(), outcomes));
            (self.on_progress)(tally);
            batch = next?;
            if !matches!(go_on, Ok(true)) {
                let (untouched, messages) = read(batch);
                batches.settle(&untouched, &messages, &[], held).await?;
                return go_on.map(drop);
            }
        }
        Ok(())
    }

    /// Also says whether giving a message back could make the queue drop it.
    async fn open(&self, takes_all: bool) -> Result<(Batches, bool), AdminError> {
        let Self { admin, queue, .. } = self;
        let settings = admin.settings(queue).await?;
        if settings.kind() == Some("stream") {
            return Err(AdminError::Broker(format!(
                "{queue:?} is a stream, which gives up no message"
            )));
        }
        let mut needs_net = false;
        if settings.kind() != Some("classic")
            && admin.broker.version().await.is_none_or(|version| version.counts_nacks())
        {
            let listed = match admin.broker.management() {
                Some(api) => api.queue(admin.broker.vhost(), queue).await.unwrap_or_else(|error| {
                    warn!(error, "cannot read the queue's policies from the management API");
                    None
                }),
                None => None,
            };
            let by_policy =
                listed.as_ref().and_then(|listed| listed.by_policy("delivery-limit").as_u64());
            let risk = settings.risk_of_looking(by_policy.map(u64::cast_signed));
            let is_safe = risk.is_none() && listed.is_some_and(|listed| listed.knows_policies());
            needs_net = !is_safe && settings.dead_letter_route().is_none();
            if let Some(risk) = risk.filter(|_| !takes_all && !self.despite_delivery_limit) {
                return Err(AdminError::DeliveryLimit { queue: queue.clone(), risk });
            }
        }
        let outlives_us =
            settings.kind() == Some("quorum") || settings.complete && !settings.auto_delete;
        Ok((Batches::open(admin, queue, outlives_us).await?, needs_net))
    }

    fn pick(&mut self, tags: &[u64], messages: &[Queued]) -> (Vec<u64>, Vec<Queued>) {
        self.first = self.first.saturating_sub(tags.len() as u32);
        let picked = tags.iter().zip(messages).filter(|(_, queued)| self.filter.picks(queued));
        let (tags, picked): (Vec<_>, Vec<_>) =
            picked.take(self.count as usize).map(|(&tag, queued)| (tag, queued.share())).unzip();
        self.count -= picked.len() as u32;
        (tags, picked)
    }

    /// Grows while the last batch's messages were small.
    fn next_size(&self, last_sizes: &[usize]) -> u16 {
        let by_bytes = BATCH_BYTES / last_sizes.iter().copied().max().unwrap_or(0).max(1);
        let by_rate = self.rate.map_or(f64::MAX, |rate| {
            f64::from(rate.count()) * PACED_BATCH.div_duration_f64(rate.window())
        });
        let size = (last_sizes.len() * 4)
            .clamp(FIRST_BATCH, LARGEST_BATCH)
            .min(by_bytes)
            .min(by_rate as usize);
        let wanted =
            if self.count == 0 || self.filter == Filter::new() { self.count } else { u32::MAX };
        (size.max(1) as u32).min(self.first).min(wanted) as u16
    }
}

fn read(batch: Vec<Incoming>) -> (Vec<u64>, Vec<Queued>) {
    batch.into_iter().map(|delivery| (delivery.tag, Queued::new(delivery.message))).unzip()
}

impl Tally {
    /// Returns whether the pass should go on.
    fn add(&mut self, seen: usize, outcomes: Vec<Outcome>) -> bool {
        self.seen += seen as u32;
        let go_on = !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Hopeless(_)));
        for outcome in outcomes {
            match outcome {
                Outcome::Done => self.done += 1,
                Outcome::Failed(reason) | Outcome::Hopeless(reason) => {
                    self.failed += 1;
                    self.failure.get_or_insert(reason);
                }
            }
        }
        go_on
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
