//! One channel that consumes one queue, and on which alone its deliveries are settled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use surehop_core::internal::wire;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::acks::{Acks, Flush};
use super::{Job, Session};
use crate::Consumer;
use crate::received::Received;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Each ack costs a quorum queue a log entry, however many messages it covers.
const GATHER_ACKS: Duration = Duration::from_millis(1);

pub(super) struct Subscription {
    pub session: Arc<Session>,
    pub acks: Acks,
    channel: Arc<Channel>,
    queue: String,
    tag: String,
    consumers_started: u32,
    prefetch: u16,
    /// A change of prefetch takes a new consumer. The old ones are cancelled, and read to their end.
    streams: VecDeque<lapin::Consumer>,
    /// No delivery of a cancelled consumer has a higher tag.
    last_old_tag: u64,
    /// One call at a time, which lets acks gather while the last ones are written.
    call: Option<BoxFuture<'static, lapin::Result<Option<lapin::Consumer>>>>,
    /// Whether acks were written since the broker last answered on this channel.
    unsynced: bool,
    flushed_at: Instant,
}

pub(super) enum Event {
    Delivered(Job),
    CallEnded,
    Lost(String),
}

impl Subscription {
    pub async fn start(
        consumer: &Consumer,
        channel: Channel,
        session: Session,
        prefetch: u16,
    ) -> lapin::Result<Self> {
        let own_tag = || format!("{}-{}", consumer.broker.name(), std::process::id());
        let mut tag = consumer.tag.clone().unwrap_or_else(own_tag).replace('\0', "");
        tag.truncate(tag.floor_char_boundary(200));
        let mut subscription = Self {
            session: Arc::new(session),
            acks: Acks::default(),
            channel: Arc::new(channel),
            queue: consumer.queue.name().to_owned(),
            tag,
            consumers_started: 0,
            prefetch,
            streams: VecDeque::new(),
            last_old_tag: 0,
            call: None,
            unsynced: false,
            flushed_at: Instant::now(),
        };
        let stream = subscription.consume().await?;
        subscription.streams.extend(stream);
        Ok(subscription)
    }

    /// The new consumer starts before the old one ends, or an auto-delete queue would vanish.
    fn consume(&mut self) -> BoxFuture<'static, lapin::Result<Option<lapin::Consumer>>> {
        self.consumers_started += 1;
        let (channel, queue, prefetch) =
            (self.channel.clone(), wire::short(&self.queue), self.prefetch);
        let tag = wire::short(&format!("{}.{}", self.tag, self.consumers_started));
        let old = self.streams.back().map(lapin::Consumer::tag);
        Box::pin(async move {
            channel.basic_qos(prefetch, Default::default()).await?;
            let stream =
                channel.basic_consume(queue, tag, Default::default(), Default::default()).await?;
            if let Some(old) = old {
                channel.basic_cancel(old, Default::default()).await?;
            }
            Ok(Some(stream))
        })
    }

    pub fn prefetch(&self) -> u16 {
        self.prefetch
    }

    /// A new consumer gets a whole prefetch of its own. So a change waits until the deliveries
    /// from before the last change are finished, which bounds what is held to two prefetches.
    pub fn set_prefetch(&mut self, prefetch: u16) {
        let settled = self.streams.len() == 1 && self.acks.is_finished_through(self.last_old_tag);
        if prefetch != self.prefetch && self.call.is_none() && settled {
            self.prefetch = prefetch;
            self.call = Some(self.consume());
        }
    }

    /// Whether the broker is known to have every ack.
    pub fn is_synced(&self) -> bool {
        self.call.is_none() && !self.unsynced && self.acks.unsent() == 0
    }

    /// Like `flush`, but while acks come thick and fast it lets them gather, and says until when.
    pub fn flush_soon(&mut self) -> Option<Instant> {
        let until = self.flushed_at + GATHER_ACKS;
        if (1..usize::from(self.prefetch / 4)).contains(&self.acks.unsent())
            && Instant::now() < until
        {
            return Some(until);
        }
        self.flush(false);
        None
    }

    /// Sends the acks that have gathered. With `sync` it also makes a round trip behind them.
    pub fn flush(&mut self, sync: bool) {
        if self.call.is_some() || self.acks.unsent() == 0 && !(sync && self.unsynced) {
            return;
        }
        let (channel, flush, prefetch) = (self.channel.clone(), self.acks.flush(), self.prefetch);
        (self.unsynced, self.flushed_at) = (!sync, Instant::now());
        self.call = Some(Box::pin(async move {
            send(&channel, flush).await?;
            if sync {
                channel.basic_qos(prefetch, Default::default()).await?;
            }
            Ok(None)
        }));
    }

    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        if let Some(Poll::Ready(result)) = self.call.as_mut().map(|call| call.poll_unpin(context)) {
            self.call = None;
            // If the channel has failed, the stream tells why.
            self.streams.extend(result.ok().flatten());
            return Poll::Ready(Event::CallEnded);
        }
        while let Some(stream) = self.streams.front_mut() {
            match ready!(stream.poll_next_unpin(context)) {
                Some(Ok(delivery)) => return Poll::Ready(Event::Delivered(self.job(delivery))),
                Some(Err(error)) => {
                    if error.to_string().contains("acknowledgement") {
                        self.session.timed_out.cancel();
                    }
                    return Poll::Ready(Event::Lost(error.to_string()));
                }
                None => {
                    self.streams.pop_front();
                    self.last_old_tag = self.acks.highest_seen();
                }
            }
        }
        match self.call {
            Some(_) => Poll::Pending,
            None => Poll::Ready(Event::Lost(
                "the broker cancelled it, as when the queue is deleted".into(),
            )),
        }
    }

    fn job(&mut self, delivery: lapin::message::Delivery) -> Job {
        let (tag, redelivered) = (delivery.delivery_tag, delivery.redelivered);
        self.acks.delivered(tag);
        let received = Received::new(wire::read(delivery), &self.queue, redelivered);
        Job {
            session: self.session.clone(),
            tag,
            retries: received.retries,
            suspect: received.is_suspect(),
            killer: false,
            since: Instant::now(),
            time_on_retries: Duration::ZERO,
            received: Arc::new(received),
        }
    }

    /// Sends the last acks and closes the channel, which hands back all that is unacked, in order.
    /// A cancel first would let a standby start while this consumer still holds earlier messages.
    pub async fn close(mut self) {
        let close = async {
            if let Some(call) = self.call.take() {
                self.streams.extend(call.await?);
            }
            send(&self.channel, self.acks.flush()).await?;
            self.channel.close(200, "done".into()).await
        };
        if !matches!(timeout(CLOSE_TIMEOUT, close).await, Ok(Ok(())))
            && !self.session.lost.is_cancelled()
        {
            warn!("cannot close the channel cleanly; its last messages may be delivered again");
        }
    }
}

async fn send(channel: &Channel, flush: Flush) -> lapin::Result<()> {
    for tag in flush.reject {
        channel.basic_reject(tag, BasicRejectOptions { requeue: false }).await?;
    }
    let acks = flush
        .ack_through
        .map(|tag| (tag, true))
        .into_iter()
        .chain(flush.ack_singly.into_iter().map(|tag| (tag, false)));
    try_join_all(acks.map(|(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple })))
        .await
        .map(drop)
}
