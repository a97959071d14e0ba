//! What a paced pass has sent, and may meet again after the broker has closed its channel.

use std::collections::{HashSet, VecDeque};

use super::Queued;

/// More than the batches whose acks can be on their way at once.
const MOST_RECENT: usize = 4096;

/// It knows messages by their hashes.
#[derive(Default)]
pub(super) struct Sent {
    /// Their acks have failed, so each comes again.
    unacked: Vec<i64>,
    recently_acked: VecDeque<i64>,
    /// Those that were recent when a channel closed, which may have lost their acks.
    maybe_unacked: HashSet<i64>,
}

impl Sent {
    /// Without an id, a message that looks the same may be another one.
    pub fn acked<'q>(&mut self, messages: impl Iterator<Item = &'q Queued>) {
        let with_id = messages.filter(|queued| !queued.message().id.is_empty());
        self.recently_acked.extend(with_id.map(Queued::hash));
        self.recently_acked.drain(..self.recently_acked.len().saturating_sub(MOST_RECENT));
    }

    pub fn not_acked<'q>(&mut self, messages: impl Iterator<Item = &'q Queued>) {
        self.unacked.extend(messages.map(Queued::hash));
    }

    pub fn unacked_count(&self) -> usize {
        self.unacked.len()
    }

    pub fn channel_has_closed(&mut self) {
        self.maybe_unacked = self.recently_acked.iter().copied().collect();
    }

    /// Whether it is counted as done already.
    pub fn has_lost_its_ack(&self, queued: &Queued) -> bool {
        !self.maybe_unacked.is_empty() && self.maybe_unacked.contains(&queued.hash())
    }

    /// True only once for each whose ack has failed.
    pub fn take_unacked(&mut self, queued: &Queued) -> bool {
        let Some(hash) = self.unacked.first().map(|_| queued.hash()) else { return false };
        let place = self.unacked.iter().position(|&sent| sent == hash);
        place.map(|place| self.unacked.swap_remove(place)).is_some()
    }
}
