//! One channel that consumes one queue, and on which alone its deliveries are settled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicRejectOptions, QueueDeclareOptions};
use surehop_core::Headers;
use surehop_core::internal::wire;
use tokio::time::{Instant, timeout};
use tracing::{error, warn};

use super::acks::{Acks, Flush};
use super::arrivals::Arrivals;
use super::{Job, Session};
use crate::Consumer;
use crate::received::Received;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(49 * 86_400);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Each ack costs a quorum queue a log entry, however many messages it covers.
const GATHER_ACKS: Duration = Duration::from_millis(1);

const TIMED_OUT: &str = "a delivery has outlasted the ack timeout, and running handlers are \
                         stopped; if the broker's is shorter than this consumer's, set ack_timeout to it";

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
    arrivals: Arrivals,
    arguments: Headers,
    /// Whether the broker has cancelled it, and is being asked why.
    was_cancelled: bool,
    is_quorum: bool,
    order: Order,
}

/// A quorum queue delivers what was handed back before anything new.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Unwatched,
    OnlyReturnsSoFar,
    SawNew,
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
        let mut arguments = Headers::default();
        if consumer.ordered {
            // At its timeout, RabbitMQ 4.3 gives a standby the overdue deliveries and new ones,
            // but not those between. So this consumer hands all of them back before that.
            arguments.insert(
                "x-consumer-timeout",
                wire::millis(consumer.ack_timeout.saturating_mul(2).min(LONGEST_TIMEOUT)),
            );
        }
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
            arrivals: Arrivals::default(),
            arguments,
            was_cancelled: false,
            is_quorum: consumer.queue.is_quorum(),
            order: if consumer.ordered { Order::OnlyReturnsSoFar } else { Order::Unwatched },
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
        let (old, arguments) =
            (self.streams.back().map(lapin::Consumer::tag), wire::table(&self.arguments));
        Box::pin(async move {
            channel.basic_qos(prefetch, Default::default()).await?;
            let stream = channel.basic_consume(queue, tag, Default::default(), arguments).await?;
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
                        return Poll::Ready(Event::Lost(format!("{}: {error}", self.time_out())));
                    }
                    return Poll::Ready(Event::Lost(error.to_string()));
                }
                None => {
                    self.streams.pop_front();
                    self.last_old_tag = self.acks.highest_seen();
                }
            }
        }
        if self.call.is_some() {
            return Poll::Pending;
        }
        // RabbitMQ 4.3 cancels a consumer at its ack timeout too. Then the queue is still there,
        // and asking for it leaves the channel open.
        let may_be_timeout = self.is_quorum && !self.longest_wait().is_zero();
        if may_be_timeout && !std::mem::replace(&mut self.was_cancelled, true) {
            let (channel, queue) = (self.channel.clone(), wire::short(&self.queue));
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            self.call = Some(Box::pin(async move {
                channel.queue_declare(queue, passive, Default::default()).await.map(|_| None)
            }));
            return self.poll_event(context);
        }
        Poll::Ready(Event::Lost(if self.was_cancelled && self.channel.status().connected() {
            self.time_out().into()
        } else {
            "the broker cancelled it, as when the queue is deleted".into()
        }))
    }

    /// Whether the broker has ended it, so that nothing more should start.
    pub fn is_cancelled(&self) -> bool {
        self.was_cancelled
    }

    /// How long its oldest unfinished delivery has been here.
    pub fn longest_wait(&mut self) -> Duration {
        self.arrivals.longest_wait(&self.acks)
    }

    /// Stops the running handlers, whose messages go to another consumer. Gives the reason.
    pub fn time_out(&mut self) -> &'static str {
        let _ = self.session.timeout.set(self.arrivals.longest_wait(&self.acks));
        self.session.timed_out.cancel();
        TIMED_OUT
    }

    fn watch_order(&mut self, received: &Received) {
        match self.order {
            Order::OnlyReturnsSoFar if !received.redelivered => self.order = Order::SawNew,
            Order::SawNew
                if received.redelivered && received.message.properties.priority.is_none() =>
            {
                self.order = Order::Unwatched;
                error!(
                    "messages that were handed back have come after later ones, so order is not \
                     kept: a policy delays them (delayed-retry-type); `surehop doctor` names it"
                );
            }
            _ => {}
        }
    }

    fn job(&mut self, delivery: lapin::message::Delivery) -> Job {
        let (tag, redelivered) = (delivery.delivery_tag, delivery.redelivered);
        self.acks.delivered(tag);
        let (received, now) =
            (Received::new(wire::read(delivery), &self.queue, redelivered), Instant::now());
        self.arrivals.delivered(tag, now, &self.acks);
        self.watch_order(&received);
        Job {
            session: self.session.clone(),
            tag,
            retries: received.retries,
            suspect: received.is_suspect(),
            killer: false,
            overran: None,
            is_remembered: false,
            not_before: (!received.early_by.is_zero()).then(|| now + received.early_by),
            since: now,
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
