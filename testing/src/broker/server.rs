//! The broker's state, its channels, and the passing of time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use surehop_core::Message;
use surehop_core::internal::amqp::{Error, Incoming, Verdict};

use super::alarms::Blocked;
use super::exchange::{Exchange, Kind};
use super::queue::{Queue, Stored};
use super::refusal::{Refusal, Result};

pub(super) type ConnectionId = u64;
pub(super) type ChannelId = u64;

/// One broker. Its times count from the Unix epoch.
pub struct Server {
    /// How it departs from a broker at its best.
    pub switches: Switches,
    pub(super) now: Duration,
    pub(super) exchanges: BTreeMap<String, Exchange>,
    pub(super) queues: BTreeMap<String, Queue>,
    pub(super) channels: BTreeMap<ChannelId, Channel>,
    pub(super) has_alarm: bool,
    pub(super) blocked: BTreeMap<ConnectionId, Blocked>,
    pub(super) listener: Box<dyn FnMut(Happening<'_>) + Send>,
}

/// What a real broker may do at any time, and this one does on request.
#[derive(Debug, Clone)]
pub struct Switches {
    /// It loses the first ack of each message.
    pub delivers_twice: bool,
    /// It gathers messages for a moment, and delivers their keys in the opposite order.
    pub reorders_keys: bool,
    /// It nacks each publish, as when a queue has no leader.
    pub nacks: bool,
    /// It cuts the TTL of each queue that has one to this, as a policy can.
    pub longest_ttl: Duration,
    /// How long a dead letter that no queue took waits for its next try.
    pub stranded_retry: Duration,
    /// How long a consumer of a quorum queue may keep a delivery, unless it asks for another time.
    pub consumer_timeout: Duration,
    /// A nack counts towards the delivery limit, and the consumer timeout closes the channel.
    pub is_before_4_3: bool,
}

/// What the server tells its listener. Each message comes with the queues that it was routed to.
#[derive(Debug)]
pub enum Happening<'a> {
    /// A client has published a message. If it reached no queue, it is told as returned, although
    /// its sender may not have asked for that.
    Published(&'a Message, Verdict, &'a BTreeSet<String>),
    /// A queue has passed a message on, with its `x-death`. This comes once another has taken it.
    DeadLettered(&'a Message, &'a BTreeSet<String>),
    /// It was asked for something that it does not model.
    NotModelled(&'a Error),
}

/// What the server sends to a channel unasked.
pub(super) enum Notice {
    Delivery { consumer_tag: String, incoming: Box<Incoming> },
    Cancelled { consumer_tag: String },
    Closed(Error),
}

pub(super) struct Channel {
    pub connection: ConnectionId,
    pub prefetch: u16,
    pub last_tag: u64,
    /// By delivery tag.
    pub unacked: BTreeMap<u64, Unacked>,
    pub send: Box<dyn Fn(Notice) + Send>,
}

#[derive(Clone)]
pub(super) struct Unacked {
    /// Empty if no queue waits for its settlement any more.
    pub queue: String,
    /// `None` after a `get`.
    pub consumer_tag: Option<String>,
    pub overdue_at: Option<Duration>,
    pub stored: Stored,
}

impl Server {
    /// A broker with only the standard exchanges.
    pub fn new(now: Duration, listener: impl FnMut(Happening<'_>) + Send + 'static) -> Self {
        let standard = [
            ("amq.direct", Kind::Direct),
            ("amq.fanout", Kind::Fanout),
            ("amq.topic", Kind::Topic),
            ("amq.headers", Kind::Headers),
            ("amq.match", Kind::Headers),
        ];
        Self {
            switches: Switches {
                delivers_twice: false,
                reorders_keys: false,
                nacks: false,
                longest_ttl: Duration::MAX,
                stranded_retry: Duration::from_secs(180),
                consumer_timeout: Duration::MAX,
                is_before_4_3: false,
            },
            now,
            exchanges: standard.map(|(name, kind)| (name.into(), Exchange::of_kind(kind))).into(),
            queues: BTreeMap::new(),
            channels: BTreeMap::new(),
            has_alarm: false,
            blocked: BTreeMap::new(),
            listener: Box::new(listener),
        }
    }

    /// When something next happens by itself.
    pub fn next_deadline(&self) -> Option<Duration> {
        let timeout = self.next_timeout().map(|(at, _)| at);
        self.queues.values().filter_map(Queue::next_deadline).chain(timeout).min()
    }

    /// Does all that falls due until `now`, each thing at its own time. So a message that passes
    /// through many queues is no later than their TTLs make it.
    pub fn pass_time(&mut self, now: Duration) {
        while let Some((deadline, name)) = self.first_due(now) {
            self.now = self.now.max(deadline);
            self.retry_stranded(&name);
            self.serve(&name);
        }
        self.now = now;
        while let Some((_, channel)) = self.next_timeout().filter(|&(at, _)| at <= now) {
            self.time_out(channel);
        }
    }

    fn first_due(&self, now: Duration) -> Option<(Duration, String)> {
        let deadlines =
            self.queues.iter().filter_map(|(name, queue)| Some((queue.next_deadline()?, name)));
        deadlines.min().filter(|&(at, _)| at <= now).map(|(at, name)| (at, name.clone()))
    }

    /// Each message that waits, with its queue.
    pub fn waiting(&self) -> impl Iterator<Item = (&str, &Message)> {
        self.queues.iter().flat_map(|(name, queue)| queue.messages().map(move |one| (&**name, one)))
    }

    /// The queue of each message that a consumer holds.
    pub fn unacked(&self) -> impl Iterator<Item = &str> {
        self.channels.values().flat_map(|channel| channel.unacked.values()).map(|one| &*one.queue)
    }

    /// Closes the channel that `pick` chooses from so many, as the crash of its process does.
    pub fn crash_channel(&mut self, pick: impl FnOnce(usize) -> usize) {
        if !self.channels.is_empty()
            && let Some(&id) = self.channels.keys().nth(pick(self.channels.len()))
        {
            let kind = surehop_core::internal::amqp::ErrorKind::Lost;
            self.close_with(id, Error { kind, text: "the channel has crashed".into() });
        }
    }

    pub(super) fn open_channel(
        &mut self,
        id: ChannelId,
        connection: ConnectionId,
        send: Box<dyn Fn(Notice) + Send>,
    ) {
        let channel =
            Channel { connection, prefetch: 0, last_tag: 0, unacked: BTreeMap::new(), send };
        self.channels.insert(id, channel);
    }

    /// Carries out a request. `None` means that the channel is closed, by this request or before.
    pub(super) fn on_channel<T>(
        &mut self,
        id: ChannelId,
        request: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        self.channels.get(&id)?;
        request(self).map_err(|refusal| self.refuse(id, refusal)).ok()
    }

    fn refuse(&mut self, id: ChannelId, refusal: Refusal) {
        let is_not_modelled = matches!(refusal, Refusal::NotModelled(_));
        let error = refusal.into_error();
        if is_not_modelled {
            (self.listener)(Happening::NotModelled(&error));
        }
        self.close_with(id, error);
    }

    pub(super) fn close_with(&mut self, id: ChannelId, error: Error) {
        (self.channel(id).send)(Notice::Closed(error));
        self.close_channel(id);
    }

    /// Its deliveries are back before another consumer gets any.
    pub(super) fn close_channel(&mut self, id: ChannelId) {
        let Some(channel) = self.channels.remove(&id) else { return };
        let mut touched = self.remove_consumers(|consumer| consumer.channel == id);
        for unacked in channel.unacked.into_values() {
            touched.push(unacked.queue.clone());
            self.take_back(unacked, true);
        }
        touched.dedup();
        touched.iter().for_each(|queue| self.serve(queue));
    }

    pub(super) fn disconnect(&mut self, connection: ConnectionId) {
        self.blocked.remove(&connection);
        let own = self.channels.iter().filter(|(_, channel)| channel.connection == connection);
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close_channel(id);
        }
        let exclusive = self.queues.iter().filter(|(_, queue)| queue.owner == Some(connection));
        for name in exclusive.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.delete_queue(&name);
        }
    }

    pub(super) fn channel(&mut self, id: ChannelId) -> &mut Channel {
        self.channels.get_mut(&id).expect("requests and consumers end with their channel")
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("queues", &self.queues.keys()).finish_non_exhaustive()
    }
}
