//! Rate limits. `limiter` queues callers; `window`, `pacer` and `shared` do the counting.

mod admission;
mod gate;
mod lanes;
mod limiter;
mod pacer;
mod rate;
#[cfg(feature = "redis")]
mod shared;
mod stagger;
mod window;

use std::time::Duration;

use admission::{Admission, Slot};
pub(crate) use gate::Gate;
pub use limiter::Limiter;
pub use rate::{InvalidRate, Rate};
pub use stagger::Stagger;

/// What a publish does when it is over its limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OverLimit {
    /// Waits for its turn.
    Wait,
    /// Fails with [`LimitError::Exceeded`].
    Refuse,
    /// Reserves the next free slot and goes to the broker at once, delayed until then.
    Defer,
}

/// Why a limiter gave no permit.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    /// The limit is used up.
    #[error("over the rate limit; try again in {retry_after:?}")]
    #[non_exhaustive]
    Exceeded {
        /// When the next slot is free.
        retry_after: Duration,
    },
    /// The limit is shared, and Redis did not answer.
    #[error("cannot check the rate limit: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        reason: String,
    },
}
