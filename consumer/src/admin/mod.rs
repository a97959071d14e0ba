//! An operator's tools for a queue.
//!
//! AMQP has no peek, so every tool is a `pass`: it takes messages in `batches`, lets `actions` work
//! on those that the `filter` picks, and gives the others back. A message is acked only after its
//! action has succeeded.

mod actions;
mod batches;
mod export;
mod filter;
mod pass;
mod queued;
mod settings;

use std::time::Duration;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use serde::Serialize;
use surehop_core::internal::{broker_refusal, check_name, wire};
use surehop_core::{Broker, InvalidMessage};

pub use filter::Filter;
pub use pass::{Pass, Tally};
pub use queued::Queued;
pub use settings::QueueSettings;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const NOT_FOUND: u16 = 404;

/// Looks into queues, and replays, moves, exports and removes their messages. Dropping a call's
/// future loses no message.
///
/// ```no_run
/// # use surehop_consumer::{Broker, Filter, QueueAdmin};
/// # async fn run(broker: Broker) -> Result<(), surehop_consumer::AdminError> {
/// let timeouts = Filter::new().reason("timed out");
/// let tally = QueueAdmin::new(&broker).pass("billing.dlq").filter(timeouts).replay().await?;
/// println!("replayed {} of {}", tally.done, tally.depth);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct QueueAdmin {
    broker: Broker,
}

/// How full and how busy a queue is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueStats {
    /// The messages that wait. Those that a consumer holds are not counted.
    pub messages: u32,
    /// The consumers.
    pub consumers: u32,
}

/// Why an operator's call did not run to its end. No message is lost by it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// A name is past its limit.
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// The queue does not exist.
    #[error("there is no queue {0:?}")]
    NoQueue(String),
    /// Giving messages back counts towards a limit. See [`Pass::despite_delivery_limit`].
    #[error("looking into {queue:?} counts as a delivery and can change the order, and {risk}")]
    #[non_exhaustive]
    DeliveryLimit {
        /// The queue.
        queue: String,
        /// What may happen to its messages.
        risk: String,
    },
    /// The broker refused, or could not be reached.
    #[error("{0}")]
    Broker(String),
    /// The export cannot be written.
    #[error("cannot write the export: {0}")]
    Export(std::io::Error),
}

// Not `#[from]`: the message holds the cause, and a chain of sources would print it twice.
impl From<std::io::Error> for AdminError {
    fn from(error: std::io::Error) -> Self {
        Self::Export(error)
    }
}

impl AdminError {
    fn amqp(error: lapin::Error) -> Self {
        Self::Broker(match broker_refusal(&error) {
            Some((_, reason)) => format!("the broker refused: {reason}"),
            None => format!("the connection to the broker failed: {error}"),
        })
    }
}

impl QueueAdmin {
    /// For the queues of `broker`.
    pub fn new(broker: &Broker) -> Self {
        Self { broker: broker.clone() }
    }

    /// Starts one pass over the messages that `queue` holds when it begins.
    pub fn pass(&self, queue: impl Into<String>) -> Pass {
        Pass::new(self.clone(), queue.into())
    }

    /// A queue's figures, or `None` if it does not exist.
    pub async fn stats(&self, queue: &str) -> Result<Option<QueueStats>, AdminError> {
        check_queue_name(queue)?;
        let channel = self.channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        match self
            .call(channel.queue_declare(wire::short(queue), passive, Default::default()))
            .await?
        {
            Ok(found) => Ok(Some(QueueStats {
                messages: found.message_count(),
                consumers: found.consumer_count(),
            })),
            Err(error) if broker_refusal(&error).is_some_and(is_missing) => Ok(None),
            Err(error) => Err(AdminError::amqp(error)),
        }
    }

    /// Deletes every message that waits in a queue, and returns how many that were.
    pub async fn purge(&self, queue: &str) -> Result<u32, AdminError> {
        self.existing(queue).await?;
        let channel = self.channel().await?;
        self.ask(channel.queue_purge(wire::short(queue), Default::default())).await
    }

    async fn existing(&self, queue: &str) -> Result<QueueStats, AdminError> {
        self.stats(queue).await?.ok_or_else(|| AdminError::NoQueue(queue.to_owned()))
    }

    async fn channel(&self) -> Result<Channel, AdminError> {
        let channel = self.call(self.broker.consuming().channel()).await?;
        channel.map(|channel| channel.amqp).ok_or_else(|| self.trouble())
    }

    /// Gives a call on the broker its deadline.
    async fn call<T>(&self, call: impl Future<Output = T>) -> Result<T, AdminError> {
        tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| self.trouble())
    }

    /// A call whose failure needs no closer look.
    async fn ask<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, AdminError> {
        self.call(call).await?.map_err(AdminError::amqp)
    }

    fn trouble(&self) -> AdminError {
        AdminError::Broker(self.broker.consuming().trouble())
    }
}

/// The code is the same for a queue whose node is down.
fn is_missing((code, text): (u16, &str)) -> bool {
    code == NOT_FOUND && text.contains("no queue")
}

fn check_queue_name(queue: &str) -> Result<(), InvalidMessage> {
    if queue.is_empty() {
        return Err(InvalidMessage::new("queue name", "it is empty"));
    }
    check_name("queue name", queue)
}
