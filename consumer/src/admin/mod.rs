//! An operator's tools for a queue.
//!
//! AMQP has no peek, so every tool is a `pass`: it takes messages in `batches`, lets `actions` work
//! on those that the `filter` picks, and gives the others back (`give_back`). A message is acked
//! only after its action has succeeded. On an ordered queue, `in_order` takes and gives back.

mod actions;
mod backup;
mod batches;
pub(crate) mod body;
pub(crate) mod escapes;
mod export;
mod filter;
mod give_back;
mod in_order;
mod in_turn;
mod origins;
mod partitions;
mod pass;
mod purge;
mod queued;
mod room;
mod sent;
mod settings;
mod tally;
mod unacked;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use surehop_core::internal::amqp::{self, Call, Channel, ErrorKind, QueueCounts};
use surehop_core::internal::{Listed, check_name};
use surehop_core::{Broker, InvalidMessage, Ladder, Queue, TopologyError};
use tracing::warn;

pub use filter::Filter;
#[doc(hidden)]
pub use in_turn::InTurn;
pub use pass::Pass;
#[doc(hidden)]
pub use purge::PurgeMethod;
pub use queued::Queued;
pub use tally::Tally;

use settings::LastSettings;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Looks into queues, and replays, moves, exports and removes their messages. Dropping a call's
/// future loses no message.
///
/// ```no_run
/// # use surehop_consumer::{Broker, Filter, QueueAdmin};
/// # async fn run(broker: Broker) -> Result<(), surehop_consumer::AdminError> {
/// let timeouts = Filter::new().reason("timed out");
/// let admin = QueueAdmin::new(&broker);
/// let tally = admin.pass("billing.dlq").filter(timeouts).replay().await?;
/// println!("replayed {} of {}", tally.done, tally.depth);
/// if let Some(stats) = admin.stats("billing").await? {
///     println!("{} wait for {} consumers", stats.messages, stats.consumers);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct QueueAdmin {
    broker: Broker,
    /// The first guess for the next queue, as related queues are often declared alike.
    last_settings: Arc<Mutex<Option<LastSettings>>>,
}

/// What a login sees of a queue.
#[doc(hidden)]
#[derive(Debug)]
pub enum Sight {
    Seen(QueueStats),
    Missing,
    /// It has no permission on the queue.
    Hidden(AdminError),
}

/// How full and how busy a queue is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueStats {
    /// The messages that wait. Those that a consumer has unacked are not counted.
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
    fn topology(error: TopologyError) -> Self {
        Self::Broker(error.to_string())
    }

    fn amqp(error: amqp::Error) -> Self {
        Self::Broker(if error.is_refusal() {
            format!("the broker refused: {error}")
        } else {
            format!("the connection to the broker failed: {error}")
        })
    }
}

impl QueueAdmin {
    /// For the queues of `broker`.
    pub fn new(broker: &Broker) -> Self {
        Self { broker: broker.clone(), last_settings: Arc::default() }
    }

    /// Starts one pass over the messages that `queue` has when it begins.
    pub fn pass(&self, queue: impl Into<String>) -> Pass {
        Pass::new(self.clone(), queue.into())
    }

    /// A queue's figures, or `None` if it does not exist. Its [partitions](Self::partitions) have their own.
    pub async fn stats(&self, queue: &str) -> Result<Option<QueueStats>, AdminError> {
        match self.sight(queue).await? {
            Sight::Seen(stats) => Ok(Some(stats)),
            Sight::Missing => Ok(None),
            Sight::Hidden(refusal) => Err(refusal),
        }
    }

    #[doc(hidden)]
    pub async fn sight(&self, queue: &str) -> Result<Sight, AdminError> {
        check_queue_name(queue)?;
        let channel = self.channel().await?;
        match self.call(channel.find_queue(queue)).await? {
            Ok(QueueCounts { messages, consumers }) => {
                Ok(Sight::Seen(QueueStats { messages, consumers }))
            }
            Err(error) if error.kind == ErrorKind::NoSuchQueue => Ok(Sight::Missing),
            Err(error) if error.is_access_refused() => Ok(Sight::Hidden(AdminError::amqp(error))),
            Err(error) => Err(AdminError::amqp(error)),
        }
    }

    /// Deletes every message that waits in a queue or its partitions, and returns how many that were.
    ///
    /// The dead letters that a quorum queue keeps for a full or missing target stay. The exception
    /// is a queue with a single active consumer that is subscribed, on RabbitMQ 4.3.
    pub async fn purge(&self, queue: &str) -> Result<u32, AdminError> {
        let mut deleted = self.purge_one(queue).await?;
        for (partition, _) in self.partitions(queue).await? {
            deleted += self.purge_one(&partition).await?;
        }
        Ok(deleted)
    }

