//! A message as applications see it. `limits` checks one before it is sent.

mod generated_id;
mod headers;
mod headers_json;
mod limits;
mod ordering_key;
mod properties;
mod timer_key;

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::Serialize;

use generated_id::GeneratedId;
pub use headers::{HeaderValue, Headers};
pub use limits::{InvalidMessage, Limits, check_name};
#[cfg(feature = "amqp")]
pub(crate) use limits::{MAX_TTL, table_size};
pub use ordering_key::with_ordering_key;
pub use properties::Properties;
pub use timer_key::{is_scoped, scoped_key};

/// A body, where it goes and when.
///
/// ```
/// # use {surehop_core::Message, std::time::Duration};
/// let message = Message::json(&[1, 2, 3])?
///     .to("orders", "order.timeout")
///     .header("tenant", "acme")
///     .delay(Duration::from_secs(1800));
/// assert_eq!(message.body, "[1,2,3]");
/// # Ok::<(), surehop_core::InvalidMessage>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// The AMQP message id: a new UUIDv7 unless set. Empty if another client sent none.
    ///
    /// A clone is the same message. If a setter then gives either another address, time, key, type or
    /// header, that one is a new message, and a generated id is generated anew.
    pub id: String,
    /// The exchange. The empty name is the default exchange, which routes by queue name.
    pub exchange: String,
    /// The routing key.
    pub routing_key: String,
    /// The body, sent as it is.
    pub body: Bytes,
    /// The application's headers.
    pub headers: Headers,
    /// The other AMQP properties.
    pub properties: Properties,
    /// The outbox and an ordered consumer keep messages with the same key in order.
    pub ordering_key: Option<String>,
    /// Whether reaching no queue is an error. Default: true.
    pub mandatory: bool,
    /// When to deliver it. Default: at once.
    pub due: Option<Due>,
    /// The name by which an outbox timer can be cancelled or moved.
    pub timer_key: Option<String>,
    generated_id: GeneratedId,
}

/// When a delayed message is delivered.
///
/// ```
/// # use {std::time::Duration, surehop_core::{Due, Message}};
/// let message = Message::bytes("").delay(Duration::from_secs(60));
/// assert_eq!(message.due.map(Due::remaining), Some(Duration::from_secs(60)));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// This long after the call that sends it.
    After(Duration),
    /// At this instant, or at once if it has passed.
    At(DateTime<Utc>),
}

impl Due {
    /// The longest delay that a direct publish takes: 490 days.
    pub const MAX_DELAY: Duration = Duration::from_secs(490 * 86_400);

    /// The time left, on this machine's clock.
    pub fn remaining(self) -> Duration {
        match self {
            Self::After(delay) => delay,
            Self::At(instant) => (instant - crate::simulation::now()).to_std().unwrap_or_default(),
        }
    }
}

impl From<Duration> for Due {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl<Zone: chrono::TimeZone> From<DateTime<Zone>> for Due {
    fn from(instant: DateTime<Zone>) -> Self {
        Self::At(instant.to_utc())
    }
}

impl Message {
    /// A persistent, mandatory message with this body.
    pub fn bytes(body: impl Into<Bytes>) -> Self {
        Self::with_id(String::new(), body.into()).with_new_id()
    }

    /// A persistent, mandatory message whose body is `value` as JSON.
    pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Self, InvalidMessage> {
        let body = serde_json::to_vec(value).map_err(|e| InvalidMessage::new("body", e))?;
        Ok(Self::bytes(body).content_type("application/json"))
    }

    #[doc(hidden)]
    pub fn with_id(id: String, body: Bytes) -> Self {
        Self {
            id,
            exchange: String::new(),
            routing_key: String::new(),
            body,
            headers: Headers::default(),
            properties: Properties::default(),
            ordering_key: None,
            mandatory: true,
            due: None,
            timer_key: None,
            generated_id: GeneratedId::default(),
        }
    }

    /// Sends it to an exchange.
    #[must_use]
    pub fn to(mut self, exchange: impl Into<String>, routing_key: impl Into<String>) -> Self {
        self.exchange = exchange.into();
        self.routing_key = routing_key.into();
        self.set_apart()
    }

    /// Sends it straight to one queue.
    #[must_use]
    pub fn to_queue(self, queue: impl Into<String>) -> Self {
        self.to("", queue)
    }

    /// Replaces the generated id. Consumers skip a duplicate by it, and park another message that has it too.
    #[must_use]
    pub fn id(mut self, id: impl ToString) -> Self {
        self.id = id.to_string();
        self.keep_id();
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.headers.insert(name, value);
        self.set_apart()
    }

    /// Keeps it in order with the other messages of this key.
    #[must_use]
    pub fn ordering_key(mut self, key: impl ToString) -> Self {
        self.ordering_key = Some(key.to_string());
        self.set_apart()
    }

    /// Pass `false` for an event that may have no subscriber. A delay that waits in the broker
    /// ignores it, and is [parked](crate::Exchange::park_delayed) if it has no route.
    #[must_use]
    pub fn mandatory(mut self, mandatory: bool) -> Self {
        self.mandatory = mandatory;
        self
    }

    /// Delivers it no sooner than this long from now.
    #[must_use]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Some(delay.into());
        self.set_apart()
    }

    /// Delivers it no sooner than this instant.
    #[must_use]
    pub fn deliver_at(mut self, instant: DateTime<impl chrono::TimeZone>) -> Self {
        self.due = Some(instant.into());
        self.set_apart()
    }

    /// Names an outbox timer, so that it can be cancelled or moved without its id.
    #[must_use]
    pub fn timer_key(mut self, key: impl ToString) -> Self {
        self.timer_key = Some(key.to_string());
        self.set_apart()
    }

    /// Names an outbox timer within a feature of its own, so that order 7 is not invoice 7. The
    /// timer key is `SCOPE::KEY`.
    #[must_use]
    pub fn scoped_timer_key(self, scope: &str, key: impl std::fmt::Display) -> Self {
        self.timer_key(scoped_key(scope, key))
    }

    /// Has the broker expire it after this long in its queue.
    #[must_use]
    pub fn expires_after(mut self, ttl: Duration) -> Self {
        self.properties.expiration = Some(ttl);
        self
    }

    /// Sets the MIME type of the body.
    #[must_use]
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.properties.content_type = Some(content_type.into());
        self
    }

    /// Sets the AMQP `type` property, by which a consumer can choose a handler.
    #[must_use]
    pub fn message_type(mut self, message_type: impl Into<String>) -> Self {
        self.properties.message_type = Some(message_type.into());
        self.set_apart()
    }

    /// Sets the correlation id.
    #[must_use]
    pub fn correlation_id(mut self, id: impl ToString) -> Self {
        self.properties.correlation_id = Some(id.to_string());
        self.set_apart()
    }

    /// Sets the priority, which counts in a queue that has priorities. A message with an
    /// [ordering key](Self::ordering_key) can have none.
    #[must_use]
    pub fn priority(mut self, priority: u8) -> Self {
        self.properties.priority = Some(priority);
        self
    }
}
