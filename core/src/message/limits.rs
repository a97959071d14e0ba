//! Refuses, at the call, whatever would panic the client or make the broker close a connection.

use std::fmt::{self, Display};
use std::time::Duration;

use super::{HeaderValue, Headers, Message};

const HEADERS: &str = "headers";
const MAX_NAME_BYTES: usize = 255;
const MAX_HEADER_DEPTH: usize = 16;
/// RabbitMQ's own limit on any TTL.
pub(crate) const MAX_TTL: Duration = Duration::from_secs(3650 * 86_400);
/// The fixed-size properties, and surehop's own header names.
const FRAME_OVERHEAD: usize = 128;

/// A message that cannot be sent as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct InvalidMessage {
    /// The part at fault, such as `routing key`.
    pub field: &'static str,
    /// What was found, and the limit.
    pub problem: String,
}

// By hand, so that a program that only enqueues need not build `thiserror`.
impl Display for InvalidMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {}: {}", self.field, self.problem)
    }
}

impl std::error::Error for InvalidMessage {}

impl InvalidMessage {
    #[doc(hidden)]
    pub fn new(field: &'static str, problem: impl Display) -> Self {
        Self { field, problem: problem.to_string() }
    }

    #[doc(hidden)]
    pub fn oversize_headers(bytes: usize, limit: usize) -> Self {
        Self::too_large(HEADERS, bytes, limit)
    }

    /// Whether leaving headers out could mend it.
    #[doc(hidden)]
    pub fn has_oversize_headers(&self) -> bool {
        self.field == HEADERS
    }

    #[doc(hidden)]
    pub fn too_large(field: &'static str, bytes: usize, limit: usize) -> Self {
        Self::new(field, format!("{bytes} bytes is over the limit of {limit} bytes"))
    }
}

/// The sizes that a sender accepts.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest body.
    pub body: usize,
    /// The most that headers and properties take together on the wire.
    pub headers: usize,
}

impl Limits {
    /// 16 MiB is RabbitMQ 4's default. Headers share one 128 KiB frame with what retries and the
    /// broker's `x-death` add later.
    pub const DEFAULT: Self = Self { body: 16 << 20, headers: 96 << 10 };
    /// For a message that came from the broker and returns to it with a failure noted. The rest of
    /// the frame is for the broker's counts.
    pub const FORWARDING: Self = Self { body: usize::MAX, headers: (128 << 10) - 64 };
    /// The most of that which leaves room for an `x-death` entry from each level of the ladder.
    pub const DELAYED_HEADERS: usize = 106 << 10;

    /// What one header takes on the wire, unless it cannot be sent at all.
    pub fn header_bytes(name: &str, value: &HeaderValue) -> Result<usize, InvalidMessage> {
        entry_size(name, value, 0)
    }

    /// Checks all but the delay, and returns an upper bound on the header frame's size.
    pub fn check(&self, message: &Message) -> Result<usize, InvalidMessage> {
        if message.exchange.is_empty() && message.routing_key.is_empty() {
            let problem = "the message has none; give an exchange or a queue";
            return Err(InvalidMessage::new("destination", problem));
        }
        if message.body.len() > self.body {
            return Err(InvalidMessage::too_large("body", message.body.len(), self.body));
        }
        if message.properties.expiration.is_some_and(|ttl| ttl > MAX_TTL) {
            return Err(InvalidMessage::new("expiration", "over the limit of 3650 days"));
        }
        if message.ordering_key.is_some() && message.properties.priority.is_some() {
            let problem = "it would let the message overtake others of its ordering key; leave one \
                           of the two out, or give urgent keys a queue of their own";
            return Err(InvalidMessage::new("priority", problem));
        }
        check_name("exchange", &message.exchange)?;
        check_name("routing key", &message.routing_key)?;
        check_name("timer key", message.timer_key.as_deref().unwrap_or_default())?;

        let mut size = FRAME_OVERHEAD + table_size(&message.headers, 0)?;
        let ordering_key = message.ordering_key.as_deref().unwrap_or_default();
        let names = [("message id", message.id.as_str()), ("ordering key", ordering_key)];
        for (field, value) in names.into_iter().chain(message.properties.short_strings()) {
            check_name(field, value)?;
            size += 1 + value.len();
        }
        if size > self.headers {
            return Err(InvalidMessage::oversize_headers(size, self.headers));
        }
        Ok(size)
    }
}

/// Checks text that travels as an AMQP short string.
pub fn check_name(field: &'static str, name: &str) -> Result<(), InvalidMessage> {
    if name.len() > MAX_NAME_BYTES {
        return Err(InvalidMessage::too_large(field, name.len(), MAX_NAME_BYTES));
    }
    if name.contains('\0') {
        return Err(InvalidMessage::new(field, "it holds a NUL character"));
    }
    Ok(())
}

pub(crate) fn table_size(headers: &Headers, depth: usize) -> Result<usize, InvalidMessage> {
    headers.iter().try_fold(4, |size, (name, value)| Ok(size + entry_size(name, value, depth)?))
}

fn entry_size(name: &str, value: &HeaderValue, depth: usize) -> Result<usize, InvalidMessage> {
    check_name("header name", name)?;
    Ok(1 + name.len() + value_size(name, value, depth)?)
}

fn value_size(name: &str, value: &HeaderValue, depth: usize) -> Result<usize, InvalidMessage> {
    let invalid = |problem: &str| Err(InvalidMessage::new("header", format!("{name:?} {problem}")));
    if depth > MAX_HEADER_DEPTH {
        return invalid(&format!("is nested past the limit of {MAX_HEADER_DEPTH} levels"));
    }
    Ok(1 + match value {
        HeaderValue::F32(n) if !n.is_finite() => return invalid("is not a finite number"),
        HeaderValue::F64(n) if !n.is_finite() => return invalid("is not a finite number"),
        HeaderValue::Text(text) => 4 + text.len(),
        HeaderValue::RawText(bytes) | HeaderValue::Bytes(bytes) => 4 + bytes.len(),
        HeaderValue::Table(table) => table_size(table, depth + 1)?,
        HeaderValue::Array(items) => items
            .iter()
            .try_fold(4, |size, item| value_size(name, item, depth + 1).map(|more| size + more))?,
        _ => 8,
    })
}
