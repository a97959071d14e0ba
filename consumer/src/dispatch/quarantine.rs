//! Spares the neighbours of a message that cannot even be delivered.
//!
//! The broker or the client drops the whole connection over such a message, and all that was prefetched on
//! it nears the delivery limit together. So a subscription that keeps ending at once gets a connection of
//! its own, and one message at a time. The culprit then reaches that limit alone.

use std::time::Duration;

use tokio::time::Instant;

use crate::received::Received;

const AT_ONCE: Duration = Duration::from_secs(2);
const LOSSES_TO_BEGIN: u32 = 2;

#[derive(Default)]
pub(super) struct Quarantine {
    subscribed_at: Option<Instant>,
    quick_losses: u32,
}

impl Quarantine {
    pub fn is_on(&self) -> bool {
        self.quick_losses >= LOSSES_TO_BEGIN
    }

    pub fn subscribed(&mut self, now: Instant) {
        self.subscribed_at = Some(now);
    }

    pub fn lost(&mut self, now: Instant) {
        if self.subscribed_at.take().is_some_and(|at| now - at < AT_ONCE) {
            self.quick_losses = self.quick_losses.saturating_add(1);
        }
    }

    /// A queue delivers nothing new before all that has come back.
    pub fn delivered(&mut self, received: &Received) {
        if !received.redelivered {
            self.quick_losses = 0;
        }
    }
}