    /// Deletes a queue with its bindings and messages. Its dead-letter queue stays.
    ///
    /// It refuses a queue that has a consumer or partitions, or more than `most_messages`. A wait queue of
    /// a ladder may hold due messages that only the management API counts, so it is refused without that.
    /// AMQP cannot check and delete in one step, so stop the senders first.
    pub async fn delete(&self, queue: &str, most_messages: u32) -> Result<(), AdminError> {
        let has_partitions = !self.partitions(queue).await?.is_empty();
        let QueueStats { messages, consumers } = self.existing(queue).await?;
        let stranded = self.stranded(queue).await?;
        let messages = messages.saturating_add(stranded.unwrap_or(0));
        let obstacle = if has_partitions {
            "partitions; `surehop queue repartition` with 0 removes those".to_owned()
        } else if consumers > 0 {
            "a consumer, which may have unacked messages and would create it again; stop that first"
                .to_owned()
        } else if stranded.is_none() && Ladder::names_a_wait_queue(queue) {
            "any number of due messages, which only the management API counts; set \
             SUREHOP_MANAGEMENT_URL"
                .to_owned()
        } else if messages > most_messages {
            format!("{messages} messages by now, which is more than {most_messages}")
        } else {
            self.ask(self.channel().await?.delete_queue(queue)).await?;
            // Most queues have no such stamp, and so the login may have no right to its name.
            let _ = self.broker.declarer().forget_stuck_keys(&Queue::new(queue)).await;
            return Ok(());
        };
        Err(AdminError::Broker(format!("{queue:?} is not deleted, as it has {obstacle}")))
    }

    /// How many messages it keeps because the place that it dead-letters to is full or missing. They are
    /// those that the management API counts, less those that wait or that a consumer has.
    #[doc(hidden)]
    pub async fn stranded(&self, queue: &str) -> Result<Option<u32>, AdminError> {
        let Some(listed) = self.listing(queue).await else { return Ok(None) };
        if !listed.is_quorum() || listed.dead_letter_route().is_none() {
            return Ok(Some(0));
        }
        let others = u64::from(self.existing(queue).await?.messages);
        let others = others + listed.messages_unacknowledged.unwrap_or(0);
        Ok(listed.messages.and_then(|all| all.saturating_sub(others).try_into().ok()))
    }

    /// What the management API says of the queue, if there is one and it answers.
    async fn listing(&self, queue: &str) -> Option<Listed> {
        let server = self.broker.server();
        server.management()?.queue(server.vhost(), queue).await.unwrap_or_else(|error| {
            warn!(error, "cannot read the queue from the management API");
            None
        })
    }

    /// Lets an ordered queue's next consumer choose anew whether keys are held, and where. Messages that
    /// are still held may then be overtaken. It refuses a queue that has a consumer.
    pub async fn forget_held_keys(&self, queue: &str) -> Result<(), AdminError> {
        if self.existing(queue).await?.consumers > 0 {
            return Err(AdminError::Broker(format!("{queue:?} has consumers; stop them first")));
        }
        let forgetting = self.broker.declarer().forget_stuck_keys(&Queue::new(queue)).boxed().await;
        forgetting.map_err(AdminError::topology)
    }

    async fn purge_one(&self, queue: &str) -> Result<u32, AdminError> {
        if self.purge_method(queue).await? == PurgeMethod::OneByOne {
            return Ok(self.pass(queue).remove().boxed().await?.done);
        }
        let channel = self.channel().await?;
        self.ask(channel.purge_queue(queue)).await
    }

    #[doc(hidden)]
    pub async fn purge_method(&self, queue: &str) -> Result<PurgeMethod, AdminError> {
        let consumers = self.existing(queue).await?.consumers;
        if self
            .broker
            .server()
            .version()
            .await
            .is_some_and(|version| !version.purges_held_dead_letters())
        {
            return Ok(PurgeMethod::Broker);
        }
        let settings = self.settings(queue).boxed().await?;
        Ok(PurgeMethod::sparing_stranded_dead_letters(&settings, consumers))
    }

    async fn existing(&self, queue: &str) -> Result<QueueStats, AdminError> {
        self.stats(queue).await?.ok_or_else(|| AdminError::NoQueue(queue.to_owned()))
    }

    async fn channel(&self) -> Result<Box<dyn Channel>, AdminError> {
        self.call(self.broker.links().consuming().channel()).await?.ok_or_else(|| self.trouble())
    }

    /// Gives a call on the broker its deadline.
    async fn call<T>(&self, call: impl Future<Output = T>) -> Result<T, AdminError> {
        tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| self.trouble())
    }

    /// Like `call`, and also turns any AMQP error into an [`AdminError`].
    async fn ask<T>(&self, call: Call<T>) -> Result<T, AdminError> {
        self.call(call).await?.map_err(AdminError::amqp)
    }

    fn trouble(&self) -> AdminError {
        AdminError::Broker(self.broker.links().consuming().trouble())
    }
}

fn check_queue_name(queue: &str) -> Result<(), InvalidMessage> {
    if queue.is_empty() {
        return Err(InvalidMessage::new("queue name", "it is empty"));
    }
    check_name("queue name", queue)
}
