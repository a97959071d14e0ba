//! Sends messages to RabbitMQ and tells you what became of each.
//!
//! ```no_run
//! use surehop_producer::{Broker, Message, Producer};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let producer = Producer::new(&Broker::connect("amqp://localhost").await?);
//! producer.publish(Message::json(&[1, 2, 3])?.to("orders", "order.created")).await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Producer`]. The features `postgres`, `mysql` and `sqlite` add the `Outbox`, and
//! `redis` lets processes share a [`Limiter`]. `opentelemetry` carries trace context in messages.

mod builder;
mod confirms;
mod delay;
mod delay_header;
mod error;
mod limit;
// The compiler quotes these conditions to a user who lacks the feature, so they name the databases.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod outbox;
mod producer;
mod telemetry;

pub use builder::ProducerBuilder;
pub use error::PublishError;
pub use limit::{InvalidRate, LimitError, Limiter, OverLimit, Rate, Stagger};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub use outbox::{Outbox, OutboxError, Timer, TimerChange};
pub use producer::{Producer, Verdict};
pub use surehop_core::{
    Backoff, Binding, Broker, BrokerBuilder, ConnectError, DeadLetters, Difference, Due, Exchange,
    HeaderValue, Headers, InvalidMessage, Ladder, Message, Overflow, Properties, Queue, Topology,
    TopologyError, shutdown_signal,
};
#[cfg(feature = "redis")]
pub use surehop_core::{Redis, RedisError};
#[cfg(feature = "outbox")]
pub use surehop_migrations::{
    Database, DatabaseError, InvalidTable, SchemaError, SqlConnection, SqlDatabase, Table, migrate,
};
