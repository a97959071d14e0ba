//! Declares a queue's partitions, unless that would break the order of a key.
//!
//! They are not declared again after a reconnect, but at each subscription, with these checks.

use super::Presence;
use super::declarer::Declarer;
use crate::amqp::QueueCounts;
use crate::{Difference, Queue, Topology, TopologyError};

impl Declarer<'_> {
    /// An obstacle is no error, as a sender that declares the queue can go on in spite of it. It comes
    /// back as a difference under the roll call's name, at which a consumer refuses to start.
    pub(super) async fn declare_partitions(
        self,
        queue: &Queue,
    ) -> Result<Option<Difference>, TopologyError> {
        let obstacle = self.partition_obstacle(queue).await?;
        if obstacle.is_none() {
            self.declare_objects(&queue.partition_topology()).await?;
        }
        Ok(obstacle.map(|detail| Difference { name: queue.roll_call_name(), detail }))
    }

    /// Why no consumer may start on the partitions that `queue` describes.
    pub async fn partition_obstacle(self, queue: &Queue) -> Result<Option<String>, TopologyError> {
        let obstacle = if self.is_being_repartitioned(queue).await? {
            "its partitions are being changed; let `surehop queue repartition` finish, or run it again"
        } else if self.has_consumers_without_partitions(queue).await? {
            "it has consumers that know of no partitions, and could overtake them; stop those first"
        } else if !self.stamp_partition_count(queue).await? {
            "it has another number of partitions, and a change moves keys; mend the number, or \
             stop its consumers and run `surehop queue repartition`"
        } else {
            return Ok(None);
        };
        Ok(Some(format!("queue {:?}: {obstacle}", queue.name())))
    }

    /// Declares the roll call with the number of partitions that `queue` describes. False if it exists
    /// with another.
    pub async fn stamp_partition_count(self, queue: &Queue) -> Result<bool, TopologyError> {
        self.stamp(&queue.roll_call_exchange()).await
    }

    /// Whether a change of its number of partitions runs, or was cut short.
    pub async fn is_being_repartitioned(self, queue: &Queue) -> Result<bool, TopologyError> {
        let transit = Topology::new().queue(queue.repartitioning());
        Ok(self.presence(&transit).await? == Presence::There)
    }

    async fn has_consumers_without_partitions(self, queue: &Queue) -> Result<bool, TopologyError> {
        // In this order: a consumer of partitions declares the roll call before it subscribes, so one
        // that starts between the two questions is not taken for the other kind.
        Ok(self.has_consumers(queue.name()).await? && !self.has(&queue.roll_call()).await?)
    }

    /// False for a queue that is missing, or that this login may not see.
    pub async fn has_consumers(self, queue: &str) -> Result<bool, TopologyError> {
        Ok(self.counts(queue).await?.is_some_and(|counts| counts.consumers > 0))
    }

    /// `None` for a queue that is missing, or that this login may not see.
    pub async fn counts(self, queue: &str) -> Result<Option<QueueCounts>, TopologyError> {
        let (count, mut counted) = tokio::sync::oneshot::channel();
        let mut channel = self.declaring_channel();
        let answer = channel.call(|on| {
            let counts = on.find_queue(queue);
            Box::pin(async { counts.await.map(|counts| count.send(counts).unwrap_or_default()) })
        });
        match answer.await? {
            Err(error) if !error.is_refusal() => Err(TopologyError::Unavailable(error.text)),
            _ => Ok(counted.try_recv().ok()),
        }
    }
}
