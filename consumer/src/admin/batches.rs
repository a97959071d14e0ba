//! Takes an exact number of messages from a queue, whatever is still held from before.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use surehop_core::Headers;
use surehop_core::internal::amqp::{Channel, Deliveries, Incoming};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::net::{Caught, Net};
use super::{AdminError, QueueAdmin, QueueStats, Queued};

const QUIET: Duration = Duration::from_millis(300);
/// How long a queue may take to show what was given back, and as long again for each 10,000.
const SHOWS_RETURNS: Duration = Duration::from_secs(3);
/// A rise in depth that takes longer may be an arrival, and not what was given back.
const PROMPT_RETURN: Duration = Duration::from_millis(500);
const STARVED: Duration = Duration::from_secs(10);

pub(super) struct Batches {
    admin: QueueAdmin,
    queue: String,
    channel: Box<dyn Channel>,
    /// An auto-delete queue would vanish with our consumer.
    may_consume: bool,
}

/// What is to be given back.
#[derive(Default)]
pub(super) struct Held {
    /// By batch. Giving them back batch by batch keeps their order.
    tags: Vec<Vec<u64>>,
    acked: u32,
    pub net: Option<Net>,
}

impl Held {
    fn count(&self) -> u32 {
        self.tags.iter().map(|tags| tags.len() as u32).sum()
    }

    /// `gone` ascends.
    fn remove(&mut self, gone: &[u64]) {
        self.tags.iter_mut().for_each(|tags| tags.retain(|tag| gone.binary_search(tag).is_err()));
    }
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
    pub async fn take(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        if self.may_consume && count > 0 {
            self.consume(count).await
        } else {
            self.get(count).await
        }
    }

    /// A prefetch is per consumer, so each batch has a consumer of its own.
    async fn consume(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let Self { admin, channel, queue, .. } = self;
        admin.ask(channel.set_prefetch(count)).await?;
        let Deliveries { consumer_tag, stream: mut deliveries } =
            admin.ask(channel.consume(queue, "", &Headers::default())).await?;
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
        admin.ask(channel.cancel(&consumer_tag)).await?;
        while let Some(late) = admin.call(deliveries.next()).await? {
            batch.push(late.map_err(AdminError::amqp)?);
        }
        Ok(batch)
    }

    async fn get(&self, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let mut batch = Vec::new();
        while batch.len() < count.into() {
            let Some(delivery) = self.admin.ask(self.channel.get(&self.queue)).await? else {
                break;
            };
            batch.push(delivery);
        }
        Ok(batch)
    }

    /// Acks the tags in `done`, and holds the rest of `all`. Both ascend.
    pub async fn settle(
        &self,
        all: &[u64],
        messages: &[Queued],
        done: &[u64],
        held: &mut Held,
    ) -> Result<(), AdminError> {
        let rest: Vec<_> =
            all.iter().copied().filter(|tag| done.binary_search(tag).is_err()).collect();
        held.tags.extend((!rest.is_empty()).then_some(rest));
        self.ack(done, held.tags.is_empty()).await?;
        held.acked += done.len() as u32;
        let Some(net) = &mut held.net else { return Ok(()) };
        let mut rest = all.iter().zip(messages).filter(|(tag, _)| done.binary_search(tag).is_err());
        Ok(rest.try_for_each(|(&tag, queued)| net.keep(tag, queued).map(drop))?)
    }

    async fn ack(&self, done: &[u64], multiple: bool) -> Result<(), AdminError> {
        let tags = if multiple { &done[done.len().saturating_sub(1)..] } else { done };
        let acks = tags.iter().map(|&tag| self.channel.ack(tag, multiple));
        self.admin.ask(try_join_all(acks).boxed()).await?;
        Ok(())
    }

