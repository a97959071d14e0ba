use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use surehop_core::internal::{Destination, header, reason_group, stable_hash, with_ordering_key};
use surehop_core::{Message, Queue};

use super::body::Readable;
use crate::received::{DELIVERY_COUNTS, Received, count};
use crate::{DeadLetter, Death};

const UNBOUND_DELAY: &str = "it was delayed, and fell due with no route";

/// A message as it lies in a queue. A look shows them, and an export has one on each line.
///
/// ```no_run
/// # use surehop_consumer::*;
/// # async fn run(broker: Broker) -> Result<(), Box<dyn std::error::Error>> {
/// let mut lines = Vec::new();
/// let keep = |queued: Queued| {
///     println!("{}: {}", queued.message().id, queued.reason());
///     lines.push(queued.to_json().map_err(std::io::Error::other)?);
///     Ok(())
/// };
/// QueueAdmin::new(&broker).pass("billing.dlq").first(10).look(keep).await?;
///
/// let producer = Producer::new(&broker);
/// for line in lines {
///     producer.publish(Queued::from_json(&line)?.copy_to("billing.test")).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Queued {
    pub(super) verbatim: Arc<Message>,
    received: Arc<Received>,
    /// How often it has come back to the queue.
    pub(super) returns: u32,
}

impl Queued {
    #[doc(hidden)]
    pub fn new(mut verbatim: Message) -> Self {
        let returns = count(&verbatim.headers, DELIVERY_COUNTS[0]);
        // The broker changes these headers at each look, so they are not kept.
        verbatim.headers.retain(|name| !DELIVERY_COUNTS.contains(&name));
        let mut received = Received::new(with_ordering_key(verbatim.clone()), "", false);
        // The broker addresses its own dead letters to the dead-letter queue.
        if let Some(letter) = &received.dead_letter {
            received.message.exchange.clone_from(&letter.exchange);
            received.message.routing_key.clone_from(&letter.routing_key);
        }
        Self { verbatim: Arc::new(verbatim), received: Arc::new(received), returns }
    }

    pub(super) fn share(&self) -> Self {
        Self { verbatim: self.verbatim.clone(), received: self.received.clone(), ..*self }
    }

    /// The message as it was first published.
    pub fn message(&self) -> &Message {
        &self.received.message
    }

    /// Why it was dead-lettered, if it was.
    pub fn dead_letter(&self) -> Option<&DeadLetter> {
        self.received.dead_letter.as_deref()
    }

    /// Each time that the broker itself dead-lettered it, newest first.
    pub fn deaths(&self) -> &[Death] {
        &self.received.deaths
    }

    /// Why it is here, in words.
    pub fn reason(&self) -> &str {
        match self.dead_letter() {
            Some(letter) => &letter.reason,
            None if self.delayed_to().is_some() => UNBOUND_DELAY,
            None => "no reason is recorded",
        }
    }

    /// What it shares with messages whose reasons differ only in numbers and ids.
    pub fn group(&self) -> String {
        reason_group(self.reason())
    }

    /// When it was dead-lettered, or else its timestamp, or else the time in its UUIDv7 id.
    pub fn since(&self) -> Option<DateTime<Utc>> {
        if let Some(at) = self.dead_letter().and_then(|letter| letter.at) {
            return Some(at);
        }
        let message = self.message();
        let seconds = message.properties.timestamp.or_else(|| seconds_in_uuid(&message.id))?;
        DateTime::from_timestamp(seconds.try_into().ok()?, 0)
    }

    /// A name, starting with `@`, that tells it from others with the same id or with none.
    /// [`Filter::id`](crate::Filter::id) takes it.
    pub fn fingerprint(&self) -> String {
        format!("@{:016x}", self.hash())
    }

    /// The number in its fingerprint.
    #[doc(hidden)]
    pub fn hash(&self) -> i64 {
        let Message { id, routing_key, body, headers, .. } = &*self.verbatim;
        let headers = serde_json::to_vec(headers).unwrap_or_default();
        stable_hash(&[id.as_bytes(), routing_key.as_bytes(), body, &headers])
    }

