//! An ordered queue remembers what its consumers do with a key whose message is parked. One that did
//! otherwise would overtake the messages that the others hold.
//!
//! The first consumer decides, and only an operator undoes that. No consumer can be sure that it is
//! alone, as another may be about to subscribe.

use super::declarer::Declarer;
use crate::topology::StuckKeys;
use crate::{Queue, Topology, TopologyError};

impl Declarer<'_> {
    /// Has the queue remember `own` if it remembers nothing. Says why no such consumer may start.
    pub async fn stuck_keys_obstacle(
        self,
        queue: &Queue,
        own: StuckKeys,
    ) -> Result<Option<String>, TopologyError> {
        if self.stamp(&queue.stuck_keys_stamp(own)).await? {
            return Ok(None);
        }
        let obstacle = if own == StuckKeys::Skipped {
            "hold keys, so use hold_key or --hold-key too; or, if none is held any more,"
        } else if self.stamp(&queue.stuck_keys_stamp(StuckKeys::Skipped)).await? {
            "skip dead letters; to hold keys from now on,"
        } else {
            "hold keys in another database, so use that one; or, if none is held any more,"
        };
        let name = queue.name();
        Ok(Some(format!(
            "queue {name:?}: its consumers {obstacle} stop them and run `surehop held forget {name}`"
        )))
    }

    /// Lets the next consumer choose anew.
    pub async fn forget_stuck_keys(self, queue: &Queue) -> Result<(), TopologyError> {
        self.delete(&Topology::new().exchange(queue.stuck_keys_stamp(StuckKeys::Skipped))).await
    }
}
