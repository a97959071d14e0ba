//! A queue's settings, and the order in which its messages leave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use surehop_core::internal::header;
use surehop_core::{Headers, Message, Overflow};

use super::refusal::{Refusal, Result};
use super::server::{ChannelId, ConnectionId};

const DEFAULT_DELIVERY_LIMIT: u64 = 20;
const QUORUM_DEFAULT_PRIORITY: u8 = 4;
const QUORUM_MAX_PRIORITY: u8 = 31;
/// A quorum queue serves what has come back before any priority, in the order of its return.
const RETURNED: Reverse<u16> = Reverse(256);

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub is_quorum: bool,
    pub overflow: Overflow,
    pub ttl: Option<Duration>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_priority: u8,
    pub delivery_limit: Option<u64>,
    pub has_single_active_consumer: bool,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    /// Whether it keeps a dead letter until a queue has taken it.
    pub dead_letters_at_least_once: bool,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub settings: Settings,
    /// As they were declared.
    pub arguments: Headers,
    /// The connection of an exclusive queue.
    pub owner: Option<ConnectionId>,
    pub auto_delete: bool,
    /// The next one to get a message is first. With a single active one, the others follow by priority.
    pub consumers: VecDeque<Consumer>,
    /// Dead letters that no queue has taken, and when to try again.
    pub stranded: Vec<Message>,
    pub retry_stranded_at: Option<Duration>,
    /// Until then it gathers messages, to reorder them.
    pub gathers_until: Option<Duration>,
    /// What waits, in the order in which it leaves.
    waiting: BTreeMap<Place, Stored>,
    bytes: u64,
    arrivals: u64,
}

/// The highest priority goes first, and then the earliest.
type Place = (Reverse<u16>, u64);

#[derive(Debug, Clone)]
pub(super) struct Stored {
    pub message: Message,
    pub redelivered: bool,
    /// How often it has come back in a way that counts towards the delivery limit.
    pub delivery_count: u64,
    /// How often it has come back in any way.
    pub acquired_count: u64,
    /// Whether the switch that delivers each message twice has had its effect.
    pub was_doubled: bool,
    place: Place,
    expires_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub channel: ChannelId,
    pub tag: String,
    /// Zero means no limit.
    pub prefetch: u16,
    pub unacked: usize,
    pub priority: i64,
    /// How long it may keep a delivery.
    pub timeout: Duration,
}

impl Settings {
    pub fn new(arguments: &Headers) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in arguments.iter() {
            let number = value.as_i64().and_then(|number| u64::try_from(number).ok());
            match (name, value.as_str(), number) {
                ("x-queue-type", Some(kind @ ("quorum" | "classic")), _) => {
                    settings.is_quorum = kind == "quorum";
                }
                ("x-overflow", Some("reject-publish"), _) => {}
                ("x-overflow", Some("drop-head"), _) => settings.overflow = Overflow::DropHead,
                ("x-overflow", Some("reject-publish-dlx"), _) => {
                    settings.overflow = Overflow::RejectPublishDlx;
                }
                ("x-message-ttl", _, Some(ttl)) => settings.ttl = Some(Duration::from_millis(ttl)),
                ("x-max-length", _, Some(_)) => settings.max_length = number,
                ("x-max-length-bytes", _, Some(_)) => settings.max_bytes = number,
                ("x-max-priority", _, Some(most @ ..256)) => settings.max_priority = most as u8,
                ("x-delivery-limit", _, Some(_)) => settings.delivery_limit = number,
                ("x-single-active-consumer", ..) => {
                    settings.has_single_active_consumer = *value == true.into();
                }
                ("x-dead-letter-exchange", Some(exchange), _) => {
                    settings.dead_letter_exchange = Some(exchange.to_owned());
                }
                ("x-dead-letter-routing-key", Some(key), _) => {
                    settings.dead_letter_key = Some(key.to_owned());
                }
                ("x-dead-letter-strategy", Some("at-least-once"), _) => {
                    settings.dead_letters_at_least_once = true;
                }
                // It turns a feature off.
                ("x-delayed-retry-min", _, Some(0)) => {}
                // This broker has no other node to lose.
                ("x-consumer-disconnected-timeout", _, Some(_)) => {}
                _ => return Err(Refusal::NotModelled(format!("the queue argument {name}"))),
            }
        }
        if arguments.get("x-overflow").is_none() {
            settings.overflow = Overflow::DropHead;
        }
        if settings.is_quorum {
            settings.delivery_limit.get_or_insert(DEFAULT_DELIVERY_LIMIT);
        }
        Ok(settings)
    }

    fn priority_of(&self, message: &Message) -> u8 {
        match message.properties.priority {
            None if self.is_quorum => QUORUM_DEFAULT_PRIORITY,
            Some(priority) if self.is_quorum => priority.min(QUORUM_MAX_PRIORITY),
            priority => priority.unwrap_or(0).min(self.max_priority),
        }
    }
}

