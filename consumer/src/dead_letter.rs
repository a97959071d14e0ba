use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};
use surehop_core::internal::header;
use surehop_core::{HeaderValue, Headers, Message};

use crate::Attempt;

/// Why a message is in a dead-letter queue.
///
/// ```
/// # use surehop_consumer::{Cause, DeadLetter};
/// fn report(letter: &DeadLetter) {
///     println!("{} in {}: {}", letter.cause, letter.queue, letter.reason);
///     if letter.cause == Cause::RetriesExhausted {
///         for attempt in &letter.attempts {
///             println!("{} at {}: {}", attempt.number, attempt.at, attempt.error);
///         }
///     }
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The class of failure.
    pub cause: Cause,
    /// The failure in words.
    pub reason: String,
    /// The queue that it failed in.
    pub queue: String,
    /// The exchange that it was published to.
    pub exchange: String,
    /// The routing key that it was published with.
    pub routing_key: String,
    /// The retries that it had.
    pub retries: u32,
    /// When it was dead-lettered, to the second.
    pub at: Option<DateTime<Utc>>,
    /// Its failed runs, oldest first: the first one, and up to 15 of the last.
    pub attempts: Vec<Attempt>,
}

/// One entry of the broker's `x-death` header.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Death {
    /// Why the broker dead-lettered the message.
    pub cause: Cause,
    /// The queue that it left.
    pub queue: String,
    /// The exchange by which it had come there.
    pub exchange: String,
    /// The routing keys that it had.
    pub routing_keys: Vec<String>,
    /// How often that happened.
    pub count: u64,
    /// When it first happened.
    pub at: Option<DateTime<Utc>>,
}

/// The class of failure behind a dead letter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The handler failed on every try.
    RetriesExhausted,
    /// The handler called it fatal.
    Fatal,
    /// The body did not decode.
    Undecodable,
    /// The broker: its TTL ran out.
    Expired,
    /// The broker: the queue was over its length.
    OverLength,
    /// The broker: it came back unsettled too often, as when it kills its consumer.
    DeliveryLimit,
    /// The broker: a consumer rejected it.
    Rejected,
    /// A cause that this release does not know.
    Other,
    /// It was postponed for longer than the consumer allows.
    PostponedTooLong,
}

/// The last four are the broker's own words.
const CAUSE_NAMES: [(Cause, &str); 8] = [
    (Cause::RetriesExhausted, "retries_exhausted"),
    (Cause::Fatal, "fatal"),
    (Cause::Undecodable, "undecodable"),
    (Cause::PostponedTooLong, "postponed_too_long"),
    (Cause::Expired, "expired"),
    (Cause::OverLength, "maxlen"),
    (Cause::DeliveryLimit, "delivery_limit"),
    (Cause::Rejected, "rejected"),
];

impl Cause {
    fn named(name: &str) -> Self {
        CAUSE_NAMES
            .iter()
            .find(|(_, known)| *known == name)
            .map_or(Self::Other, |&(cause, _)| cause)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(CAUSE_NAMES.iter().find(|(cause, _)| cause == self).map_or("other", |(_, name)| name))
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl DeadLetter {
    /// `death` is the newest `x-death` entry. surehop takes that header off what it publishes, so
    /// an entry is newer than surehop's own headers, and comes first.
    pub(crate) fn read(
        message: &Message,
        death: Option<&Death>,
        origin_known: bool,
        retries: u32,
    ) -> Option<Self> {
        let Some(death) = death else { return Self::from_own_headers(message, retries) };
        let (exchange, routing_key) = if origin_known {
            (message.exchange.clone(), message.routing_key.clone())
        } else {
            (death.exchange.clone(), death.routing_keys.first().cloned().unwrap_or_default())
        };
        Some(Self {
            cause: death.cause,
            reason: format!("dead-lettered by the broker: {}", death.cause),
            queue: death.queue.clone(),
            exchange,
            routing_key,
            retries,
            at: death.at,
            attempts: Attempt::read_all(&message.headers),
        })
    }

    fn from_own_headers(message: &Message, retries: u32) -> Option<Self> {
        let headers = &message.headers;
        Some(Self {
            cause: Cause::named(headers.text(header::DEAD_CAUSE)?),
            reason: headers.text(header::DEAD_REASON).unwrap_or_default().to_owned(),
            queue: headers.text(header::DEAD_QUEUE).unwrap_or_default().to_owned(),
            exchange: message.exchange.clone(),
            routing_key: message.routing_key.clone(),
            retries,
            at: time(headers, header::DEAD_AT),
            attempts: Attempt::read_all(headers),
        })
    }

    pub(crate) fn write(&self, headers: &mut Headers) {
        headers.insert(header::DEAD_CAUSE, self.cause.to_string());
        headers.insert(header::DEAD_REASON, &self.reason);
        headers.insert(header::DEAD_QUEUE, &self.queue);
        Attempt::write_all(&self.attempts, headers);
        if let Some(at) = self.at {
            headers.insert(header::DEAD_AT, HeaderValue::Timestamp(at.timestamp().unsigned_abs()));
        }
    }
}

impl Death {
    /// Any client can send this header, so whatever does not fit is passed over.
    pub(crate) fn history(headers: &Headers) -> Vec<Self> {
        list(headers, "x-death").iter().filter_map(Self::read).collect()
    }

    fn read(entry: &HeaderValue) -> Option<Self> {
        let HeaderValue::Table(entry) = entry else { return None };
        Some(Self {
            cause: Cause::named(entry.text("reason")?),
            queue: entry.text("queue")?.to_owned(),
            exchange: entry.text("exchange").unwrap_or_default().to_owned(),
            routing_keys: list(entry, "routing-keys")
                .iter()
                .filter_map(|key| Some(key.as_str()?.to_owned()))
                .collect(),
            count: entry.integer("count").and_then(|count| count.try_into().ok()).unwrap_or(1),
            at: time(entry, "time"),
        })
    }
}

fn list<'a>(headers: &'a Headers, name: &str) -> &'a [HeaderValue] {
    match headers.get(name) {
        Some(HeaderValue::Array(items)) => items,
        _ => &[],
    }
}

fn time(headers: &Headers, name: &str) -> Option<DateTime<Utc>> {
    let &HeaderValue::Timestamp(seconds) = headers.get(name)? else { return None };
    DateTime::from_timestamp(seconds.try_into().ok()?, 0)
}
