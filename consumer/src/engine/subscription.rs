//! One channel that consumes one queue, and on which alone its deliveries are settled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt};
use surehop_core::internal::amqp::{self, Call, Channel, Deliveries, ErrorKind, Incoming};
use surehop_core::internal::{PrivateLink, with_ordering_key};
use surehop_core::{Broker, Headers};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::acks::{Acks, Flush};
use super::session::Session;
use crate::ack_burst::AckBurst;
use crate::dispatch::Event;
use crate::received::{DELIVERY_COUNTS, Received};
use crate::returns::{Line, Unsorted, close_uncounted, times_returned};

const CLOSE_TIMEOUT: Duration = Duration::from_millis(2500);
/// Each ack costs a quorum queue a log entry, however many messages it covers.
const GATHER_ACKS: Duration = Duration::from_millis(1);

/// What to consume, and as whom.
pub(super) struct Source {
    pub broker: Broker,
    pub queue: String,
    pub is_quorum: bool,
    pub tag: String,
    pub arguments: Headers,
    /// For an ordered quorum queue.
    pub line: Option<Line>,
    /// The connection, if it is not the shared one.
    pub apart: Option<PrivateLink>,
}

/// How far the messages that came back from earlier subscriptions are put in order.
enum Returns {
    /// The first delivery will show whether there are any.
    Unknown(Line),
    /// It has the consumer meanwhile.
    Sorting(BoxFuture<'static, (Deliveries, Result<Vec<Incoming>, Unsorted>)>),
    /// These go before any further delivery.
    Sorted(std::vec::IntoIter<Incoming>),
}

pub(super) struct Subscription {
    pub session: Arc<Session>,
    pub acks: Acks,
    pub wanted_prefetch: u16,
    /// Whether the dispatcher waits to hear that the broker has every ack.
    pub wants_sync: bool,
    channel: Arc<dyn Channel>,
    source: Source,
    returns: Returns,
    /// The highest tag of a delivery that a close should not count again, where it need not.
    last_counted_tag: u64,
    prefetch: u16,
    /// A change of prefetch takes a new consumer. The old ones are cancelled, and read to their end.
    consumers: VecDeque<Deliveries>,
    consumers_started: u32,
    /// No delivery of a cancelled consumer has a higher tag.
    last_old_tag: u64,
    /// One call at a time, which lets acks gather while the last ones are written. It may give a
    /// new consumer.
    call: Option<Call<Option<Deliveries>>>,
    /// Whether acks were written since the broker last answered on this channel.
    has_unanswered_acks: bool,
    flushed_at: Instant,
    burst: AckBurst,
    /// Whether the broker has cancelled the consumer, and was asked why.
    was_cancelled: bool,
}

impl Subscription {
    pub async fn start(
        channel: Box<dyn Channel>,
        source: Source,
        session: Session,
        prefetch: u16,
    ) -> Result<Self, amqp::Error> {
        let mut subscription = Self {
            session: Arc::new(session),
            acks: Acks::default(),
            wanted_prefetch: prefetch,
            wants_sync: false,
            channel: channel.into(),
            returns: source.line.clone().map_or(Returns::Sorted(<_>::default()), Returns::Unknown),
            source,
            last_counted_tag: 0,
            prefetch,
            consumers: VecDeque::new(),
            consumers_started: 0,
            last_old_tag: 0,
            call: None,
            has_unanswered_acks: false,
            flushed_at: Instant::now(),
            burst: AckBurst::default(),
            was_cancelled: false,
        };
        let consumer = subscription.start_consumer().await?;
        subscription.consumers.extend(consumer);
        Ok(subscription)
    }

    /// Begins the next call on the channel, if one is due. While acks come thick and fast it lets
    /// them gather, and says until when.
    pub fn send_what_is_due(&mut self, now: Instant) -> Option<Instant> {
        if self.call.is_some() {
            return None;
        }
        let unsent = self.acks.unsent();
        let gather_until = self.flushed_at + GATHER_ACKS;
        if self.may_change_prefetch() {
            self.prefetch = self.wanted_prefetch;
            self.call = Some(self.start_consumer());
        } else if self.wants_sync && !self.is_synced() {
            self.flush(true, now);
        } else if unsent > 0 {
            if unsent < usize::from(self.prefetch / 4) && now < gather_until {
                return Some(gather_until);
            }
            self.flush(false, now);
        }
        None
    }

