use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use surehop_core::Message;
use tokio_util::sync::CancellationToken;

use crate::received::Received;
use crate::{DeadLetter, Death, Failure, FailureKind, identity};

/// What a handler takes a body as: any serde type, read from JSON, or [`Raw`].
pub trait Payload: Sized + Send + 'static {
    /// Reads the body. An error sends the message to the dead-letter queue, intact.
    fn decode(message: &Message) -> Result<Self, Box<dyn std::error::Error + Send + Sync>>;
}

impl<T: DeserializeOwned + Send + 'static> Payload for T {
    fn decode(message: &Message) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        Ok(serde_json::from_slice(&message.body)?)
    }
}

/// A body as it came.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Raw(pub Bytes);

impl Payload for Raw {
    fn decode(message: &Message) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Self(message.body.clone()))
    }
}

/// A message for a handler. It dereferences to the decoded body.
///
/// A unit test can make one without a broker:
///
/// ```
/// # use surehop_consumer::{Delivery, Failure, FailureKind, Message};
/// async fn charge(cents: Delivery<i64>) -> Result<(), Failure> {
///     if *cents < 0 { Err(Failure::fatal("a negative amount")) } else { Ok(()) }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Failure> {
/// let failure = charge(Delivery::new(Message::json(&-5)?)?).await.unwrap_err();
/// assert_eq!(failure.kind(), FailureKind::Fatal);
///
/// let first = Delivery::<i64>::new(Message::json(&5)?)?;
/// let last = first.with_retry_count(3).with_last_attempt(true);
/// assert!(last.is_last_attempt() && !last.redelivered());
/// charge(last).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Delivery<T> {
    body: T,
    received: Arc<Received>,
    retry_count: u32,
    is_last_attempt: bool,
    time_for_handler: Duration,
    shutdown: Arc<CancellationToken>,
}

impl<T: Payload> Delivery<T> {
    /// The first delivery of `message`, for a test.
    pub fn new(message: Message) -> Result<Self, Failure> {
        Delivery::raw(Arc::new(Received::new(message, "", false)), 0, Arc::default()).decode()
    }
}

impl Delivery<Raw> {
    pub(crate) fn raw(
        received: Arc<Received>,
        retry_count: u32,
        shutdown: Arc<CancellationToken>,
    ) -> Self {
        let body = Raw(received.message.body.clone());
        Self {
            body,
            received,
            retry_count,
            is_last_attempt: false,
            time_for_handler: Duration::MAX,
            shutdown,
        }
    }

    /// The same delivery with its body decoded.
    pub fn decode<T: Payload>(self) -> Result<Delivery<T>, Failure> {
        let Self { received, retry_count, is_last_attempt, time_for_handler, shutdown, .. } = self;
        let body = T::decode(&received.message).map_err(|error| {
            let expected = std::any::type_name::<T>();
            Failure::new(
                FailureKind::Undecodable,
                format!("the body does not decode as {expected}: {error}"),
            )
        })?;
        Ok(Delivery { body, received, retry_count, is_last_attempt, time_for_handler, shutdown })
    }
}

impl<T> Delivery<T> {
    /// Makes it a later try, for a test.
    #[must_use]
    pub fn with_retry_count(mut self, retries: u32) -> Self {
        self.retry_count = retries;
        self
    }

    /// Makes it the last try or not, for a test.
    #[must_use]
    pub fn with_last_attempt(mut self, is_last: bool) -> Self {
        self.is_last_attempt = is_last;
        self
    }

    /// The decoded body.
    pub fn body(&self) -> &T {
        &self.body
    }

    /// Takes the decoded body.
    pub fn into_body(self) -> T {
        self.body
    }

    /// The message as it was first published: its id, exchange, routing key, headers and
    /// properties, with none of the headers that delays and retries add.
    pub fn message(&self) -> &Message {
        &self.received.message
    }

    /// How many retries came before this delivery.
    pub fn retry_count(&self) -> u32 {
        self.retry_count
    }

    /// Whether no retry is left, so that a failure now parks the message.
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// Whether the broker delivered it before and got no ack, so that it may have been handled.
    pub fn redelivered(&self) -> bool {
        self.received.redelivered
    }

    /// What tells it from another message with its id.
    #[doc(hidden)]
    pub fn digest(&self) -> String {
        identity::digest(self.message())
    }

    /// The same for each delivery of its message.
    #[doc(hidden)]
    pub fn identity(&self) -> i64 {
        self.received.identity()
    }

    pub(crate) fn limited_to(self, time_for_handler: Duration) -> Self {
        Self { time_for_handler, ..self }
    }

    #[cfg(feature = "adapter")]
    pub(crate) fn time_for_handler(&self) -> Duration {
        self.time_for_handler
    }

    pub(crate) fn received(&self) -> &Received {
        &self.received
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.received.is_suspect()
    }

    /// Why it was dead-lettered, if it was.
    pub fn dead_letter(&self) -> Option<&DeadLetter> {
        self.received.dead_letter.as_deref()
    }

    /// Each time that the broker itself dead-lettered it, newest first: its `x-death`.
    pub fn deaths(&self) -> &[Death] {
        &self.received.deaths
    }

    /// Resolves when the consumer begins to stop. A handler that then gives up with a transient
    /// failure uses no retry.
    pub fn shutdown_requested(&self) -> impl Future<Output = ()> + Send + use<T> {
        CancellationToken::clone(&self.shutdown).cancelled_owned()
    }
}

impl<T> Deref for Delivery<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}