    /// Gives back what is held. It also waits a little for the queue to show that, as a quorum
    /// queue does so later and a next pass would miss those messages. With other consumers, it
    /// never will. They were counted before the pass, as our own cancelled ones count meanwhile.
    pub async fn close(self, mut held: Held, at_start: QueueStats) -> Result<(), AdminError> {
        let mut net = held.net.take().and_then(|net| Some((net.scout()?, net)));
        let mut rescued = None;
        if let Some((scout, net)) = &mut net
            && !self.survives(*scout, net, &mut held, at_start.messages).await?
        {
            let rescue = net.rescue(&self.admin, &self.queue, |_| true).await?;
            let still_held: Vec<_> =
                rescue.confirmed.iter().copied().filter(|tag| *tag != scout.tag).collect();
            rescued = Some(self.dropped(*scout, net, rescue.failure));
            self.ack(&still_held, false).await?;
            held.remove(&still_held);
        }
        let (before, count) = (self.depth().await?, held.count());
        for &last in held.tags.iter().filter_map(|tags| tags.last()) {
            self.give_back(last, true).await?;
        }
        self.admin.ask(self.channel.close()).await?;
        let is_whole =
            at_start.consumers > 0 || self.reaches(before.saturating_add(count), count).await?;
        match (rescued, net) {
            (Some(error), _) => Err(error),
            // A message that arrived was taken for the scout.
            (None, Some((scout, mut net))) if !is_whole && self.consumers().await? == 0 => {
                let is_worn = |caught: &Caught| caught.returns == scout.returns;
                let rescue = net.rescue(&self.admin, &self.queue, is_worn).await?;
                Err(self.dropped(scout, &mut net, rescue.failure))
            }
            _ => Ok(()),
        }
    }

    /// Gives the scout back. On a still queue the depth shows its return. Among arrivals only the
    /// message itself does, which then cannot be risked again and is replaced by its copy.
    async fn survives(
        &self,
        scout: Caught,
        net: &mut Net,
        held: &mut Held,
        depth_at_start: u32,
    ) -> Result<bool, AdminError> {
        let (before, given_at) = (self.depth().await?, Instant::now());
        let was_still = before.saturating_add(held.count() + held.acked) == depth_at_start;
        self.give_back(scout.tag, false).await?;
        held.remove(&[scout.tag]);
        let after = before.saturating_add(1);
        if !self.reaches(after, 1).await? {
            return Ok(false);
        }
        if was_still && given_at.elapsed() < PROMPT_RETURN && self.depth().await? == after {
            return Ok(true);
        }
        let Some(head) = self.get(1).await?.pop() else { return Ok(false) };
        let head = net.keep(head.tag, &Queued::new(head.message))?;
        held.tags.push(vec![head.tag]);
        if head.print != scout.print {
            return Ok(false);
        }
        let rescue = net.rescue(&self.admin, &self.queue, |caught| caught.tag == head.tag).await?;
        if let Some(failure) = rescue.failure {
            let saved = net.save()?;
            warn!(
                failure,
                ?saved,
                "cannot publish a copy, so a policy's delivery limit could drop a message; an export is saved"
            );
        }
        self.ack(&rescue.confirmed, false).await?;
        held.remove(&rescue.confirmed);
        Ok(true)
    }

    async fn give_back(&self, tag: u64, multiple: bool) -> Result<(), AdminError> {
        self.admin.ask(self.channel.requeue(tag, multiple)).await
    }

    async fn depth(&self) -> Result<u32, AdminError> {
        Ok(self.admin.existing(&self.queue).await?.messages)
    }

    async fn consumers(&self) -> Result<u32, AdminError> {
        Ok(self.admin.existing(&self.queue).await?.consumers)
    }

    async fn reaches(&self, depth: u32, given_back: u32) -> Result<bool, AdminError> {
        let deadline = Instant::now() + SHOWS_RETURNS * (1 + given_back / 10_000);
        while self.depth().await? < depth {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(true)
    }

    fn dropped(&self, scout: Caught, net: &mut Net, failure: Option<String>) -> AdminError {
        let remedy = match failure.map(|failure| (failure, net.save())) {
            None => {
                "Nothing is lost: copies have taken the messages' place, at the end of the queue"
                    .into()
            }
            Some((failure, Ok(path))) => format!(
                "Copies cannot be published ({failure}), so the messages are saved in {}, for `surehop queue import`",
                path.display()
            ),
            Some((failure, Err(error))) => format!(
                "Messages may be lost: copies can be neither published ({failure}) nor saved ({error})"
            ),
        };
        AdminError::Broker(format!(
            "{:?} did not take a message back at its return number {}, as under a policy's \
             delivery-limit; `surehop doctor` names the policy, if it has the management API. {remedy}",
            self.queue,
            scout.returns + 1
        ))
    }
}
