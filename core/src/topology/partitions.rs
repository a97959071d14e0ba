//! The names and the layout of a partitioned queue.
//!
//! Senders reach the queue `Q` itself, its *intake*. One consumer at a time passes each message on to
//! the partition of its key. So every route keeps a key's order, whichever client sends,
//! and the number of partitions is known only to consumers.

use super::queue::NO_DELIVERY_LIMIT;
use super::{Exchange, Queue, Topology};
use crate::names::stable_hash;

const MOST_PARTITIONS: u16 = 256;
const INFIX: &str = ".part-";

/// A number of partitions as it is stamped on an object of the broker, with 0 for none.
///
/// AMQP can store nothing but an object's settings, and cannot read those back. But the broker refuses
/// to declare an object again with other settings. So the number goes into a setting where it changes
/// nothing, and declaring the object tells whether it is the number on the broker.
///
/// Objects that exist have these values, so they must never change.
#[derive(Clone, Copy)]
struct CountStamp(u16);

impl CountStamp {
    /// For a queue. No message comes back often enough to reach any of these limits.
    fn as_delivery_limit(self) -> u32 {
        NO_DELIVERY_LIMIT + u32::from(self.0)
    }

    /// For an exchange. No exchange of this name exists, so it routes nothing.
    fn as_alternate_of(self, exchange: &str) -> String {
        format!("{exchange}.{}", self.0)
    }
}

#[doc(hidden)]
impl Queue {
    /// In bytes. It leaves room for the names that are made from it.
    pub const LONGEST_PARTITIONED_NAME: usize = 200;

    pub fn partition_count(&self) -> Option<u16> {
        self.partitions
    }

    pub fn without_partitions(self) -> Self {
        Self { partitions: None, ..self }
    }

    /// Partitions count from 1. Each has this queue's settings, and its dead-letter queue.
    pub fn partition(&self, number: u16) -> Self {
        let dead_letters = self.dead_letter_settings().queue(self.dead_letter_queue().name);
        Self {
            name: Self::partition_name(&self.name, number),
            partitions: None,
            single_active_consumer: true,
            existing: false,
            dead_letters: Some(dead_letters),
            ..self.clone()
        }
    }

    pub fn partition_name(queue: &str, number: u16) -> String {
        format!("{queue}{INFIX}{number}")
    }

    /// The queue that `name` would be a partition of.
    pub fn whole_of(name: &str) -> Option<&str> {
        let (whole, number) = name.rsplit_once(INFIX)?;
        number.parse::<u16>().is_ok().then_some(whole)
    }

    /// The name of the partition for a message. Messages that wait in partitions rely on this rule.
    pub fn partition_for(&self, key: Option<&str>) -> String {
        let count = self.partitions.unwrap_or(1);
        let index = match key {
            Some(key) => (stable_hash(&[key.as_bytes()]) % i64::from(count)) as u16,
            None => fastrand::u16(..count),
        };
        Self::partition_name(&self.name, index + 1)
    }

    /// The exchange on which its consumers hear of each other.
    pub fn roll_call_name(&self) -> String {
        format!("{}.partitions", self.name)
    }

    pub fn roll_call(&self) -> Topology {
        Topology::new().exchange(self.roll_call_exchange())
    }

    /// The *transit queue*, through which the partitions' messages go while their number changes to
    /// this queue's. No consumer starts while it exists. It is stamped with the new number, so a
    /// change that was cut short cannot be finished with another.
    pub fn repartitioning(&self) -> Self {
        Self::terminal(format!("{}.repartitioning", self.name))
            .delivery_limit(self.count_stamp().as_delivery_limit())
            .single_active_consumer()
    }

    /// The number that a transit queue with this delivery limit is stamped with.
    pub fn partitions_after_change(delivery_limit: i64) -> Option<u16> {
        delivery_limit.checked_sub(NO_DELIVERY_LIMIT.into())?.try_into().ok()
    }

    /// The partitions, without the intake.
    pub fn partition_topology(&self) -> Topology {
        let numbers = 1..=self.partitions.unwrap_or_default();
        numbers.map(|number| self.partition(number)).fold(Topology::new(), Topology::queue)
    }

    pub fn has_length_limit(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }
}

#[doc(hidden)]
impl Topology {
    pub fn queue_named(&self, name: &str) -> Option<Queue> {
        self.queues.iter().find(|queue| queue.name == name).cloned()
    }
}

impl Queue {
    /// It is stamped with the number of partitions, so no consumer starts with another.
    pub(crate) fn roll_call_exchange(&self) -> Exchange {
        let name = self.roll_call_name();
        let stamp = self.count_stamp().as_alternate_of(&name);
        Exchange::fanout(name).alternate(stamp)
    }

    fn count_stamp(&self) -> CountStamp {
        CountStamp(self.partitions.unwrap_or(0))
    }

    pub(super) fn partition_problem(&self) -> Option<&'static str> {
        let count = self.partitions?;
        if !(1..=MOST_PARTITIONS).contains(&count) {
            Some("partitions must be from 1 to 256")
        } else if !self.is_quorum() {
            Some("partitions are quorum queues; leave the type out")
        } else if self.name.len() > Self::LONGEST_PARTITIONED_NAME {
            Some("the name of a partitioned queue can take up to 200 bytes")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_partition_never_changes() {
        let queue = Queue::new("ledger").partitions(16);
        assert_eq!(queue.partition_for(Some("order-7")), "ledger.part-6");
        assert_eq!(Queue::whole_of("ledger.part-6"), Some("ledger"));
        assert_eq!(queue.partition(6).dead_letter_route(), queue.dead_letter_route());
    }

    #[test]
    fn the_stamps_of_a_count_never_change() {
        let limit =
            |queue: Queue| queue.repartitioning().all_arguments().integer("x-delivery-limit");
        assert_eq!(limit(Queue::new("ledger").partitions(16)), Some(1_000_000_016));
        assert_eq!(limit(Queue::new("ledger")), Some(1_000_000_000));
        assert_eq!(CountStamp(16).as_alternate_of("ledger.partitions"), "ledger.partitions.16");
    }
}
