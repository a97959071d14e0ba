//! Takes an exact number of messages from a queue, whatever is still held from before.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use surehop_core::internal::wire;
use tokio::time::{Instant, sleep, timeout};

use super::{AdminError, QueueAdmin};

const QUIET: Duration = Duration::from_millis(300);
const STARVED: Duration = Duration::from_secs(10);

pub(super) struct Batches {
    admin: QueueAdmin,
    queue: String,
    channel: Channel,
    /// An auto-delete queue would vanish with our consumer.
    may_consume: bool,
}

/// What is to be given back.
#[derive(Default)]
pub(super) struct Held {
    count: u32,
    /// The last tag in each batch. Giving them back batch by batch keeps their order.
    last_tags: Vec<u64>,
}

impl Batches {
    pub async fn open(
        admin: &QueueAdmin,
        queue: &str,
        may_consume: bool,
    ) -> Result<Self, AdminError> {
        let channel = admin.channel().await?;
        Ok(Self { admin: admin.clone(), queue: queue.to_owned(), channel, may_consume })
    }

    /// Fewer than `count` only if the queue has run empty.
    pub async fn take(&self, count: u16) -> Result<Vec<Delivery>, AdminError> {
        if self.may_consume && count > 0 {
            self.consume(count).await
        } else {
            self.get(count).await
        }
    }

    /// A prefetch is per consumer, so each batch has a consumer of its own.
    async fn consume(&self, count: u16) -> Result<Vec<Delivery>, AdminError> {
        let Self { admin, channel, queue, .. } = self;
        admin.ask(channel.basic_qos(count, Default::default())).await?;
        let consume = channel.basic_consume(
            wire::short(queue),
            "".into(),
            Default::default(),
            Default::default(),
        );
        let mut deliveries = admin.ask(consume).await?;
        let (mut batch, mut progress_at) = (Vec::with_capacity(count.into()), Instant::now());
        while batch.len() < count.into() {
            match timeout(QUIET, deliveries.next()).await {
                Ok(Some(delivery)) => {
                    batch.push(delivery.map_err(AdminError::amqp)?);
                    progress_at = Instant::now();
                }
                Ok(None) => return Err(AdminError::NoQueue(queue.clone())),
                Err(_) if admin.existing(queue).await?.messages == 0 => break,
                Err(_) if progress_at.elapsed() < STARVED => {}
                Err(_) => {
                    return Err(AdminError::Broker(format!(
                        "{queue:?} holds messages and delivers none; if it has a single active consumer, stop that first"
                    )));
                }
            }
        }
        admin.ask(channel.basic_cancel(deliveries.tag(), Default::default())).await?;
        while let Some(late) = admin.call(deliveries.next()).await? {
            batch.push(late.map_err(AdminError::amqp)?);
        }
        Ok(batch)
    }

    async fn get(&self, count: u16) -> Result<Vec<Delivery>, AdminError> {
        let mut batch = Vec::new();
        while batch.len() < count.into() {
            let get = self.channel.basic_get(wire::short(&self.queue), Default::default());
            let Some(message) = self.admin.ask(get).await? else { break };
            batch.push(message.delivery);
        }
        Ok(batch)
    }

    /// Acks the tags in `done`, and holds the rest of `all`. Both ascend.
    pub async fn settle(
        &self,
        all: &[u64],
        done: &[u64],
        held: &mut Held,
    ) -> Result<(), AdminError> {
        held.count += (all.len() - done.len()) as u32;
        held.last_tags.extend(all.iter().rfind(|tag| done.binary_search(tag).is_err()));
        let multiple = held.count == 0;
        let tags = if multiple { &done[done.len().saturating_sub(1)..] } else { done };
        let acks =
            tags.iter().map(|&tag| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        self.admin.ask(try_join_all(acks)).await?;
        Ok(())
    }

    /// Gives back what is held. It also waits a little for the queue to show that, as a quorum
    /// queue does so later and a next pass would miss those messages. With other consumers, it
    /// never will. They were counted before the pass, as our own cancelled ones count meanwhile.
    pub async fn close(self, held: Held, has_other_consumers: bool) -> Result<(), AdminError> {
        let Self { admin, channel, queue, .. } = &self;
        let before = admin.existing(queue).await?.messages;
        for tag in held.last_tags {
            admin
                .ask(channel.basic_nack(tag, BasicNackOptions { multiple: true, requeue: true }))
                .await?;
        }
        admin.ask(channel.close(200, "done".into())).await?;
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            let now = admin.existing(queue).await?;
            if now.messages >= before.saturating_add(held.count)
                || has_other_consumers
                || Instant::now() > deadline
            {
                return Ok(());
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}
