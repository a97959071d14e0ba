//! Finds a queue's partitions, and changes their number.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use surehop_core::internal::amqp::{Channel, Deliveries, QueueDeclaration};
use surehop_core::{Headers, Message, Queue, Topology, TopologyError};
use surehop_producer::Producer;
use tokio::time::{Instant, sleep};

use super::{AdminError, QueueAdmin, QueueStats, Queued, Sight};

/// A consumer may have passed its checks just before the transit queue was made. After this long it
/// has subscribed, and is seen.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(1);

const MARKER: &str = "surehop-end-marker";
const TIME_FOR_MARKER: Duration = Duration::from_secs(30);

impl QueueAdmin {
    /// The name and the figures of each partition of `queue`. Empty if it has none.
    pub async fn partitions(&self, queue: &str) -> Result<Vec<(String, QueueStats)>, AdminError> {
        self.partitions_up_to(queue, u16::MAX).await
    }

    /// For a caller that knows their number, and need not ask for one more.
    #[doc(hidden)]
    pub async fn partitions_up_to(
        &self,
        queue: &str,
        most: u16,
    ) -> Result<Vec<(String, QueueStats)>, AdminError> {
        let mut partitions = Vec::new();
        // These cannot have partitions, and asking for a missing queue leaves an error in the
        // broker's log.
        if queue.ends_with(".dlq")
            || Queue::whole_of(queue).is_some()
            || queue.len() > Queue::LONGEST_PARTITIONED_NAME
        {
            return Ok(partitions);
        }
        for name in (1..=most).map(|number| Queue::partition_name(queue, number)) {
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
        // Any queue may have such a name. Partitions never exist without their roll call.
        let roll_call = Queue::new(queue).roll_call();
        if !partitions.is_empty()
            && !self.broker.declarer().has(&roll_call).await.map_err(AdminError::topology)?
        {
            partitions.clear();
        }
        Ok(partitions)
    }

    /// Gives a queue the number of [partitions](Queue::partitions) that `queue` describes, and moves
    /// the messages that wait in the old ones, in their keys' order. Says how many that were.
    ///
    /// Its consumers must be stopped, and none starts until this has ended, nor does a second change.
    /// Senders can go on. If it is cut short, call it again: nothing is lost, and a message may then come twice.
    pub async fn repartition(&self, queue: &Queue) -> Result<u32, AdminError> {
        Topology::new().queue(queue.clone()).check().map_err(AdminError::topology)?;
        self.existing(queue.name()).await?;
        let lock = format!("{}.lock", queue.repartitioning().name());
        let channel = self.channel().await?;
        let mut held = self.take_lock(&lock, &*channel).await?;
        let moved = tokio::select! {
            biased;
            _ = held.stream.next() => refuse("the connection to the broker was lost; run it again"),
            moved = Box::pin(self.change_partitions(queue)) => moved,
        };
        // It also goes with the channel, but a moment later.
        let _ = self.ask(channel.delete_queue(&lock)).await;
        moved
    }

    /// The lock is a queue that goes with its consumer. To another connection it is exclusive, and
    /// another call on this one declares it with other settings.
    async fn take_lock(&self, name: &str, channel: &dyn Channel) -> Result<Deliveries, AdminError> {
        let arguments = &Queue::classic(name).max_length(fastrand::u32(..)).all_arguments();
        let lock = QueueDeclaration { name, arguments, exclusive: true, auto_delete: true };
        match self.call(channel.declare_queue(lock)).await? {
            Ok(()) => {
                let held = self.ask(channel.consume(name, "", &Headers::default())).await;
                // Without a first consumer, it would stay for as long as the connection.
                if held.is_err() {
                    let _ = self.ask(self.channel().await?.delete_queue(name)).await;
                }
                held
            }
            Err(error) if error.is_refusal() && !error.is_access_refused() => {
                refuse("another change is running; let that one finish")
            }
            Err(error) => Err(AdminError::amqp(error)),
        }
    }

    async fn change_partitions(&self, queue: &Queue) -> Result<u32, AdminError> {
        let declarer = self.broker.declarer();
        let transit = queue.repartitioning();
        let transit_topology = Topology::new().queue(transit.clone());
        let is_resumed =
            declarer.is_being_repartitioned(queue).await.map_err(AdminError::topology)?;
        if !self.declare_transit_queue(queue).await.map_err(AdminError::topology)? {
            let stamp = self.settings(transit.name()).await?.delivery_limit();
            let number = stamp.and_then(Queue::partitions_after_change);
            let number = number.map_or("another number".into(), |number| number.to_string());
            return refuse(&format!("a change to {number} was cut short; finish that one first"));
        }
        sleep(TIME_TO_SUBSCRIBE).await;
        if let Some(obstacle) = self.obstacle(queue, is_resumed).await? {
            if !is_resumed {
                declarer.delete(&transit_topology).await.map_err(AdminError::topology)?;
            }
            return refuse(obstacle);
        }

        self.remove_old_partitions(queue, transit.name()).await?;
        if queue.partition_count().is_some() {
            declarer.stamp_partition_count(queue).await.map_err(AdminError::topology)?;
            declarer
                .declare_once(&queue.partition_topology())
                .await
                .map_err(AdminError::topology)?;
        }
        let by_key =
            |queued: &Queued| queue.partition_for(queued.message().ordering_key.as_deref());
        let moved = self.empty(transit.name(), "its partitions", by_key).await?;
        declarer.delete(&transit_topology).await.map_err(AdminError::topology)?;
        Ok(moved)
    }

    /// False if it exists for a change to another number.
    ///
    /// One that exists for a change to no partitions is taken too. If that change has met messages,
    /// it cannot end, as they have no partition to go to. The operator frees them with any number.
    async fn declare_transit_queue(&self, queue: &Queue) -> Result<bool, TopologyError> {
        for target in [queue.clone(), queue.clone().without_partitions()] {
            let transit = Topology::new().queue(target.repartitioning());
            let differences = self.broker.declarer().declare_once(&transit).await?;
            if differences.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Why the change cannot go on.
    async fn obstacle(
        &self,
        queue: &Queue,
        is_resumed: bool,
    ) -> Result<Option<&'static str>, AdminError> {
        let partitions = self.partitions(queue.name()).await?;
        let intake = self.existing(queue.name()).await?;
        if intake.consumers > 0 || partitions.iter().any(|(_, stats)| stats.consumers > 0) {
            return Ok(Some("it has consumers; stop them first"));
        }
        let must_be_empty = queue.has_length_limit() || queue.partition_count().is_none();
        let has_messages = partitions.iter().any(|(_, stats)| stats.messages > 0);
        if must_be_empty && has_messages && !is_resumed {
            return Ok(Some(
                "its partitions must be empty first, as the messages might not fit or keep their \
                 order afterwards",
            ));
        }
        Ok(None)
    }

    /// Empties each into the transit queue, and deletes it.
    ///
    /// The roll call has the old number, and goes last. So a change that is resumed can tell by it
    /// whether the partitions that it finds are the old ones or the new.
    async fn remove_old_partitions(&self, queue: &Queue, transit: &str) -> Result<(), AdminError> {
        let declarer = self.broker.declarer();
        let roll_call = queue.roll_call();
        let has_old_number = declarer.has(&roll_call).await.map_err(AdminError::topology)?
            && !declarer.stamp_partition_count(queue).await.map_err(AdminError::topology)?;
        if !has_old_number {
            return Ok(());
        }
        // From the last, as the search for partitions ends at the first that is missing.
        for (name, _) in self.partitions(queue.name()).await?.iter().rev() {
            self.empty(name, transit, |_| transit.to_owned()).await?;
            let channel = self.channel().await?;
            self.ask(channel.delete_queue(name)).await?;
        }
        declarer.delete(&roll_call).await.map_err(AdminError::topology)?;
        Ok(())
    }

    /// Moves each message to the queue that `queue_for` names, and says how many that were. `to` is
    /// what an error calls those queues.
    ///
    /// A quorum queue whose leader is slow says that it is empty. So this sends a marker to the
    /// queue's end, and goes on until that has come out.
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
        let marker_id = marker.id.clone();
        let producer = Producer::new(&self.broker);
        Box::pin(producer.publish(marker)).await.map_err(|error| cannot(&error))?;

        let is_empty = AtomicBool::new(false);
        let moved = AtomicU32::new(0);
        let copy_of = |queued: &Queued| {
            if queued.message().headers.get(MARKER).is_none() {
                moved.fetch_add(1, Relaxed);
                return queued.copy_to(&queue_for(queued));
            }
            // A run that was cut short may have left a marker too, which is not at the end.
            if queued.message().id == marker_id {
                is_empty.store(true, Relaxed);
            }
            // A pass takes a message out only for a confirmed copy, so a marker's goes nowhere.
            let mut unrouted = Message::bytes("").to_queue(format!("{from}.nowhere"));
            unrouted.mandatory = false;
            unrouted
        };
        let mut moved_at = Instant::now();
        while !is_empty.load(Relaxed) {
            let tally = Box::pin(self.pass(from).move_each(&copy_of)).await?;
            if let Some(failure) = tally.failure {
                return Err(cannot(&failure));
            }
            if tally.done > 0 {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > TIME_FOR_MARKER {
                return Err(cannot(&"it gives up none of its messages"));
            } else {
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(moved.into_inner())
    }
}

fn refuse<T>(problem: &str) -> Result<T, AdminError> {
    Err(AdminError::Broker(format!("cannot change the queue's partitions: {problem}")))
}
