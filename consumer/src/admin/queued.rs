use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use surehop_core::Message;
use surehop_core::internal::{
    Destination, header, reason_group, simulation, stable_hash, with_ordering_key,
};

use super::body::Readable;
use crate::received::{DELIVERY_COUNTS, Received, count};
use crate::{Cause, DeadLetter, Death, identity};

const UNBOUND_DELAY: &str = "it was delayed, and fell due with no route";
/// RabbitMQ adds it to each message if it is set to.
const BROKERS_TIMESTAMP: &str = "timestamp_in_ms";
/// Spring notes in these how a message that it parks was published.
const SPRINGS_ORIGIN: [&str; 2] = ["x-original-exchange", "x-original-routingKey"];
const SPRINGS_REASON: &str = "x-exception-message";
/// The year 2000 begins. An earlier time is a counter, or in another unit.
const EARLIEST: DateTime<Utc> = DateTime::from_timestamp(946_684_800, 0).expect("it is a date");
const CLOCKS_DIFFER_BY: TimeDelta = TimeDelta::minutes(5);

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
        // Spring parks a copy, which still tells of a queue that delayed the message long before.
        let has_waited = received.deaths.first().is_some_and(|death| death.cause == Cause::Expired);
        if has_waited && verbatim.headers.get(SPRINGS_ORIGIN[0]).is_some() {
            received.dead_letter = None;
        }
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
        let recorded = self.dead_letter().map(|letter| &*letter.reason);
        recorded
            .or_else(|| self.verbatim.headers.text(SPRINGS_REASON))
            .or_else(|| self.delayed_to().map(|_| UNBOUND_DELAY))
            .unwrap_or("no reason is recorded")
    }

    /// What it shares with messages whose reasons differ only in numbers and ids.
    pub fn group(&self) -> String {
        reason_group(self.reason())
    }

    /// When it was dead-lettered, or else when it was sent or fell due. `None` if it does not say, or
    /// gives a time that cannot be true.
    pub fn since(&self) -> Option<DateTime<Utc>> {
        let plausible = EARLIEST..simulation::now() + CLOCKS_DIFFER_BY;
        if let Some(letter) = self.dead_letter().filter(|letter| letter.at.is_some()) {
            return letter.at.filter(|at| plausible.contains(at));
        }
        let Message { headers, properties, .. } = self.message();
        let by_sender =
            properties.timestamp.and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1000));
        let said = [by_sender, self.received.sent_at, headers.integer(BROKERS_TIMESTAMP)];
        let mut times = said.into_iter().flatten().filter_map(DateTime::from_timestamp_millis);
        times.find(|time| plausible.contains(time))
    }

    /// A name, starting with `@`, that tells it from others with the same id or with none.
    /// [`Filter::id`](crate::Filter::id) takes it.
    pub fn fingerprint(&self) -> String {
        format!("@{:016x}", self.hash())
    }

    /// The number in its fingerprint.
    #[doc(hidden)]
    pub fn hash(&self) -> i64 {
        let Message { id, exchange, routing_key, body, headers, properties, .. } = &*self.verbatim;
        let rest = serde_json::to_vec(&(id, exchange, routing_key, headers, properties));
        stable_hash(&[body, &rest.unwrap_or_default()])
    }

    /// A copy for `queue`, which a handler there sees as it would have seen this one.
    pub fn copy_to(&self, queue: &str) -> Message {
        let mut copy = self.received.publishable();
        // These are kept as they were sent, whatever their type.
        for name in [
            header::RETRY_COUNT,
            header::RETRY_QUEUE,
            header::ORDERING_KEY,
            header::DELAY_DESTINATION,
        ] {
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
    pub(super) fn replay(&self, origin: Destination) -> Message {
        let mut copy = self.received.publishable();
        copy.properties.expiration = None;
        match origin {
            Destination::Queue(queue) => {
                self.note_origin(&mut copy);
                copy.to_queue(queue)
            }
            Destination::Exchange(exchange) => {
                copy.exchange = exchange;
                copy
            }
        }
    }

    /// A replay with another body, and so with an id of its own.
    pub(super) fn edited(&self, origin: Destination, body: Bytes) -> Message {
        let mut copy = self.replay(origin);
        let original = self.message();
        copy.id = match &*original.id {
            // Nothing says that another one like it is its duplicate.
            "" => uuid::Uuid::now_v7().to_string(),
            id => {
                let digest = identity::digest(original);
                format!("edit-{:016x}", stable_hash(&[id.as_bytes(), digest.as_bytes()]))
            }
        };
        copy.body = body;
        // The new body is plain UTF-8, whatever the old one was.
        let properties = &mut copy.properties;
        if !Readable::new(&self.message().body, properties).steps.is_empty() {
            properties.content_encoding = None;
            let essence =
                properties.content_type.as_deref().and_then(|text| text.split(';').next());
            properties.content_type = essence.map(str::to_owned);
        }
        copy.header(header::EDITED_FROM, &original.id)
    }

    fn note_origin(&self, copy: &mut Message) {
        let [by_spring, key_by_spring] =
            SPRINGS_ORIGIN.map(|name| self.verbatim.headers.text(name));
        let is_ours = self.verbatim.headers.get(header::ORIGIN_EXCHANGE).is_some();
        let (exchange, key) = match (by_spring.zip(key_by_spring), self.dead_letter()) {
            (Some(origin), _) if !is_ours => origin,
            (_, Some(letter)) => (&*letter.exchange, &*letter.routing_key),
            // Sent straight to a queue, it has no address to keep.
            _ if copy.exchange.is_empty() => return,
            _ => (&*self.message().exchange, &*self.message().routing_key),
        };
        copy.headers.insert(header::ORIGIN_EXCHANGE, exchange);
        copy.headers.insert(header::ORIGIN_ROUTING_KEY, key);
    }

    pub(super) fn delayed_to(&self) -> Option<Destination> {
        Destination::parse(self.verbatim.headers.text(header::DELAY_DESTINATION)?)
    }
}