impl Queue {
    pub fn new(arguments: Headers, owner: Option<ConnectionId>, auto_delete: bool) -> Result<Self> {
        Ok(Self {
            settings: Settings::new(&arguments)?,
            arguments,
            owner,
            auto_delete,
            consumers: VecDeque::new(),
            stranded: Vec::new(),
            retry_stranded_at: None,
            gathers_until: None,
            waiting: BTreeMap::new(),
            bytes: 0,
            arrivals: 0,
        })
    }

    pub fn depth(&self) -> u32 {
        u32::try_from(self.waiting.len()).unwrap_or(u32::MAX)
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.waiting.values().map(|stored| &stored.message).chain(&self.stranded)
    }

    pub fn refuses(&self, message: &Message) -> bool {
        self.settings.overflow != Overflow::DropHead && self.overflows(1, message.body.len() as u64)
    }

    /// Whether it would be over a limit with so many more messages and bytes.
    pub fn overflows(&self, messages: u64, bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|most| u64::from(self.depth()) + messages > most)
            || self.settings.max_bytes.is_some_and(|most| self.bytes + bytes > most)
    }

    pub fn push(&mut self, message: Message, now: Duration, longest_ttl: Duration) {
        self.arrivals += 1;
        let own_ttl = self.settings.ttl.map(|ttl| ttl.min(longest_ttl));
        let ttl = own_ttl.into_iter().chain(message.properties.expiration).min();
        self.store(Stored {
            place: (Reverse(self.settings.priority_of(&message).into()), self.arrivals),
            expires_at: ttl.map(|ttl| now + ttl),
            message,
            redelivered: false,
            delivery_count: 0,
            acquired_count: 0,
            was_doubled: false,
        });
    }

    /// Only in a classic queue does it get the place that it had.
    pub fn put_back(&mut self, mut stored: Stored) {
        if self.settings.is_quorum {
            self.arrivals += 1;
            stored.place = (RETURNED, self.arrivals);
        }
        self.store(stored);
    }

    fn store(&mut self, stored: Stored) {
        self.bytes += stored.message.body.len() as u64;
        self.waiting.insert(stored.place, stored);
    }

    pub fn pop(&mut self) -> Option<Stored> {
        self.take(*self.waiting.keys().next()?)
    }

    pub fn pop_expired(&mut self, now: Duration) -> Option<Stored> {
        let (_, place) = self.first_expiry().filter(|&(at, _)| at <= now)?;
        self.take(place)
    }

    fn take(&mut self, place: Place) -> Option<Stored> {
        let stored = self.waiting.remove(&place)?;
        self.bytes -= stored.message.body.len() as u64;
        Some(stored)
    }

    /// A message expires only at the head of its priority.
    fn first_expiry(&self) -> Option<(Duration, Place)> {
        let heads = std::iter::successors(self.waiting.iter().next(), |&(&(priority, _), _)| {
            self.waiting.range((priority, u64::MAX)..).next()
        });
        heads.filter_map(|(&place, stored)| Some((stored.expires_at?, place))).min()
    }

    /// When something next happens in it by itself.
    pub fn next_deadline(&self) -> Option<Duration> {
        let expiry = self.first_expiry().map(|(at, _)| at);
        [expiry, self.retry_stranded_at, self.gathers_until].into_iter().flatten().min()
    }

    /// Turns the order of the ordering keys round, and keeps the order within each. What has come
    /// back stays as it is.
    pub fn reverse_keys(&mut self) {
        let mut first_of_key = HashMap::new();
        let mut ranked = Vec::new();
        for stored in self.waiting.split_off(&(RETURNED, u64::MAX)).into_values() {
            // A key's messages all have the rank of its first.
            let position = ranked.len();
            let rank = match stored.message.headers.text(header::ORDERING_KEY) {
                Some(key) => *first_of_key.entry(key.to_owned()).or_insert(position),
                None => position,
            };
            ranked.push((rank, stored));
        }
        ranked.sort_by_key(|&(rank, _)| Reverse(rank));
        for (_, mut stored) in ranked {
            self.arrivals += 1;
            stored.place.1 = self.arrivals;
            self.waiting.insert(stored.place, stored);
        }
    }

    pub fn add_consumer(&mut self, consumer: Consumer) {
        let mut standbys = self.consumers.iter().enumerate().skip(1);
        let outranked = standbys.find(|(_, standby)| standby.priority < consumer.priority);
        let place = outranked.map_or(self.consumers.len(), |(place, _)| place);
        self.consumers.insert(place, consumer);
    }

    /// The place in `consumers` of the one that gets the next message. An active consumer that a
    /// standby outranks gets no more, and stands by itself once it has nothing unacked.
    pub fn consumer_with_room(&mut self) -> Option<usize> {
        if self.consumers.get(1).is_some_and(|next| next.priority > self.consumers[0].priority) {
            let outranked = self.consumers.pop_front_if(|active| active.unacked == 0)?;
            self.add_consumer(outranked);
        }
        let active = if self.settings.has_single_active_consumer { 1 } else { usize::MAX };
        let has_room = |one: &Consumer| one.prefetch == 0 || one.unacked < one.prefetch.into();
        self.consumers.iter().take(active).position(has_room)
    }
}
