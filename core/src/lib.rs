//! What every part of surehop shares: the [`Message`], the supervised [`Broker`] connection and
//! the [`Topology`].
//!
//! Applications depend on `surehop-producer` or `surehop-consumer`, which re-export these.

mod amqp;
mod backoff;
mod blame;
mod broker;
#[doc(hidden)]
pub mod internal;
mod management;
mod message;
mod names;
mod occurrence;
mod reasons;
#[cfg(feature = "redis")]
mod redis_link;
mod renewal;
mod shutdown;
mod simulation;
mod spans;
mod time;
mod tls;
mod toml_file;
mod topology;

pub use backoff::Backoff;
pub use broker::{Broker, BrokerBuilder, ConnectError};
pub use message::{Due, HeaderValue, Headers, InvalidMessage, Message, Properties};
pub use occurrence::Occurrence;
#[cfg(feature = "redis")]
pub use redis_link::{Redis, RedisError};
pub use shutdown::shutdown_signal;
pub use topology::{
    Binding, DeadLetters, Difference, Exchange, Ladder, Overflow, Queue, Topology, TopologyError,
};
