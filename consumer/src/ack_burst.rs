//! A channel has at most 32 acks under way to a quorum queue. It keeps later ones back, and drops them
//! if it is closed, so that their messages are delivered again. After a burst of acks, a close
//! therefore waits a moment.
//!
//! No harmless call tells when the queue has them. A cancel would start a standby too soon, and a new
//! consumer on a queue with no leader ends the whole connection.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The limit holds for any command to the queue, and so for returns too.
pub(crate) const UNDER_WAY: usize = 32;
/// Many times what a healthy queue takes to store an ack.
const TIME_TO_STORE: Duration = Duration::from_millis(200);

/// When a channel's latest acks were sent.
#[derive(Debug, Default)]
pub(crate) struct AckBurst(VecDeque<Instant>);

impl AckBurst {
    pub fn note(&mut self, acks: usize) {
        self.0.extend(std::iter::repeat_n(Instant::now(), acks.min(UNDER_WAY)));
        self.0.drain(..self.0.len().saturating_sub(UNDER_WAY));
    }

    /// Returns when fewer than 32 can still be under way.
    pub async fn until_stored(&self) {
        if self.0.len() == UNDER_WAY {
            sleep_until(self.0[0] + TIME_TO_STORE).await;
        }
    }
}
