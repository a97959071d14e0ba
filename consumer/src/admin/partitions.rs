//! Finds a queue's partitions, and changes their number.

use std::time::Duration;

use surehop_core::internal::Presence;
use surehop_core::{Queue, Topology, TopologyError};

use super::{AdminError, QueueAdmin, QueueStats, Queued, Sight, Tally};

/// A consumer that had passed its checks just before has subscribed by then.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(1);

impl QueueAdmin {
    /// The name and the figures of each partition of `queue`. Empty if it has none.
    pub async fn partitions(&self, queue: &str) -> Result<Vec<(String, QueueStats)>, AdminError> {
        let mut partitions = Vec::new();
        // Asking for a missing queue leaves an error in the broker's log.
        if queue.ends_with(".dlq") || Queue::whole_of(queue).is_some() || queue.len() > 200 {
            return Ok(partitions);
        }
        for name in (1..=u16::MAX).map(|number| Queue::partition_name(queue, number)) {
            let Sight::Seen(stats) = self.sight(&name).await? else { break };
            partitions.push((name, stats));
        }
        Ok(partitions)
    }

    /// Gives a queue the number of [partitions](Queue::partitions) that `queue` describes, and moves
    /// the messages that wait in the old ones, in their keys' order. Says how many that were.
    ///
    /// Its consumers must be stopped, and none starts until this has ended. Senders can go on. If it is
    /// cut short, call it again: nothing is lost, and a message may then come twice.
    pub async fn repartition(&self, queue: &Queue) -> Result<u32, AdminError> {
        let broker = &self.broker;
        Topology::new().queue(queue.clone()).check().map_err(failed)?;
        self.existing(queue.name()).await?;
        let holding = queue.repartitioning();
        let holding_topology = Topology::new().queue(holding.clone());
        let old = self.partitions(queue.name()).await?;
        let waiting = old.iter().any(|(_, stats)| stats.messages > 0);
        let is_resumed =
            broker.presence(&holding_topology).await.map_err(failed)? == Presence::There;
        if !is_resumed && waiting && (queue.has_length_limit() || queue.partition_count().is_none())
        {
            return refuse(
                "its partitions must be empty first, as the messages might not fit or keep their order afterwards",
            );
        }
        if !broker.declare_once(&holding_topology).await.map_err(failed)?.is_empty() {
            return refuse("a change to another number was cut short; finish that one first");
        }
        tokio::time::sleep(TIME_TO_SUBSCRIBE).await;
        if self.is_consumed(queue.name()).await? {
            if !is_resumed {
                broker.delete(&holding_topology).await.map_err(failed)?;
            }
            return refuse("it has consumers; stop them first");
        }

        // The exchange has the new number only once all the old partitions are empty and gone.
        let roll_call = queue.roll_call();
        let has_roll_call = broker.has(&roll_call).await.map_err(failed)?;
        if has_roll_call && !broker.declare_once(&roll_call).await.map_err(failed)?.is_empty() {
            for (name, _) in self.partitions(queue.name()).await?.iter().rev() {
                self.empty(name, holding.name(), |_| holding.name().to_owned()).await?;
                let channel = self.channel().await?;
                self.ask(channel.delete_queue(name)).await?;
            }
            broker.delete(&roll_call).await.map_err(failed)?;
        }
        if queue.partition_count().is_some() {
            broker.declare_once(&roll_call).await.map_err(failed)?;
            broker.declare_once(&queue.partition_topology()).await.map_err(failed)?;
        }
        let by_key =
            |queued: &Queued| queue.partition_for(queued.message().ordering_key.as_deref());
        let moved = self.empty(holding.name(), "its partitions", by_key).await?;
        broker.delete(&holding_topology).await.map_err(failed)?;
        Ok(moved)
    }

    async fn is_consumed(&self, queue: &str) -> Result<bool, AdminError> {
        let mut partitions = self.partitions(queue).await?.into_iter();
        Ok(self.existing(queue).await?.consumers > 0
            || partitions.any(|(_, stats)| stats.consumers > 0))
    }

    async fn empty(
        &self,
        from: &str,
        to: &str,
        queue_for: impl Fn(&Queued) -> String + Send + Sync,
    ) -> Result<u32, AdminError> {
        let mut moved = 0;
        while self.existing(from).await?.messages > 0 {
            let Tally { done, failure, .. } =
                Box::pin(self.pass(from).move_each(&queue_for)).await?;
            if let Some(failure) = failure {
                return Err(AdminError::Broker(format!(
                    "cannot move from {from} to {to}: {failure}"
                )));
            }
            if done == 0 {
                return Err(AdminError::Broker(format!("{from} gives up none of its messages")));
            }
            moved += done;
        }
        Ok(moved)
    }
}

fn refuse<T>(problem: &str) -> Result<T, AdminError> {
    Err(AdminError::Broker(format!("cannot change the queue's partitions: {problem}")))
}

fn failed(error: TopologyError) -> AdminError {
    AdminError::Broker(error.to_string())
}