    /// A new consumer gets a whole prefetch of its own. So a change waits until the deliveries
    /// from before the last change are finished, which bounds what is unacked to two prefetches.
    fn may_change_prefetch(&self) -> bool {
        self.prefetch != self.wanted_prefetch
            && self.consumers.len() == 1
            && self.acks.is_finished_through(self.last_old_tag)
            && !self.session.draining.is_cancelled()
    }

    /// The new consumer starts before the old one ends, or an auto-delete queue would vanish.
    fn start_consumer(&mut self) -> Call<Option<Deliveries>> {
        self.consumers_started += 1;
        let Source { queue, tag, arguments, .. } = &self.source;
        let tag = format!("{tag}.{}", self.consumers_started);
        let set_prefetch = self.channel.set_prefetch(self.prefetch);
        let consume = self.channel.consume(queue, &tag, arguments);
        let cancel_old = self.consumers.back().map(|old| self.channel.cancel(&old.consumer_tag));
        Box::pin(async move {
            set_prefetch.await?;
            let consumer = consume.await?;
            if let Some(cancel_old) = cancel_old {
                cancel_old.await?;
            }
            Ok(Some(consumer))
        })
    }

    /// Whether the broker is known to have every ack.
    fn is_synced(&self) -> bool {
        self.call.is_none() && !self.has_unanswered_acks && self.acks.unsent() == 0
    }

    /// With `sync`, a round trip follows the acks. Its answer shows that the broker has read them.
    fn flush(&mut self, sync: bool, now: Instant) {
        let send_acks = self.send_acks();
        let round_trip = sync.then(|| self.channel.set_prefetch(self.prefetch));
        self.has_unanswered_acks = !sync;
        self.flushed_at = now;
        self.call = Some(Box::pin(async move {
            send_acks.await?;
            if let Some(round_trip) = round_trip {
                round_trip.await?;
            }
            Ok(None)
        }));
    }

    /// The rejects go first, as an ack of many would cover them.
    fn send_acks(&mut self) -> impl Future<Output = Result<(), amqp::Error>> + use<> {
        let Flush { reject, ack_through, ack_singly } = self.acks.flush();
        let rejects: Vec<_> = reject.into_iter().map(|tag| self.channel.reject(tag)).collect();
        let ack_of_many = ack_through.map(|tag| self.channel.ack(tag, true));
        let single_acks = ack_singly.into_iter().map(|tag| self.channel.ack(tag, false));
        let acks: Vec<_> = ack_of_many.into_iter().chain(single_acks).collect();
        self.burst.note(rejects.len() + acks.len());
        async move {
            for reject in rejects {
                reject.await?;
            }
            try_join_all(acks).await.map(drop)
        }
    }

    /// `None` means that it has come a step further, so that the next call may be due.
    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(Poll::Ready(result)) = self.call.as_mut().map(|call| call.poll_unpin(context)) {
            self.call = None;
            // If the channel has failed, the consumer's stream tells why.
            self.consumers.extend(result.ok().flatten());
            return Poll::Ready(None);
        }
        if self.wants_sync && self.is_synced() && self.channel.is_open() {
            self.wants_sync = false;
            return Poll::Ready(Some(Event::AcksArrived));
        }
        match &mut self.returns {
            Returns::Unknown(_) => {}
            Returns::Sorting(sorting) => {
                let (consumer, sorted) = ready!(sorting.poll_unpin(context));
                self.consumers.push_front(consumer);
                return Poll::Ready(self.end_sorting(sorted));
            }
            Returns::Sorted(sorted) => {
                if let Some(incoming) = sorted.next() {
                    return Poll::Ready(Some(self.delivered(incoming)));
                }
            }
        }
        while let Some(consumer) = self.consumers.front_mut() {
            let event = match ready!(consumer.stream.poll_next_unpin(context)) {
                Some(Ok(incoming)) => return Poll::Ready(self.arrived(incoming)),
                Some(Err(error)) if error.kind == ErrorKind::AckTimeout => {
                    Event::TimedOut { reason: error.text }
                }
                Some(Err(error)) => Event::Lost { reason: error.text },
                None => {
                    self.consumers.pop_front();
                    self.last_old_tag = self.acks.highest_seen();
                    continue;
                }
            };
            return Poll::Ready(Some(event));
        }
        if self.call.is_some() { Poll::Pending } else { Poll::Ready(Some(self.explain_cancel())) }
    }

