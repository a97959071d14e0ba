//! What an operator sees of surehop: the [`Deployment`] as a whole, its
//! [`doctor`](Deployment::doctor), its [`find`](Deployment::find), and the web [`Console`].
//!
//! The `surehop` program, in `bin`, is a skin over these and over `QueueAdmin` and `OutboxAdmin`.

mod action;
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
mod row_search;
mod turns;

pub use action::{
    Action, ActionError, Controls, Ending, HeadChange, Heads, MessageChange, Messages, Progress,
    Question, Report, RowChange, Rows,
};
pub use console::{Console, ConsoleError};
pub use deployment::{Deployment, QueueSummary};
#[doc(hidden)]
pub use deployment::{Scope, Survey};
pub use doctor::{Finding, Level};
pub use error::DiscoveryError;
pub use find::{BlindSpot, Event, Place, Story};
pub use management::Management;
pub use partitions::PartitionSummary;
pub use row_search::RowSearch;
pub use surehop_consumer::{AdminError, Broker, Filter, HeldFilter, Ladder, Rate, Redis};
pub use surehop_outbox_relay::{Database, RowFilter, Schedule, ScheduleChange, Table};
