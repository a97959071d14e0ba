//! Runs an application's handlers, topology, retries, delays, limits and timers in a test, with no
//! server and no waiting.
//!
//! ```
//! use std::time::Duration;
//! use surehop_consumer::{Consumer, Delivery, Message, Producer};
//! use surehop_testing::Harness;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let harness = Harness::new();
//! let remind = async |_order: Delivery<u32>| Ok(());
//! harness.consume(Consumer::new(harness.broker(), "reminders"), remind).await;
//!
//! let day = Duration::from_secs(86_400);
//! let reminder = Message::json(&7)?.to_queue("reminders").delay(day);
//! Producer::new(harness.broker()).publish(reminder).await?;
//!
//! harness.advance(day).await;
//! harness.handled().body(&7).assert_one();
//! # Ok(()) }
//! ```
//!
//! Start at [`Harness`]. [`OutboxWatch`] shows what a transaction has enqueued, and needs no harness.

// Where to read on: the `harness` puts together the `broker` in memory, the `clock` that moves only
// on request, each `relay`, and the `history` from which each `selection` is taken.
mod broker;
mod clock;
mod harness;
mod history;
mod outbox;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod relay;
mod selection;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use harness::Harness;
pub use outbox::OutboxWatch;
pub use record::Record;
pub use selection::Selection;

/// The broker in memory, for surehop's own simulation. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::broker::{
        Client, Happening, LocalBroker, Reply, Request, Server, Switches, Wire,
    };
}

/// The wait between rounds of all that is periodic. Each round costs a test real time.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// A failed assertion must not hide behind a second panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
