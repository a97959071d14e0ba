//! Takes the traces of delays, retries and dead-lettering off a message, and puts them on again.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_core::internal::{Destination, header, simulation};
use surehop_core::{Due, HeaderValue, Headers, Ladder, Message};

use crate::{Attempt, DeadLetter, Death, identity};

/// Quorum queues count in the first. RabbitMQ 4.3 adds the second.
pub(crate) const DELIVERY_COUNTS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

#[derive(Debug)]
pub(crate) struct Received {
    /// As it was first published.
    pub message: Message,
    pub redelivered: bool,
    /// The retries that this queue has given it.
    pub retries: u32,
    /// When this queue's handler first postponed it.
    pub postponed_at: Option<DateTime<Utc>>,
    /// Whether its tenant's rate limit has a slot booked for it.
    pub is_booked: bool,
    /// How often it came back to the broker unsettled.
    pub returns: u32,
    /// When its expiration ends, in milliseconds since the Unix epoch, if its sender has said so.
    pub expires_at: Option<i64>,
    /// When it was sent or due, in the same way.
    pub sent_at: Option<i64>,
    /// How long before the end of its delay it came.
    pub early_by: Duration,
    pub dead_letter: Option<Box<DeadLetter>>,
    pub deaths: Vec<Death>,
    /// Those of the retries so far. A dead letter has its own.
    pub attempts: Vec<Attempt>,
    /// Set by an inbox that has a record of it.
    pub is_duplicate: AtomicBool,
}

impl Received {
    pub fn new(mut message: Message, queue: &str, redelivered: bool) -> Self {
        message.keep_id();
        let headers = &message.headers;
        let ladder = headers.text(header::DELAY_LADDER).map(Ladder::with_prefix);
        let mut deaths = Death::history(headers);
        deaths.retain(|death| !ladder.as_ref().is_some_and(|ladder| ladder.owns(&death.queue)));

        let origin =
            headers.text(header::ORIGIN_EXCHANGE).zip(headers.text(header::ORIGIN_ROUTING_KEY));
        let came_through_plugin = ladder.is_some() && headers.get(header::PLUGIN_DELAY).is_some();
        if let Some((exchange, routing_key)) = origin {
            (message.exchange, message.routing_key) = (exchange.to_owned(), routing_key.to_owned());
        } else if came_through_plugin {
            message.exchange =
                match headers.text(header::DELAY_DESTINATION).and_then(Destination::parse) {
                    Some(Destination::Exchange(exchange)) => exchange,
                    _ => String::new(),
                };
        }

        let retries = count(headers, header::RETRY_COUNT);
        // Retries in another queue, or before it was parked, are not this queue's.
        let own_retries = match headers.text(header::RETRY_QUEUE) {
            Some(counted_in) => counted_in == queue,
            None => headers.get(header::DEAD_CAUSE).is_none(),
        };
        let own =
            |name| headers.get(name).filter(|_| headers.text(header::RETRY_QUEUE) == Some(queue));
        let postponed_at = own(header::POSTPONED_AT).and_then(HeaderValue::as_i64);
        let postponed_at = postponed_at.and_then(DateTime::from_timestamp_millis);
        let is_booked = own(header::BOOKED).is_some();
        let returns = count(headers, DELIVERY_COUNTS[0]);
        let expires_at = headers.integer(header::EXPIRES_AT);
        let sent_at = headers.integer(header::SENT_AT);
        let dead_letter =
            DeadLetter::read(&message, deaths.first(), origin.is_some(), retries).map(Box::new);
        let early_by = if dead_letter.is_none() { early_by(headers) } else { Duration::ZERO };
        let attempts = if dead_letter.is_none() { Attempt::read_all(headers) } else { Vec::new() };
        message.headers.retain(|name| {
            !(is_trace(name) || came_through_plugin && name == header::PLUGIN_DELAY)
        });
        Self {
            message,
            redelivered,
            retries: if own_retries { retries } else { 0 },
            postponed_at,
            is_booked,
            returns,
            expires_at,
            sent_at,
            early_by,
            dead_letter,
            deaths,
            attempts,
            is_duplicate: AtomicBool::new(false),
        }
    }

    pub fn identity(&self) -> i64 {
        identity::number(&self.message)
    }

    /// One return may be any restart. After two, the message may be what causes them.
    pub fn is_suspect(&self) -> bool {
        self.redelivered && self.returns >= 2
    }

    /// A copy to publish again, with its origin in headers and no address yet.
    pub fn copy(&self, retries: u32) -> Message {
        let mut copy = self.with_origin().header(header::RETRY_COUNT, i64::from(retries));
        // These would cut a backoff short, or lose the dead letter.
        copy.properties.expiration = None;
        copy.properties.transient = false;
        copy
    }

    /// The message to publish again as it is, with its origin in headers.
    pub fn with_origin(&self) -> Message {
        let copy = self.publishable().header(header::ORIGIN_EXCHANGE, &self.message.exchange);
        copy.header(header::ORIGIN_ROUTING_KEY, &self.message.routing_key)
    }

    /// The message without what would make a second publish fail or go astray.
    pub fn publishable(&self) -> Message {
        let mut copy = self.message.clone();
        // As a plain header, another client's key may be longer than those that surehop takes.
        if let Some(key) = copy.ordering_key.take() {
            copy.headers.insert(header::ORDERING_KEY, key);
        }
        // The broker takes no user id but our own login.
        if let Some(user) = copy.properties.user_id.take() {
            copy.headers.insert(header::ORIGIN_USER_ID, user);
        }
        if let Some(sent_at) = self.sent_at {
            copy.headers.insert(header::SENT_AT, sent_at);
        }
        copy.headers.remove("CC");
        copy
    }
}

fn is_trace(name: &str) -> bool {
    const PREFIXES: [&str; 4] =
        [header::DELAY_PREFIX, "surehop-dead-", "x-first-death-", "x-last-death-"];
    const NAMES: [&str; 10] = [
        "x-death",
        header::RETRY_COUNT,
        header::RETRY_QUEUE,
        header::POSTPONED_AT,
        header::BOOKED,
        header::EXPIRES_AT,
        header::SENT_AT,
        header::PUBLISH_NUMBER,
        header::ORIGIN_EXCHANGE,
        header::ORIGIN_ROUTING_KEY,
    ];
    NAMES.contains(&name)
        || DELIVERY_COUNTS.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn count(headers: &Headers, name: &str) -> u32 {
    let number = headers.get(name).and_then(HeaderValue::whole_number);
    u32::try_from(number.unwrap_or(0).max(0)).unwrap_or(u32::MAX)
}

/// It is never more than the whole delay, however far ahead the sender's clock is.
fn early_by(headers: &Headers) -> Duration {
    let Some(due) = headers.integer(header::DELAY_DUE) else { return Duration::ZERO };
    let left = due.saturating_sub(simulation::now().timestamp_millis());
    let millis = left.min(headers.integer(header::DELAY_LENGTH).unwrap_or(0));
    Duration::from_millis(millis.max(0).unsigned_abs()).min(Due::MAX_DELAY)
}