    fn arrived(&mut self, incoming: Incoming) -> Option<Event> {
        let Returns::Unknown(line) = &self.returns else { return Some(self.delivered(incoming)) };
        if times_returned(&incoming) == 0 {
            self.returns = Returns::Sorted(<_>::default());
            return Some(self.delivered(incoming));
        }
        let (line, channel) = (line.clone(), self.channel.clone());
        self.note_count(&incoming);
        self.acks.delivered(incoming.tag);
        let mut consumer = self.consumers.pop_front()?;
        self.returns = Returns::Sorting(Box::pin(async move {
            let sorted = line.sort(incoming, &*channel, &mut consumer).await;
            (consumer, sorted)
        }));
        None
    }

    fn end_sorting(&mut self, sorted: Result<Vec<Incoming>, Unsorted>) -> Option<Event> {
        self.returns = Returns::Sorted(<_>::default());
        match sorted {
            Ok(sorted) => {
                self.acks.start_at(sorted.iter().map(|incoming| incoming.tag).min()?);
                self.returns = Returns::Sorted(sorted.into_iter());
                None
            }
            Err(Unsorted::NeedsPrefetch(messages)) => Some(Event::NeedsPrefetch(messages)),
            Err(error) => Some(Event::Lost { reason: error.to_string() }),
        }
    }

    /// One counted return does no harm, so the usual handover can be a plain close. Only RabbitMQ 4.3
    /// has both counts.
    fn note_count(&mut self, Incoming { tag, redelivered, message }: &Incoming) {
        let has_both = || DELIVERY_COUNTS.iter().all(|name| message.headers.get(name).is_some());
        if *redelivered && self.source.line.is_some() && has_both() {
            self.last_counted_tag = self.last_counted_tag.max(*tag);
        }
    }

    fn delivered(&mut self, incoming: Incoming) -> Event {
        self.note_count(&incoming);
        let Incoming { tag, redelivered, message } = incoming;
        self.acks.delivered(tag);
        let received = Received::new(with_ordering_key(message), &self.source.queue, redelivered);
        Event::Delivered { tag, received: Arc::new(received) }
    }

    /// The broker cancels a consumer when its queue is deleted, and from RabbitMQ 4.3 on also at
    /// the ack timeout. Asking for the queue tells which: that closes the channel if it is gone.
    fn explain_cancel(&mut self) -> Event {
        let may_be_timeout = self.source.is_quorum && self.acks.has_unfinished();
        if may_be_timeout && !self.was_cancelled {
            self.was_cancelled = true;
            let find_queue = self.channel.find_queue(&self.source.queue);
            self.call = Some(Box::pin(async { find_queue.await.map(|_| None) }));
            Event::Cancelled
        } else if self.was_cancelled && self.channel.is_open() {
            Event::TimedOut { reason: "the broker cancelled the subscription".into() }
        } else {
            Event::Lost { reason: "the broker cancelled it, as when the queue is deleted".into() }
        }
    }

    /// Sends the last acks and closes the channel, which hands back all that is unacked, in order.
    /// A cancel first would let a standby start while this consumer still has earlier messages unacked.
    pub async fn close(mut self) {
        let close = async {
            if let Some(call) = self.call.take() {
                self.consumers.extend(call.await?);
            }
            self.send_acks().await?;
            if self.source.is_quorum {
                self.burst.until_stored().await;
            }
            if self.was_cancelled || self.acks.is_finished_through(self.last_counted_tag) {
                return self.channel.close().await;
            }
            close_uncounted(&self.source.broker, &*self.channel, &self.source.queue).await
        };
        let is_clean = matches!(timeout(CLOSE_TIMEOUT, close).await, Ok(Ok(())));
        if !is_clean && !self.session.lost.is_cancelled() {
            warn!("cannot close the channel cleanly; its last messages may be delivered again");
        }
    }
}
