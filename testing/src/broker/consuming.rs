//! From a queue to its consumers, and their acks.

use std::time::Duration;

use surehop_core::Headers;
use surehop_core::internal::amqp::Incoming;
use surehop_core::internal::header;

use super::dead_letters::Reason;
use super::queue::{Consumer, Stored};
use super::refusal::{Refusal, Result};
use super::server::{ChannelId, Notice, Server, Unacked};

/// Messages that come within this time of each other are reordered.
const GATHER: Duration = Duration::from_millis(3);

#[derive(Clone, Copy)]
pub(super) enum Settlement {
    Ack,
    Requeue,
    Reject,
}

impl Server {
    pub(super) fn consume(
        &mut self,
        channel: ChannelId,
        queue: &str,
        tag: String,
        arguments: &Headers,
    ) -> Result<()> {
        let mut consumer = Consumer {
            channel,
            tag,
            prefetch: self.channel(channel).prefetch,
            unacked: 0,
            priority: 0,
            timeout: self.switches.consumer_timeout,
        };
        let is_before_4_3 = self.switches.is_before_4_3;
        let found = self.queue_for(channel, queue)?;
        for (name, value) in arguments.iter() {
            match (name, value.as_i64()) {
                ("x-consumer-timeout", Some(_)) if is_before_4_3 => {}
                ("x-consumer-timeout", Some(millis)) => {
                    consumer.timeout = Duration::from_millis(millis.unsigned_abs());
                }
                ("x-priority", Some(priority)) if found.settings.has_single_active_consumer => {
                    consumer.priority = priority;
                }
                _ => return Err(Refusal::NotModelled(format!("the consumer argument {name}"))),
            }
        }
        found.add_consumer(consumer);
        self.gather(queue);
        self.serve(queue);
        Ok(())
    }

    pub(super) fn cancel(&mut self, channel: ChannelId, consumer_tag: String) {
        let queues = self.remove_consumers(|one| one.channel == channel && one.tag == consumer_tag);
        (self.channel(channel).send)(Notice::Cancelled { consumer_tag });
        queues.iter().for_each(|queue| self.serve(queue));
    }

    /// Gives the queues that have lost a consumer.
    pub(super) fn remove_consumers(&mut self, leaves: impl Fn(&Consumer) -> bool) -> Vec<String> {
        let mut touched = Vec::new();
        for (name, queue) in &mut self.queues {
            if queue.consumers.iter().any(&leaves) {
                queue.consumers.retain(|consumer| !leaves(consumer));
                touched.push(name.clone());
            }
        }
        for name in &touched {
            if self.queues[name].auto_delete && self.queues[name].consumers.is_empty() {
                self.delete_queue(name);
            }
        }
        touched
    }

    pub(super) fn get(&mut self, channel: ChannelId, name: &str) -> Result<Option<Incoming>> {
        let queue = self.queue_for(channel, name)?;
        if queue.settings.is_quorum && queue.settings.has_single_active_consumer {
            return Err(Refusal::other("RESOURCE_LOCKED - it has a single active consumer"));
        }
        let Some(stored) = queue.pop() else { return Ok(None) };
        Ok(Some(self.hand_out(channel, name, None, self.switches.consumer_timeout, stored)))
    }

    pub(super) fn settle(
        &mut self,
        channel: ChannelId,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
    ) -> Result<()> {
        let unacked = &mut self.channel(channel).unacked;
        let means_all = multiple && tag == 0;
        if !means_all && !unacked.contains_key(&tag) {
            return Err(Refusal::other(format!(
                "PRECONDITION_FAILED - unknown delivery tag {tag}"
            )));
        }
        let first = if multiple { 0 } else { tag };
        let last = if means_all { u64::MAX } else { tag };
        let settled: Vec<_> = unacked.extract_if(first..=last, |_, _| true).collect();
        let mut touched = Vec::new();
        for (_, delivery) in settled {
            touched.push(delivery.queue.clone());
            self.settle_one(channel, delivery, settlement);
        }
        touched.dedup();
        touched.iter().for_each(|queue| self.serve(queue));
        Ok(())
    }