    /// A copy for `queue`, which a handler there sees as it would have seen this one.
    pub fn copy_to(&self, queue: &str) -> Message {
        let mut copy = self.received.publishable();
        // These are kept as they were sent, whatever their type.
        for name in [header::RETRY_COUNT, header::RETRY_QUEUE, header::ORDERING_KEY] {
            if let Some(value) = self.verbatim.headers.get(name) {
                copy.headers.insert(name, value.clone());
            }
        }
        if let Some(letter) = self.dead_letter() {
            letter.write(&mut copy.headers);
        }
        self.note_origin(&mut copy);
        copy.to_queue(queue)
    }

    /// A copy with a fresh allowance of retries, for where it failed to arrive or to be handled.
    pub(super) fn replay(&self, dead_letter_queue: &str) -> Option<Message> {
        let mut copy = self.received.publishable();
        copy.properties.expiration = None;
        match self.replay_destination(dead_letter_queue)? {
            Destination::Queue(queue) => {
                self.note_origin(&mut copy);
                Some(copy.to_queue(queue))
            }
            Destination::Exchange(exchange) => {
                copy.exchange = exchange;
                Some(copy)
            }
        }
    }

    /// A replay with another body, and so with an id of its own.
    pub(super) fn edited(&self, dead_letter_queue: &str, body: Bytes) -> Option<Message> {
        let mut copy = self.replay(dead_letter_queue)?;
        let fresh = Message::bytes(body);
        let original_id = std::mem::replace(&mut copy.id, fresh.id);
        copy.body = fresh.body;
        // The new body is plain UTF-8, whatever the old one was.
        let properties = &mut copy.properties;
        if !Readable::new(&self.message().body, properties).steps.is_empty() {
            properties.content_encoding = None;
            let essence =
                properties.content_type.as_deref().and_then(|text| text.split(';').next());
            properties.content_type = essence.map(str::to_owned);
        }
        Some(copy.header(header::EDITED_FROM, original_id))
    }

    /// The queue that it failed in, or else `Q` for a message in `Q.dlq`, or else where it was
    /// delayed to.
    fn replay_destination(&self, dead_letter_queue: &str) -> Option<Destination> {
        let failed_in =
            self.dead_letter().map(|letter| &*letter.queue).filter(|name| !name.is_empty());
        match failed_in.or(dead_letter_queue.strip_suffix(".dlq")) {
            // The number of partitions may have changed since.
            Some(queue) => Some(Destination::Queue(whole_of(queue, dead_letter_queue).to_owned())),
            None => self.delayed_to(),
        }
    }

    fn note_origin(&self, copy: &mut Message) {
        let (exchange, key) = match self.dead_letter() {
            Some(letter) => (&letter.exchange, &letter.routing_key),
            // Sent straight to a queue, it has no address to keep.
            None if copy.exchange.is_empty() => return,
            None => (&self.message().exchange, &self.message().routing_key),
        };
        copy.headers.insert(header::ORIGIN_EXCHANGE, exchange);
        copy.headers.insert(header::ORIGIN_ROUTING_KEY, key);
    }

    fn delayed_to(&self) -> Option<Destination> {
        Destination::parse(self.verbatim.headers.text(header::DELAY_DESTINATION)?)
    }
}

/// The queue that `queue` is a partition of, or else itself. A partition has no dead-letter queue of
/// its own, so a queue that has one is only named like a partition.
fn whole_of<'q>(queue: &'q str, dead_letter_queue: &str) -> &'q str {
    let has_its_own = dead_letter_queue.strip_suffix(".dlq") == Some(queue);
    Queue::whole_of(queue).filter(|_| !has_its_own).unwrap_or(queue)
}

fn seconds_in_uuid(id: &str) -> Option<u64> {
    let (seconds, _nanos) = uuid::Uuid::try_parse(id).ok()?.get_timestamp()?.to_unix();
    Some(seconds)
}
