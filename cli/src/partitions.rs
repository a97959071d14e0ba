//! Finds the partitions of the watched queues, so that each such queue shows as one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use surehop_consumer::{AdminError, Queue, QueueAdmin};
use surehop_core::internal::Listed;

use crate::summary::{PartitionSummary, QueueSummary};

pub(crate) const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Asking for a missing queue leaves an error in the broker's log. So this remembers when each queue
/// last had its partitions counted, and their number.
#[derive(Debug, Clone, Default)]
pub(crate) struct Partitions(Arc<Mutex<HashMap<String, (Instant, u16)>>>);

pub(crate) type ByName<'a> = HashMap<&'a str, &'a Listed>;

pub(crate) fn by_name(listed: &[Listed]) -> ByName<'_> {
    listed.iter().map(|queue| (&*queue.name, queue)).collect()
}

/// Whether it shows as a part of another queue.
pub(crate) fn is_partition(name: &str, listed: &ByName) -> bool {
    Queue::whole_of(name).is_some_and(|whole| listed.contains_key(whole) && has_any(whole, listed))
}

fn has_any(queue: &str, listed: &ByName) -> bool {
    listed.contains_key(&*Queue::partition_name(queue, 1))
}

impl Partitions {
    /// Gives a queue's figures its partitions, and adds their messages to its own.
    pub async fn add_to(
        &self,
        queue: &mut QueueSummary,
        admin: &QueueAdmin,
        listed: Option<&ByName<'_>>,
    ) -> Result<(), AdminError> {
        queue.partitions = self.of(admin, &queue.name, listed).await?;
        for partition in &queue.partitions {
            queue.messages = queue.messages.saturating_add(partition.messages);
        }
        Ok(())
    }

    async fn of(
        &self,
        admin: &QueueAdmin,
        queue: &str,
        listed: Option<&ByName<'_>>,
    ) -> Result<Vec<PartitionSummary>, AdminError> {
        let counted = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = match listed {
            Some(listed) => {
                let is_listed =
                    |number: &u16| listed.contains_key(&*Queue::partition_name(queue, *number));
                Some((1..=u16::MAX).take_while(is_listed).last().unwrap_or(0))
            }
            None => counted()
                .get(queue)
                .filter(|(at, _)| at.elapsed() < ASK_AGAIN_AFTER)
                .map(|(_, count)| *count),
        };
        let partitions = admin.partitions_up_to(queue, known.unwrap_or(u16::MAX)).await?;
        if known.is_none() {
            counted().insert(queue.to_owned(), (Instant::now(), partitions.len() as u16));
        }
        let summaries = (1..).zip(partitions).map(|(number, (name, stats))| PartitionSummary {
            number,
            messages: stats.messages,
            consumers: stats.consumers,
            consumer: listed.and_then(|all| all.get(&*name)?.single_active_consumer_tag.clone()),
        });
        Ok(summaries.collect())
    }
}
