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

mod builder;
mod confirms;
mod delay;
mod delay_header;
mod error;
mod limit;
#[cfg(feature = "adapter")]
mod outbox;
mod producer;
#[cfg(feature = "schedules")]
mod schedule;
mod telemetry;

pub use builder::ProducerBuilder;
pub use error::PublishError;
pub use limit::{InvalidRate, LimitError, Limiter, OverLimit, Rate, Stagger};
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
pub use producer::{Producer, Verdict};
#[cfg(feature = "schedules")]
pub use schedule::{CatchUp, Schedule, ScheduleChange, Timing};
pub use surehop_core::{
    Backoff, Binding, Broker, BrokerBuilder, ConnectError, DeadLetters, Difference, Due, Exchange,
    HeaderValue, Headers, InvalidMessage, Ladder, Message, Occurrence, Overflow, Properties, Queue,
    Topology, TopologyError, shutdown_signal,
};
#[cfg(feature = "redis")]
pub use surehop_core::{Redis, RedisError};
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

    pub use crate::outbox::{Async, Blocking, Outbox, OutboxError};
}