    fn settle_one(&mut self, channel: ChannelId, mut delivery: Unacked, settlement: Settlement) {
        let Some(queue) = self.queues.get_mut(&delivery.queue) else { return };
        let had_it = |one: &&mut Consumer| {
            one.channel == channel && Some(&one.tag) == delivery.consumer_tag.as_ref()
        };
        if let Some(consumer) = queue.consumers.iter_mut().find(had_it) {
            consumer.unacked -= 1;
        }
        // Were retries doubled too, each round would have twice as many as the last.
        let is_retry = delivery.stored.message.headers.get(header::RETRY_QUEUE).is_some();
        let loses_ack = self.switches.delivers_twice && !delivery.stored.was_doubled && !is_retry;
        match settlement {
            Settlement::Ack if loses_ack => {
                delivery.stored.was_doubled = true;
                self.put_back(delivery);
            }
            Settlement::Ack => {}
            Settlement::Requeue => self.take_back(delivery, self.switches.is_before_4_3),
            Settlement::Reject => {
                self.dead_letter(&delivery.queue, delivery.stored.message, Reason::Rejected);
            }
        }
    }

    /// `counts` says whether it comes nearer to the delivery limit.
    pub(super) fn take_back(&mut self, mut delivery: Unacked, counts: bool) {
        delivery.stored.acquired_count += 1;
        delivery.stored.delivery_count += u64::from(counts);
        self.put_back(delivery);
    }

    fn put_back(&mut self, Unacked { queue: name, stored, .. }: Unacked) {
        let Some(queue) = self.queues.get_mut(&name) else { return };
        if queue.settings.delivery_limit.is_some_and(|limit| stored.delivery_count > limit) {
            self.dead_letter(&name, stored.message, Reason::DeliveryLimit);
        } else {
            let mut stored = stored;
            stored.redelivered = true;
            queue.put_back(stored);
        }
    }

    /// Holds a queue's deliveries back for a moment, if they are to be reordered.
    pub(super) fn gather(&mut self, name: &str) {
        if self.switches.reorders_keys
            && let Some(queue) = self.queues.get_mut(name).filter(|one| !one.consumers.is_empty())
        {
            queue.gathers_until.get_or_insert(self.now + GATHER);
        }
    }

    /// Delivers what consumers have room for, and dead-letters what has expired.
    pub(super) fn serve(&mut self, name: &str) {
        let now = self.now;
        while let Some(queue) = self.queues.get_mut(name) {
            if queue.gathers_until.take_if(|until| *until <= now).is_some() {
                queue.reverse_keys();
            }
            let place = queue.consumer_with_room().filter(|_| queue.gathers_until.is_none());
            // A message with a TTL of zero still reaches a consumer that is ready for it.
            let expired_by = if place.is_some() { now - Duration::from_nanos(1) } else { now };
            if let Some(expired) = queue.pop_expired(expired_by) {
                self.dead_letter(name, expired.message, Reason::Expired);
                continue;
            }
            let Some(place) = place else { return };
            let Some(stored) = queue.pop() else { return };
            let consumer = &mut queue.consumers[place];
            consumer.unacked += 1;
            let Consumer { channel, timeout, .. } = *consumer;
            let consumer_tag = consumer.tag.clone();
            if !queue.settings.has_single_active_consumer {
                queue.consumers.rotate_left(place + 1);
            }
            let incoming =
                Box::new(self.hand_out(channel, name, Some(consumer_tag.clone()), timeout, stored));
            (self.channel(channel).send)(Notice::Delivery { consumer_tag, incoming });
        }
    }

    fn hand_out(
        &mut self,
        channel: ChannelId,
        queue: &str,
        consumer_tag: Option<String>,
        timeout: Duration,
        stored: Stored,
    ) -> Incoming {
        let (mut message, redelivered) = (stored.message.clone(), stored.redelivered);
        let is_quorum = self.queues[queue].settings.is_quorum;
        if is_quorum && stored.delivery_count > 0 {
            message.headers.insert("x-delivery-count", stored.delivery_count as i64);
        }
        if is_quorum && stored.acquired_count > 0 && !self.switches.is_before_4_3 {
            message.headers.insert("x-acquired-count", stored.acquired_count as i64);
        }
        let overdue_at = self.now.checked_add(timeout).filter(|_| is_quorum);
        let channel = self.channel(channel);
        channel.last_tag += 1;
        let unacked = Unacked { queue: queue.to_owned(), consumer_tag, overdue_at, stored };
        channel.unacked.insert(channel.last_tag, unacked);
        Incoming { tag: channel.last_tag, redelivered, message }
    }
}
