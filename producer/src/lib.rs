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
//! Start at [`Producer`]. The features `postgres`, `mysql` and `sqlite` add the `Outbox` for
//! sqlx, and `adapter` that for other libraries. `schedules` adds `Schedule`.
//! `redis` lets processes share a [`Limiter`].
//! `opentelemetry` carries trace context in messages.
//!
//! A program that only enqueues can turn off the default feature `amqp`. That leaves out the
//! producer, and with it the AMQP client and its TLS.

pub use surehop_core::{
    Due, HeaderValue, Headers, InvalidMessage, Message, Occurrence, Properties,
};

// Publishing to the broker.
#[cfg(feature = "amqp")]
mod builder;
#[cfg(feature = "amqp")]
mod confirms;
#[cfg(feature = "amqp")]
mod delay;
#[cfg(feature = "amqp")]
mod delay_header;
#[cfg(feature = "amqp")]
mod error;
#[cfg(feature = "amqp")]
mod limit;
#[cfg(feature = "amqp")]
mod producer;
#[cfg(feature = "amqp")]
mod telemetry;

#[cfg(feature = "redis")]
pub use surehop_core::{Redis, RedisError};
#[cfg(feature = "amqp")]
pub use {
    builder::ProducerBuilder,
    error::PublishError,
    limit::{InvalidRate, LimitError, Limiter, OverLimit, Rate, Stagger},
    producer::{Producer, Verdict},
    surehop_core::{
        Backoff, Binding, Broker, BrokerBuilder, ConnectError, DeadLetters, Difference, Exchange,
        Ladder, Overflow, Queue, Topology, TopologyError, shutdown_signal,
    },
};

// Enqueueing in a database.
#[cfg(feature = "adapter")]
mod outbox;
#[cfg(feature = "schedules")]
mod schedule;

// The compiler quotes this condition to a user who lacks the feature, so it names the databases.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub use outbox::on_sqlx::{Outbox, OutboxError};
// The relay compiles with no database too.
#[cfg(all(
    feature = "outbox",
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite"))
))]
pub use outbox::on_sqlx::{Outbox, OutboxError};
#[cfg(feature = "adapter")]
pub use outbox::{
    keyed::Keyed,
    timers::{Timer, TimerChange},
};
#[cfg(feature = "schedules")]
pub use schedule::{CatchUp, Schedule, ScheduleChange, Timing};
#[cfg(feature = "outbox")]
pub use surehop_migrations::{
    Database, DatabaseError, SchemaError, SqlConnection, SqlDatabase, migrate,
};
#[cfg(feature = "adapter")]
pub use surehop_migrations::{InvalidTable, Table};

/// The outbox on the transactions of any database library. `docs/libraries.md` lists the adapters
/// that exist, and shows how to write one.
#[cfg(feature = "adapter")]
pub mod adapter {
    pub use surehop_migrations::adapter::*;
    #[doc(hidden)]
    pub use surehop_migrations::forward_connection;
    #[cfg(feature = "outbox")]
    pub use surehop_migrations::internal::Sqlx;

    pub use crate::outbox::{Async, Blocking, Outbox, OutboxError};
}
