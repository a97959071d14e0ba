use std::any::Any;
use std::fmt;
use std::task::{Context, Poll};

use futures_util::stream::BoxStream;

use super::{Call, Error};
use crate::{Headers, Message};

/// One AMQP channel. The caller has checked every name and header against its limit.
///
/// Any refusal closes the channel, and so does dropping it together with its calls. The broker then
/// requeues each delivery that was not settled on it.
pub trait Channel: Any + fmt::Debug + Send + Sync {
    /// Whether it still takes calls.
    fn is_open(&self) -> bool;

    /// Closes it, and waits for the broker's answer.
    fn close(&self) -> Call<()>;

    /// Creates a durable exchange, unless the same one exists.
    fn declare_exchange(&self, name: &str, kind: &str, arguments: &Headers) -> Call<()>;

    /// Fails unless the exchange exists.
    fn find_exchange(&self, name: &str) -> Call<()>;

    /// Deletes an exchange and its bindings.
    fn delete_exchange(&self, name: &str) -> Call<()>;

    /// Creates a queue, unless the same one exists.
    fn declare_queue(&self, queue: QueueDeclaration<'_>) -> Call<()>;

    /// Fails unless the queue exists.
    fn find_queue(&self, name: &str) -> Call<QueueCounts>;

    /// Deletes the messages that wait in a queue, and counts them.
    fn purge_queue(&self, name: &str) -> Call<u32>;

    /// Deletes a queue with its messages.
    fn delete_queue(&self, name: &str) -> Call<()>;

    /// Adds a binding from `exchange`.
    fn bind(
        &self,
        exchange: &str,
        to: BindingTarget<'_>,
        key: &str,
        arguments: &Headers,
    ) -> Call<()>;

    /// Removes the binding that the same arguments made.
    fn unbind(
        &self,
        exchange: &str,
        to: BindingTarget<'_>,
        key: &str,
        arguments: &Headers,
    ) -> Call<()>;

    /// Turns confirms on, and gives the channel over to publishing.
    fn into_publisher(self: Box<Self>) -> Call<Box<dyn Publisher>>;

    /// Limits the unsettled deliveries of each consumer that starts after this call.
    fn set_prefetch(&self, messages: u16) -> Call<()>;

    /// Starts a consumer. The broker makes up a tag if `consumer_tag` is empty.
    fn consume(&self, queue: &str, consumer_tag: &str, arguments: &Headers) -> Call<Deliveries>;

    /// Stops a consumer. Its deliveries stay unsettled.
    fn cancel(&self, consumer_tag: &str) -> Call<()>;

    /// Takes the first message of a queue, without a consumer.
    fn get(&self, queue: &str) -> Call<Option<Incoming>>;

    /// Acks the delivery `tag` and, with `multiple`, every unsettled one before it. Like the two
    /// calls below, it resolves once it is written: the broker sends no answer.
    fn ack(&self, tag: u64, multiple: bool) -> Call<()>;

    /// Puts deliveries back in their queue, with a nack.
    fn requeue(&self, tag: u64, multiple: bool) -> Call<()>;

    /// Has the broker dead-letter a delivery.
    fn reject(&self, tag: u64) -> Call<()>;
}

/// A channel with confirms on. It gives one verdict for each publish, in the order of the publishes.
pub trait Publisher: Send {
    /// Whether it still takes publishes.
    fn is_open(&self) -> bool;

    /// The most bytes that the headers and properties of one message may take.
    fn frame_max(&self) -> usize;

    /// Queues a checked message for sending. The caller bounds how many await their verdict.
    fn publish(&mut self, message: &Message);

    /// The verdict on the oldest publish that has had none. It stays pending, and wakes nobody,
    /// while there is no such publish. An error means that the channel ended first, so the message
    /// may or may not be in a queue.
    fn poll_verdict(&mut self, context: &mut Context<'_>) -> Poll<Result<Verdict, Error>>;
}

/// What the broker did with a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It confirmed the message, and did not return it.
    Confirmed,
    /// It returned a mandatory message that reached no queue.
    Returned,
    /// A queue did not take the message.
    Nacked,
}

/// The settings of a queue, as the broker takes them.
#[derive(Debug, Clone, Copy)]
pub struct QueueDeclaration<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its `x-` arguments.
    pub arguments: &'a Headers,
    /// Whether it belongs to this connection. Any other queue is durable.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
}

/// How full and how busy a queue is.
#[derive(Debug, Clone, Copy)]
pub struct QueueCounts {
    /// The messages that wait, without those that consumers hold.
    pub messages: u32,
    /// Its consumers.
    pub consumers: u32,
}

/// Where a binding leads.
#[derive(Debug, Clone, Copy)]
pub enum BindingTarget<'a> {
    /// To the queue with this name.
    Queue(&'a str),
    /// To the exchange with this name.
    Exchange(&'a str),
}

/// One consumer on a channel.
pub struct Deliveries {
    /// The name by which to cancel it.
    pub consumer_tag: String,
    /// It ends when either side cancels the consumer. If the channel fails, an error comes first.
    pub stream: BoxStream<'static, Result<Incoming, Error>>,
}

/// A message that the broker has delivered, and that awaits its settlement.
#[derive(Debug)]
pub struct Incoming {
    /// Counts the deliveries of its channel, from 1.
    pub tag: u64,
    /// Whether the broker has delivered it before.
    pub redelivered: bool,
    /// The message, with every header as the broker sent it.
    pub message: Message,
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").field("consumer_tag", &self.consumer_tag).finish()
    }
}
