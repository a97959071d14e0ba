//! Finds a queue's partitions, and changes their number.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use surehop_core::internal::Presence;
use surehop_core::{Message, Queue, Topology, TopologyError};
use surehop_producer::Producer;
use tokio::time::{Instant, sleep};

use super::{AdminError, QueueAdmin, QueueStats, Queued, Sight, Tally};

/// A consumer that had passed its checks just before has subscribed by then.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(1);

const MARKER: &str = "surehop-end-marker";
const TIME_FOR_MARKER: Duration = Duration::from_secs(30);

impl QueueAdmin {
    /// The name and the figures of each partition of `queue`. Empty if it has none.
    pub async fn partitions(&self, queue: &str) -> Result<Vec<(String, QueueStats)>, AdminError> {
        let mut partitions = Vec::new();
        // Asking for a missing queue leaves an error in the broker's log.
        if queue.ends_with(".dlq")
            || Queue::whole_of(queue).is_some()
            || queue.len() > Queue::LONGEST_PARTITIONED_NAME
        {
            return Ok(partitions);
        }
        for name in (1..=u16::MAX).map(|number| Queue::partition_name(queue, number)) {
            match self.sight(&name).await? {
                Sight::Seen(stats) => partitions.push((name, stats)),
                Sight::Hidden(_) if !partitions.is_empty() => {
                    return Err(AdminError::Broker(format!(
                        "this login has no permission on {name:?}"
                    )));
                }
                _ => break,
            }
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
        let is_resumed =
            broker.presence(&holding_topology).await.map_err(failed)? == Presence::There;
        if !self.declare_holding_queue(queue).await.map_err(failed)? {
            return refuse("a change to another number was cut short; finish that one first");
        }
        sleep(TIME_TO_SUBSCRIBE).await;
        if let Some(obstacle) = self.obstacle(queue, is_resumed).await? {
            if !is_resumed {
                broker.delete(&holding_topology).await.map_err(failed)?;
            }
            return refuse(obstacle);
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

    /// False if it exists for another number. A change to none can be finished as any other, as
    /// messages that it has met have nowhere to go.
    async fn declare_holding_queue(&self, queue: &Queue) -> Result<bool, TopologyError> {
        for change in [queue.clone(), queue.clone().without_partitions()] {
            if self
                .broker
                .declare_once(&Topology::new().queue(change.repartitioning()))
                .await?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn obstacle(
        &self,
        queue: &Queue,
        is_resumed: bool,
    ) -> Result<Option<&'static str>, AdminError> {
        let partitions = self.partitions(queue.name()).await?;
        let any =
            |count: fn(&QueueStats) -> u32| partitions.iter().any(|(_, stats)| count(stats) > 0);
        let must_be_empty = queue.has_length_limit() || queue.partition_count().is_none();
        Ok(if self.existing(queue.name()).await?.consumers > 0 || any(|stats| stats.consumers) {
            Some("it has consumers; stop them first")
        } else if must_be_empty && !is_resumed && any(|stats| stats.messages) {
            Some(
                "its partitions must be empty first, as the messages might not fit or keep their order afterwards",
            )
        } else {
            None
        })
    }

    /// A quorum queue whose leader is slow says that it is empty. So this sends a marker to its end,
    /// and goes on until that has come out.
    async fn empty(
        &self,
        from: &str,
        to: &str,
        queue_for: impl Fn(&Queued) -> String + Send + Sync,
    ) -> Result<u32, AdminError> {
        let cannot = |why: &dyn std::fmt::Display| {
            AdminError::Broker(format!("cannot move from {from} to {to}: {why}"))
        };
        let marker = Message::bytes("").header(MARKER, true).to_queue(from);
        let (marker_id, is_empty, moved) =
            (marker.id.clone(), AtomicBool::new(false), AtomicU32::new(0));
        Box::pin(Producer::new(&self.broker).publish(marker))
            .await
            .map_err(|error| cannot(&error))?;
        let copy_of = |queued: &Queued| {
            if queued.message().headers.get(MARKER).is_none() {
                moved.fetch_add(1, Relaxed);
                return queued.copy_to(&queue_for(queued));
            }
            is_empty.fetch_or(queued.message().id == marker_id, Relaxed);
            let mut dropped = Message::bytes("").to_queue(format!("{from}.nowhere"));
            dropped.mandatory = false;
            dropped
        };
        let mut moved_at = Instant::now();
        while !is_empty.load(Relaxed) {
            match Box::pin(self.pass(from).move_each(&copy_of)).await? {
                Tally { failure: Some(failure), .. } => return Err(cannot(&failure)),
                Tally { done: 1.., .. } => moved_at = Instant::now(),
                _ if moved_at.elapsed() > TIME_FOR_MARKER => {
                    return Err(cannot(&"it gives up none of its messages"));
                }
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
        Ok(moved.into_inner())
    }
}

fn refuse<T>(problem: &str) -> Result<T, AdminError> {
    Err(AdminError::Broker(format!("cannot change the queue's partitions: {problem}")))
}

fn failed(error: TopologyError) -> AdminError {
    AdminError::Broker(error.to_string())
}
