use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio_util::sync::CancellationToken;

/// What runs and copies know of the subscription that delivered their message.
#[derive(Default)]
pub(crate) struct Session {
    /// Waits are given up, and no further handler begins.
    pub draining: CancellationToken,
    /// The channel is gone, so the broker will deliver the message again.
    pub lost: CancellationToken,
    /// The broker has waited too long for an ack, so handlers that still run are cancelled.
    pub timed_out: CancellationToken,
    /// Whether a rejected message is sure to reach the dead-letter queue.
    pub can_reject: bool,
    /// Whether it counts as the queue's active consumer before a delivery shows that.
    pub begins_active: bool,
    /// The delivery limit at which the broker would drop a message, or let its key go on.
    pub harmful_limit: Option<u32>,
    /// For one that bypasses the partitions: those that it has found empty.
    pub empty_partitions: Mutex<BTreeSet<String>>,
    places_left: AtomicUsize,
}

/// A place in the prefetch, for a dead letter that waits for room in its queue.
pub(crate) struct Place<'a>(&'a Session);

impl Session {
    /// Waiting dead letters may take half of the prefetch.
    pub fn new(can_reject: bool, prefetch: u16) -> Self {
        Self { can_reject, places_left: usize::from(prefetch / 2).into(), ..Self::default() }
    }

    pub fn take_place(&self) -> Option<Place<'_>> {
        let taken = self.places_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        taken.is_ok().then(|| Place(self))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.places_left.fetch_add(1, Relaxed);
    }
}
