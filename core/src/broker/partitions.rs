//! Declares a queue's partitions, unless that would break the order of a key.
//!
//! They are not declared again after a reconnect, but at each subscription, with these checks.

use super::{Broker, Presence};
use crate::{Difference, Queue, Topology, TopologyError};

impl Broker {
    /// What keeps them from being declared is a difference, named as the roll call. A sender can go on.
    pub(super) async fn declare_partitions(
        &self,
        queue: &Queue,
    ) -> Result<Option<Difference>, TopologyError> {
        let obstacle = self.partition_obstacle(queue).await?;
        if obstacle.is_none() {
            self.declare_objects(&queue.partition_topology()).await?;
        }
        Ok(obstacle.map(|detail| Difference { name: queue.roll_call_name(), detail }))
    }

    /// Why no consumer may start on the partitions that `queue` describes.
    #[doc(hidden)]
    pub async fn partition_obstacle(&self, queue: &Queue) -> Result<Option<String>, TopologyError> {
        let holding = Topology::new().queue(queue.repartitioning());
        let obstacle = if self.presence(&holding).await? == Presence::There {
            "its partitions are being changed; let `surehop queue repartition` finish, or run it again"
        // Counted first, as a consumer of partitions subscribes only once they exist.
        } else if self.has_consumers(queue.name()).await? && !self.has(&queue.roll_call()).await? {
            "it has consumers that know of no partitions, and could overtake them; stop those first"
        } else if !self.declare_objects(&queue.roll_call()).await?.is_empty() {
            "it has another number of partitions, and a change moves keys; mend the number, or \
             stop its consumers and run `surehop queue repartition`"
        } else {
            return Ok(None);
        };
        Ok(Some(format!("queue {:?}: {obstacle}", queue.name())))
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
