//! Declares a queue's partitions, unless that would break the order of a key.
//!
//! They are not declared again after a reconnect, but at each subscription, with these checks.

use super::{Broker, Presence};
use crate::{Queue, Topology, TopologyError};

impl Broker {
    pub(super) async fn declare_partitions(&self, queue: &Queue) -> Result<(), TopologyError> {
        let refuse = |problem: &str| {
            Err(TopologyError::Invalid(format!("queue {:?}: {problem}", queue.name())))
        };
        if self.presence(&Topology::new().queue(queue.repartitioning())).await? == Presence::There {
            return refuse(
                "its partitions are being changed; let `surehop queue repartition` finish, or run it again",
            );
        }
        // Counted first, as a consumer of partitions subscribes only once they exist.
        let has_consumers = self.has_consumers(queue.name()).await?;
        if has_consumers && !self.has(&queue.roll_call()).await? {
            return refuse(
                "it has consumers that know of no partitions, and could overtake them; stop those first",
            );
        }
        if !self.declare_objects(&queue.roll_call()).await?.is_empty() {
            return refuse(
                "it has another number of partitions, and a change moves keys; mend the number, or \
                 stop its consumers and run `surehop queue repartition`",
            );
        }
        self.declare_objects(&queue.partition_topology()).await.map(drop)
    }

    #[doc(hidden)]
    pub async fn has_consumers(&self, queue: &str) -> Result<bool, TopologyError> {
        let (count, mut counted) = tokio::sync::oneshot::channel();
        let mut channel = self.declaring_channel();
        let answer = channel.call(|on| {
            let counts = on.find_queue(queue);
            Box::pin(async { counts.await.map(|counts| count.send(counts).unwrap_or_default()) })
        });
        match answer.await? {
            Err(error) if !error.is_refusal() => Err(TopologyError::Unavailable(error.text)),
            _ => Ok(counted.try_recv().is_ok_and(|counts| counts.consumers > 0)),
        }
    }
}
