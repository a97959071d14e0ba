//! Takes messages from a queue in batches of an exact size, and acks each or leaves it unacked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use surehop_core::Headers;
use surehop_core::internal::amqp::{Channel, Deliveries, Incoming};
use tokio::time::{Instant, timeout};

use super::in_order::InOrder;
use super::unacked::Unacked;
use super::{AdminError, QueueAdmin, Queued};

const FIRST_BATCH: usize = 8;
const LARGEST_BATCH: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
/// After this long with no delivery, the broker is asked whether the queue is empty.
const QUIET: Duration = Duration::from_millis(300);
/// After this long with no delivery from a queue that is not empty, the pass gives up.
const STARVED: Duration = Duration::from_secs(10);

pub(super) struct Batches {
    pub admin: QueueAdmin,
    pub queue: String,
    pub channel: Box<dyn Channel>,
    pub fetch: Fetch,
    /// Whether the last message that was taken had been given back before.
    ends_on_a_return: AtomicBool,
}

/// How messages are taken from the queue.
pub(super) enum Fetch {
    Consume,
    /// One at a time, for a queue that may be auto-delete and so would vanish with our consumer.
    Get,
    InOrder(Box<InOrder>),
}

/// Messages, and their delivery tags in the same order.
pub(super) struct Batch {
    pub tags: Vec<u64>,
    pub messages: Vec<Queued>,
}

/// Batches grow while their messages are small.
pub(super) fn size_after(last_bodies: &[usize]) -> usize {
    let grown = (last_bodies.len() * 4).clamp(FIRST_BATCH, LARGEST_BATCH);
    let largest_body = last_bodies.iter().copied().max().unwrap_or(0);
    grown.min(BATCH_BYTES / largest_body.max(1)).max(1)
}

impl Batch {
    pub fn new(deliveries: Vec<Incoming>) -> Self {
        let (tags, messages) = deliveries
            .into_iter()
            .map(|delivery| (delivery.tag, Queued::new(delivery.message)))
            .unzip();
        Self { tags, messages }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Queued)> {
        self.tags.iter().copied().zip(&self.messages)
    }
}

impl Batches {
    pub fn new(admin: &QueueAdmin, queue: &str, channel: Box<dyn Channel>, fetch: Fetch) -> Self {
        Self {
            admin: admin.clone(),
            queue: queue.to_owned(),
            channel,
            fetch,
            ends_on_a_return: AtomicBool::new(false),
        }
    }

    /// Empty only if the queue has run empty, or `count` is 0.
    pub async fn take(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let batch = match &self.fetch {
            Fetch::InOrder(in_order) => in_order.take(&self.admin, count).await?,
            Fetch::Consume if count > 0 => self.consume(count).await?,
            Fetch::Consume | Fetch::Get => self.get(count).await?,
        };
        if let Some(last) = batch.last() {
            self.ends_on_a_return.store(last.redelivered, Ordering::Relaxed);
        }
        Ok(batch)
    }

    /// A quorum queue puts a message that comes back behind all that came back before. So to keep the
    /// order, a pass that gives any back must take all of those too. `depth` is that of its start.
    pub async fn take_earlier_returns(
        &self,
        depth: u32,
        unacked: &mut Unacked,
    ) -> Result<(), AdminError> {
        let mut size = FIRST_BATCH;
        while unacked.count() > 0 && self.ends_on_a_return.load(Ordering::Relaxed) {
            let left = depth.saturating_sub(unacked.count() + unacked.acked);
            let deliveries = self.take(size.min(left as usize) as u16).await?;
            if deliveries.is_empty() {
                break;
            }
            size = size_after(&Vec::from_iter(deliveries.iter().map(|one| one.message.body.len())));
            self.settle(&Batch::new(deliveries), &[], unacked).await?;
        }
        Ok(())
    }

    /// A prefetch is per consumer, so each batch has a consumer of its own.
    async fn consume(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let Self { admin, channel, queue, .. } = self;
        admin.ask(channel.set_prefetch(count)).await?;
        let mut deliveries = admin.ask(channel.consume(queue, "", &Headers::default())).await?;
        let mut batch = Vec::with_capacity(count.into());
        while batch.len() < count.into()
            && let Some(delivery) = admin.next_delivery(queue, &mut deliveries).await?
        {
            batch.push(delivery);
        }
        admin.ask(channel.cancel(&deliveries.consumer_tag)).await?;
        while let Some(late) = admin.call(deliveries.stream.next()).await? {
            batch.push(late.map_err(AdminError::amqp)?);
        }
        Ok(batch)
    }

    pub async fn get(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let mut batch = Vec::new();
        while batch.len() < count.into() {
            let Some(delivery) = self.admin.ask(self.channel.get(&self.queue)).await? else {
                break;
            };
            batch.push(delivery);
        }
        Ok(batch)
    }

    /// Acks the tags in `done`, and leaves the rest of `batch` unacked.
    pub async fn settle(
        &self,
        batch: &Batch,
        done: &[u64],
        unacked: &mut Unacked,
    ) -> Result<(), AdminError> {
        let mut done = done.to_vec();
        done.sort_unstable();
        let stays = |tag: &u64| done.binary_search(tag).is_err();
        unacked.add_batch(batch.tags.iter().copied().filter(stays).collect());
        // A multiple ack would also cover the messages that must stay unacked, or whose turn is later.
        let is_among_sorted = matches!(&self.fetch, Fetch::InOrder(in_order)
            if done.first().is_some_and(|&tag| tag <= in_order.last_sorted_tag));
        if unacked.batches.is_empty() && !is_among_sorted {
            self.ack_up_to_last(&done).await?;
        } else {
            self.ack_each(&done, unacked).await?;
        }
        unacked.acked += done.len() as u32;
        if let Some(backup) = &mut unacked.backup {
            for (tag, queued) in batch.iter().filter(|(tag, _)| stays(tag)) {
                backup.keep(tag, queued)?;
            }
        }
        Ok(())
    }

    pub async fn ack_each(&self, tags: &[u64], unacked: &mut Unacked) -> Result<(), AdminError> {
        let acks = tags.iter().map(|&tag| self.channel.ack(tag, false));
        self.admin.ask(try_join_all(acks).boxed()).await?;
        unacked.burst.note(tags.len());
        Ok(())
    }

    async fn ack_up_to_last(&self, tags: &[u64]) -> Result<(), AdminError> {
        match tags.last() {
            Some(&last) => self.admin.ask(self.channel.ack(last, true)).await,
            None => Ok(()),
        }
    }
}

impl QueueAdmin {
    /// `None` if the queue has run empty.
    pub(super) async fn next_delivery(
        &self,
        queue: &str,
        deliveries: &mut Deliveries,
    ) -> Result<Option<Incoming>, AdminError> {
        let asked_at = Instant::now();
        loop {
            match timeout(QUIET, deliveries.stream.next()).await {
                Ok(Some(delivery)) => return delivery.map(Some).map_err(AdminError::amqp),
                Ok(None) => return Err(AdminError::NoQueue(queue.to_owned())),
                Err(_) if self.existing(queue).await?.messages == 0 => return Ok(None),
                Err(_) if asked_at.elapsed() < STARVED => {}
                Err(_) => {
                    return Err(AdminError::Broker(format!(
                        "{queue:?} holds messages and delivers none; if it has a single active consumer, stop that first"
                    )));
                }
            }
        }
    }
}
