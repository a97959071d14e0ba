//! What an operator does with surehop, from Rust. The `surehop` command and the web [`Console`]
//! are built on it.
//!
//! A [`Deployment`] names the servers and queues. It [counts](Deployment::queues) what waits, has a
//! [`doctor`](Deployment::doctor), and [finds](Deployment::find) a message. An [`Action`] changes it.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use surehop::{Broker, Console, Database, Deployment, Level, Management, Place, Table};
//!
//! # async fn operate() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::connect("amqp://localhost").await?;
//! let deployment = Deployment::new()
//!     .broker(&broker)
//!     .outbox(Database::from_url("postgres://localhost/shop")?, Table::default())
//!     .management(Management::new("http://guest:guest@localhost:15672")?)
//!     .queue("billing")
//!     .dead_letter_queue("failed");
//!
//! for queue in deployment.queues().await? {
//!     println!("{}: {} wait", queue.name, queue.messages);
//!     for partition in queue.partitions {
//!         println!("  {} in partition {}", partition.messages, partition.number);
//!     }
//! }
//!
//! let mut findings = deployment.doctor().await;
//! findings.extend(deployment.probe().await);
//! for finding in findings.iter().filter(|finding| finding.level == Level::Problem) {
//!     println!("{}: {}", finding.check, finding.found);
//! }
//!
//! let story = deployment.find("order-7", Duration::from_secs(30)).await;
//! for event in story.events {
//!     println!("{}: {}", event.kind, event.detail);
//!     if let Some(Place::Row(row)) = event.place {
//!         println!("  it is in row {row} of the outbox");
//!     }
//! }
//! for blind_spot in story.blind_spots {
//!     println!("not searched: {}; {}", blind_spot.what, blind_spot.fix);
//! }
//!
//! let unused = deployment.unused_wait_queues().await?;
//! deployment.delete_unused_wait_queues(&unused).await?;
//!
//! let console = Console::new(deployment)
//!     .token(std::env::var("CONSOLE_TOKEN")?)
//!     .host("ops.internal")
//!     .record("console.jsonl");
//! console.serve("127.0.0.1:8470".parse()?, std::future::pending()).await?;
//! # Ok(()) }
//! ```

mod action;
mod alarms;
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
mod summary;
mod turns;

pub use action::{
    Action, ActionError, Controls, Ending, HeadChange, Heads, MessageChange, Messages, Progress,
    Question, Report, RowChange, Rows,
};
pub use console::{Console, ConsoleError};
pub use deployment::Deployment;
#[doc(hidden)]
pub use deployment::{Scope, Survey};
pub use doctor::{Finding, Level};
pub use error::DiscoveryError;
pub use find::{BlindSpot, Event, Place, Story};
pub use management::Management;
pub use row_search::RowSearch;
pub use summary::{PartitionSummary, QueueSummary};
pub use surehop_consumer::{AdminError, Broker, Filter, HeldFilter, Ladder, Rate, Redis};
pub use surehop_outbox_relay::{Database, RowFilter, Schedule, ScheduleChange, Table};
