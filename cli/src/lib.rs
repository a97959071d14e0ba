//! What an operator sees of surehop: the [`Deployment`] as a whole, its
//! [`doctor`](Deployment::doctor), its [`find`](Deployment::find), and the web [`Console`].
//!
//! The `surehop` program, in `bin`, is a skin over these and over `QueueAdmin` and `OutboxAdmin`.

mod console;
mod deployment;
mod doctor;
mod error;
mod find;
#[doc(hidden)]
pub mod internal;
mod management;
mod orphans;
mod partitions;
mod turns;

pub use console::{Console, ConsoleError};
pub use deployment::{Deployment, QueueSummary};
#[doc(hidden)]
pub use deployment::{Scope, Survey};
pub use doctor::{Finding, Level};
pub use error::DiscoveryError;
pub use find::{BlindSpot, Event, Place, Story};
pub use management::Management;
pub use partitions::PartitionSummary;
pub use surehop_consumer::{AdminError, Broker, Ladder, Redis};
pub use surehop_outbox_relay::{Database, Table};
