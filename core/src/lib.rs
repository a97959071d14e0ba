//! What every part of surehop shares: the [`Message`], the supervised [`Broker`] connection and
//! the [`Topology`].
//!
//! Applications depend on `surehop-producer` or `surehop-consumer`, which re-export these.
//! Without the default feature `amqp` there are only messages.

// What an outbox needs.
#[doc(hidden)]
pub mod internal;
mod message;
mod names;
mod occurrence;
mod private_file;
#[cfg(feature = "renewal")]
mod renewal;
#[cfg_attr(not(feature = "amqp"), path = "no_simulation.rs")]
mod simulation;
mod spans;
mod time;
mod typed;
mod url_query;

pub use message::{Due, HeaderValue, Headers, InvalidMessage, Message, Properties};
pub use occurrence::Occurrence;

// What only a program that talks to the broker needs.
#[cfg(feature = "amqp")]
mod amqp;
#[cfg(feature = "amqp")]
mod backoff;
#[cfg(feature = "amqp")]
mod blame;
#[cfg(feature = "amqp")]
mod broker;
#[cfg(feature = "amqp")]
mod management;
#[cfg(feature = "amqp")]
mod reasons;
#[cfg(feature = "redis")]
mod redis_link;
#[cfg(feature = "amqp")]
mod shutdown;
#[cfg(feature = "amqp")]
mod tls;
#[cfg(feature = "amqp")]
mod toml_file;
#[cfg(feature = "amqp")]
mod topology;

#[cfg(feature = "redis")]
pub use redis_link::{Redis, RedisError};
#[cfg(feature = "amqp")]
pub use {
    backoff::Backoff,
    broker::{Broker, BrokerBuilder, ConnectError, QueueSettings},
    shutdown::shutdown_signal,
    topology::{
        Binding, DeadLetters, Difference, Exchange, Ladder, Overflow, Queue, Topology,
        TopologyError,
    },
};
