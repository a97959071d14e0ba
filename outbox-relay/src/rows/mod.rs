//! Moves an outbox row through its states, which `state` lists.
//!
//! The `sequencer` decides which row goes next and which state a row enters, and does no I/O. The
//! `store` has the SQL that reads and writes those states. The `cycle` moves rows between the two.
//! `admin` shows and mends rows for an operator. `timer_key` says which rows can still be cancelled.

pub(crate) mod admin;
pub(crate) mod cycle;
#[cfg(test)]
mod model_test;
#[cfg(test)]
mod protocol_test;
pub(crate) mod sequencer;
mod state;
pub(crate) mod store;
mod sweep;
pub(crate) mod timer_key;

use state::State;

/// The most ids in one `IN` list. From 1,000 on, MariaDB turns the list into a join.
pub(crate) const MAX_LIST: usize = 999;
