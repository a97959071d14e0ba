//! What becomes of a delivery that stays unacked for too long.

use std::time::Duration;

use surehop_core::internal::amqp::{Error, ErrorKind};

use super::server::{ChannelId, Server, Unacked};

impl Server {
    /// When the next delivery is overdue, and on which channel.
    pub(super) fn next_timeout(&self) -> Option<(Duration, ChannelId)> {
        let oldest = self.channels.iter().filter_map(|(&id, channel)| {
            let with_a_queue = channel.unacked.values().find(|one| !one.queue.is_empty());
            Some((with_a_queue?.overdue_at?, id))
        });
        oldest.min()
    }

    /// Takes back only the overdue deliveries, and cancels their consumers. That counts no delivery.
    pub(super) fn time_out(&mut self, id: ChannelId) {
        if self.switches.is_before_4_3 {
            let text = "PRECONDITION_FAILED - delivery acknowledgement timed out".into();
            return self.close_with(id, Error { kind: ErrorKind::AckTimeout, text });
        }
        let now = self.now;
        let is_overdue = |one: &&mut Unacked| one.overdue_at.is_some_and(|at| at <= now);
        let mut overdue = Vec::new();
        for delivery in self.channel(id).unacked.values_mut().filter(is_overdue) {
            overdue.push(delivery.clone());
            // Its tag stays good.
            delivery.queue.clear();
        }
        overdue.retain(|delivery| !delivery.queue.is_empty());
        let mut consumers =
            Vec::from_iter(overdue.iter().filter_map(|one| one.consumer_tag.clone()));
        consumers.dedup();
        overdue.into_iter().for_each(|delivery| self.take_back(delivery, false));
        consumers.into_iter().for_each(|tag| self.cancel(id, tag));
    }
}
