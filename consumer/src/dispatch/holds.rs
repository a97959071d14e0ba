//! With `hold_key`: when a key leaves the prefetch for the database.

use std::time::Duration;

use surehop_core::internal::Blame;
use tokio::time::Instant;

use super::Dispatcher;
use super::delivery::Settlement;
use super::messages::{CopyTo, Hold, Id, Until};

/// A key that waits no longer than this stays in the process, which is much cheaper than storing it.
const LONGEST_IN_PLACE: Duration = Duration::from_secs(2);

impl Dispatcher {
    pub(super) fn can_hold(&self, id: Id) -> bool {
        self.rules.can_hold(&self.deliveries[&id].received)
    }

    pub(super) fn waits_in_database(
        &self,
        id: Id,
        wait: Duration,
        blame: Blame,
        now: Instant,
    ) -> bool {
        let in_process = now - self.deliveries[&id].arrived_at;
        // Under a short ack timeout, it would be handed back before it had waited that long.
        let longest = LONGEST_IN_PLACE.min(self.rules.ack_timeout / 6);
        let waits_long = in_process.saturating_add(wait) > longest;
        self.can_hold(id) && waits_long && (blame == Blame::Message || self.may_be_sick_alone(id))
    }

    /// In a real outage, keys stay in the process. But the dependency may be down only for some. That
    /// shows when others succeed, and may be so when a full prefetch keeps the others from being tried.
    fn may_be_sick_alone(&self, id: Id) -> bool {
        let failed_at = self.deliveries[&id].failed_at;
        failed_at.is_some_and(|at| self.outage.has_succeeded_since(at)) || self.has_full_prefetch()
    }

    /// Whether it has come back so often that it may be what kills the process. In the table, only its
    /// own runs count against it.
    pub(super) fn must_leave_the_queue(&self, id: Id) -> bool {
        let delivery = &self.deliveries[&id];
        let is_worn = self.rules.has_used_half_the_limit(delivery.received.returns);
        is_worn && self.can_hold(id) && delivery.not_before.is_none()
    }

    /// The deliveries behind it are stored in the same statement. One by one, a key with a long
    /// backlog would fill the prefetch.
    pub(super) fn hold(&mut self, id: Id, until: Until) {
        let key = self.rules.key_of(&self.deliveries[&id].received).unwrap_or_default();
        let behind = self
            .backlog
            .behind_first(key)
            .map(|id| (id, &self.deliveries[&id]))
            // One that came before its time has no place in the key's order yet.
            .take_while(|(_, delivery)| delivery.not_before.is_none())
            .map(|(id, delivery)| delivery.work(id))
            .collect();
        let is_urgent = self.must_leave_the_queue(id);
        self.copy(id, CopyTo::HeldKey(Hold { until, behind, is_urgent }));
    }

    /// The database has the delivery, and those that were behind it.
    pub(super) fn stored(&mut self, id: Id, Hold { until, behind, .. }: Hold) {
        // If the subscription was lost, those behind it are forgotten already, and the deliveries
        // that are behind it now are newer ones.
        if self.link.subscription_of(id).is_some() {
            let key = self.rules.key_of(&self.deliveries[&id].received).unwrap_or_default();
            self.backlog.drop_behind_first(key, behind.len());
            for work in behind {
                self.tell_broker(work.id, Settlement::Ack);
                self.deliveries.remove(&work.id);
            }
        }
        match until {
            Until::Mended(letter) => self.announce(id, letter, Settlement::Ack),
            Until::ItsTurn | Until::After(..) => self.settle(id, Settlement::Ack),
        }
    }
}
