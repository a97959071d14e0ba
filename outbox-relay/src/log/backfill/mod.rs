//! Sends the rows that a captured table has already, between its live changes.
//!
//! The `task` opens a `window`, reads a `chunk` by primary key, and notes where the log ends by then.
//! The follower takes each key that the log changes meanwhile out of the chunk, as that change has the
//! whole row. At the noted place, the rest enter the outbox together with the progress in the `store`.
//! So no row is older than a change that was sent before it, or newer than one that is sent after it.

mod admin;
mod chunk;
mod request;
mod shape;
mod store;
mod task;
mod window;

pub use request::{Backfill, BackfillChange, BackfillState, BackfillStatus};
pub(super) use shape::{Column, Shape};
pub(super) use task::Backfiller;
pub(super) use window::{Due, Window};
