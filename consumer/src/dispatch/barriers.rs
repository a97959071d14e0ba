//! In ordered mode, a barrier concerns every key, as a table's truncate does. It runs once all earlier
//! deliveries are settled, and the later ones wait until it is settled itself.

use super::Dispatcher;
use super::messages::Id;

impl Dispatcher {
    /// Lets deliveries join their keys, in the order of their arrival, as far as barriers allow.
    pub(super) fn pass_barriers(&mut self) {
        while let Some(&id) = self.arrivals.front().filter(|&&id| !self.is_barred(id)) {
            self.arrivals.pop_front();
            self.join_key(id);
        }
    }

    /// A barrier that has passed is the oldest delivery, until it is settled.
    fn is_barred(&self, id: Id) -> bool {
        let is_barrier = |id| self.rules.is_barrier(&self.deliveries[&id].received);
        let oldest = self.deliveries.first_key_value().map_or(id, |(&oldest, _)| oldest);
        oldest != id && (is_barrier(id) || is_barrier(oldest))
    }
}
