//! Limits for each tenant of one queue. `settings` describes them, and the `gates` apply them.
//!
//! A queue is first in, first out, so it can be fair only by moving a noisy tenant's messages out of
//! the way. Each is postponed once, to a slot that is booked for it.

mod gates;
mod occupancy;
mod settings;
#[cfg(feature = "redis")]
mod shared_places;

pub(crate) use gates::{TenantEntry, TenantLimits, TenantStart};
pub use settings::Tenants;
