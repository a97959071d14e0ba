//! An ordered queue remembers what its consumers do with a key whose message is parked. One that did
//! otherwise would overtake the messages that the others hold.

use super::declarer::Declarer;
use crate::amqp::ErrorKind;
use crate::topology::StuckKeys;
use crate::{Queue, Topology, TopologyError};

/// Instances that start together may each be in the middle of replacing the stamp.
const TRIES: usize = 3;

impl Declarer<'_> {
    /// Has the queue remember `own` if it remembers nothing. Says why no such consumer may start.
    pub async fn stuck_keys_obstacle(
        self,
        queue: &Queue,
        own: StuckKeys,
    ) -> Result<Option<String>, TopologyError> {
        let name = queue.name();
        let mut obstacle = "other consumers keep changing how it is consumed".to_owned();
        for _ in 0..TRIES {
            if self.stamp(queue, own).await? {
                return Ok(None);
            }
            let way_out =
                format!("if none is held any more, stop them and run `surehop held forget {name}`");
            obstacle = if own == StuckKeys::Skipped {
                format!("its consumers hold keys, so use hold_key or --hold-key too; {way_out}")
            } else if !self.stamp(queue, StuckKeys::Skipped).await? {
                format!("its consumers hold keys in another database, so use that one; {way_out}")
            } else if self.has_consumers(name).await? {
                "it has consumers that skip dead letters; stop those first".to_owned()
            } else {
                // Those consumers have left nothing that could be overtaken.
                self.forget_stuck_keys(queue).await?;
                if self.stamp(queue, own).await? {
                    return Ok(None);
                }
                continue;
            };
        }
        Ok(Some(format!("queue {name:?}: {obstacle}")))
    }

    /// False if the queue remembers something else.
    async fn stamp(self, queue: &Queue, stuck_keys: StuckKeys) -> Result<bool, TopologyError> {
        let stamp = queue.stuck_keys_stamp(stuck_keys);
        match self.declaring_channel().declare_exchange(&stamp).await? {
            Ok(()) => Ok(true),
            Err(error) if error.kind == ErrorKind::Inequivalent => Ok(false),
            Err(error) => Err(error.about(format!("exchange {:?}", stamp.name))),
        }
    }

    /// Lets the next consumer choose anew.
    pub async fn forget_stuck_keys(self, queue: &Queue) -> Result<(), TopologyError> {
        self.delete(&Topology::new().exchange(queue.stuck_keys_stamp(StuckKeys::Skipped))).await
    }
}
