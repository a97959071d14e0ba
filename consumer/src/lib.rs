//! Handles messages from RabbitMQ. The handler decides, and surehop acks, retries or parks.
//!
//! ```no_run
//! use surehop_consumer::{Broker, Consumer, Delivery, shutdown_signal};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::connect("amqp://localhost").await?;
//! let handler = |path: Delivery<String>| async move {
//!     std::fs::remove_file(path.body())?; // An error is retried, and then dead-lettered.
//!     Ok(())
//! };
//! Consumer::new(&broker, "files.expired").run(handler, shutdown_signal()?).await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Consumer`]. The feature `redis` adds `Dedupe`, and `postgres`, `mysql` and `sqlite`
//! add the `Inbox` and sagas for sqlx, and `adapter` those for other libraries. `admin` adds
//! `QueueAdmin`. All of `surehop-producer` is re-exported.

// Where to read on: `consumer` is the builder. From its `settings`, the `assembly` puts together a
// `dispatch`er, which makes every decision and does no I/O, and an `engine`, which carries those
// decisions out. `held`, `tenants`, `slots`, `dedupe` and `rate_limit` are gates before the handler.
mod ack_burst;
#[cfg(feature = "admin")]
mod admin;
mod assembly;
mod attempt;
mod batch;
mod consumer;
mod control;
mod dead_letter;
#[cfg(feature = "redis")]
mod dedupe;
mod delivery;
mod dispatch;
mod engine;
mod error;
mod failure;
mod group;
mod handler;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod held;
mod identity;
#[cfg(feature = "adapter")]
mod inbox;
mod partitions;
mod rate_limit;
mod received;
mod retry;
mod returns;
mod router;
#[cfg(feature = "adapter")]
mod saga;
mod settings;
mod slim;
mod slots;
mod tenants;
mod unreadable;
mod waits;

#[cfg(feature = "admin")]
pub use admin::{AdminError, Filter, Pass, QueueAdmin, QueueStats, Queued, Tally};
#[cfg(feature = "admin")]
pub use surehop_core::QueueSettings;

pub use attempt::Attempt;
pub use batch::BatchResult;
pub use consumer::Consumer;
pub use control::{ConsumerStatus, Control};
pub use dead_letter::{Cause, DeadLetter, Death};
#[cfg(feature = "redis")]
pub use dedupe::{Dedupe, RedisOutage};
pub use delivery::{Delivery, Payload, Raw};
pub use dispatch::Breaker;
pub use error::ConsumeError;
pub use failure::{Failure, FailureKind};
pub use group::ConsumerGroup;
pub use handler::{Handler, with_state};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub use held::{HeldCounts, HeldFilter, HeldKey, HeldKeys};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub use inbox::on_sqlx::{Inbox, InboxTransaction};
pub use retry::Retry;
pub use router::Router;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub use saga::admin::{SagaFilter, SagaInstance, Sagas};
#[cfg(feature = "adapter")]
pub use saga::{Next, Saga};
pub use surehop_producer::*;
pub use tenants::Tenants;

/// The inbox and the outbox on the transactions of any database library. `docs/libraries.md` lists
/// the adapters that exist, and shows how to write one.
#[cfg(feature = "adapter")]
pub mod adapter {
    pub use surehop_producer::adapter::*;

    pub use crate::inbox::{Inbox, InboxTransaction, Pool};
}

/// What the `surehop` command needs beyond the API. It may change in any release.
#[cfg(feature = "admin")]
#[doc(hidden)]
pub mod internal {
    pub use crate::admin::body::{Needle, Readable};
    pub use crate::admin::escapes::{escape_json_controls, steers_terminal};
    pub use crate::admin::{InTurn, PurgeMethod, Sight};
    #[cfg(feature = "redis")]
    pub use crate::dedupe::done_key;
}
