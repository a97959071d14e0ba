//! With `hold_key`: when a key leaves the prefetch for the database.

use std::time::Duration;

use tokio::time::Instant;

use super::Dispatcher;
use super::delivery::Settlement;
use super::messages::{CopyTo, Id, Until, Work};

/// A key that waits no longer than this stays in the process, which is much cheaper than storing it.
const LONGEST_IN_PLACE: Duration = Duration::from_secs(2);

impl Dispatcher {
    pub(super) fn can_hold(&self, id: Id) -> bool {
        self.rules.holds_keys && self.rules.key_of(&self.deliveries[&id].received).is_some()
    }

    pub(super) fn waits_in_database(&self, id: Id, wait: Duration, now: Instant) -> bool {
        let in_process = now - self.deliveries[&id].arrived_at;
        self.can_hold(id) && in_process.saturating_add(wait) > LONGEST_IN_PLACE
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
        self.copy(id, CopyTo::HeldKey { until, behind });
    }

    /// The database has the delivery, and those that were behind it.
    pub(super) fn stored(&mut self, id: Id, until: Until, behind: &[Work]) {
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
