//! Idempotency in Redis: the `gate` takes a `claim` with a lease, runs the handler, and then marks
//! the message as done.

mod claim;
mod eviction;
mod gate;
mod settings;
mod writes;

#[cfg(feature = "admin")]
pub use claim::done_key;
pub(crate) use eviction::obstacle;
pub(crate) use gate::DedupeGate;
pub use settings::{Dedupe, RedisOutage};
