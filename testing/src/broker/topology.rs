//! Declaring, binding and deleting.

use std::collections::btree_map::Entry;

use surehop_core::Headers;
use surehop_core::internal::amqp::{ErrorKind, QueueCounts};

use super::exchange::{Binding, Exchange, Target};
use super::queue::Queue;
use super::refusal::{Refusal, Result};
use super::server::{ChannelId, Notice, Server};

/// A queue as a client declares it.
pub(super) struct NewQueue {
    pub name: String,
    pub arguments: Headers,
    pub exclusive: bool,
    pub auto_delete: bool,
}

impl Server {
    pub(super) fn declare_exchange(
        &mut self,
        name: &str,
        kind: &str,
        with: &Headers,
    ) -> Result<()> {
        let new = Exchange::new(kind, with)?;
        match self.exchanges.get(name) {
            Some(old) if old.kind != new.kind => Err(Refusal::inequivalent("type", name, None)),
            Some(old) if old.alternate != new.alternate => {
                let current = old.alternate.clone().map(Into::into);
                Err(Refusal::inequivalent("alternate-exchange", name, current.as_ref()))
            }
            Some(_) => Ok(()),
            None => check_unreserved(name).map(|()| drop(self.exchanges.insert(name.into(), new))),
        }
    }

    pub(super) fn exchange(&mut self, name: &str) -> Result<&mut Exchange> {
        self.exchanges.get_mut(name).ok_or_else(|| Refusal::no_exchange(name))
    }

    pub(super) fn delete_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.unbind_all(&Target::Exchange(name.to_owned()));
    }

    pub(super) fn declare_queue(&mut self, channel: ChannelId, declared: NewQueue) -> Result<()> {
        let NewQueue { name, arguments, exclusive, auto_delete } = declared;
        let owner = exclusive.then_some(self.channel(channel).connection);
        let new = Queue::new(arguments, owner, auto_delete)?;
        if let Entry::Vacant(place) = self.queues.entry(name.clone()) {
            check_unreserved(&name)?;
            place.insert(new);
            return Ok(());
        }
        let old = self.queue_for(channel, &name)?;
        if old.owner != new.owner {
            return Err(locked(&name));
        }
        let mut names = new.arguments.iter().chain(old.arguments.iter()).map(|(name, _)| name);
        let differing = names.find(|name| old.arguments.get(name) != new.arguments.get(name));
        match differing {
            Some(setting) => Err(Refusal::inequivalent(setting, &name, old.arguments.get(setting))),
            None if old.auto_delete == auto_delete => Ok(()),
            None => Err(Refusal::inequivalent("auto_delete", &name, Some(&old.auto_delete.into()))),
        }
    }

    /// The queue, if this channel may use it.
    pub(super) fn queue_for(&mut self, channel: ChannelId, name: &str) -> Result<&mut Queue> {
        let connection = self.channel(channel).connection;
        let queue = self.queues.get_mut(name).ok_or_else(|| Refusal::no_queue(name))?;
        if queue.owner.is_some_and(|owner| owner != connection) {
            return Err(locked(name));
        }
        Ok(queue)
    }

    pub(super) fn count(&mut self, channel: ChannelId, name: &str) -> Result<QueueCounts> {
        let queue = self.queue_for(channel, name)?;
        let hides_standbys = queue.settings.is_quorum && queue.settings.has_single_active_consumer;
        let consumers = queue.consumers.len().min(if hides_standbys { 1 } else { usize::MAX });
        Ok(QueueCounts { messages: queue.depth(), consumers: consumers as u32 })
    }

    pub(super) fn purge(&mut self, channel: ChannelId, name: &str) -> Result<u32> {
        let queue = self.queue_for(channel, name)?;
        let count = queue.depth() + std::mem::take(&mut queue.stranded).len() as u32;
        while queue.pop().is_some() {}
        Ok(count)
    }

    pub(super) fn delete_queue(&mut self, name: &str) {
        let Some(queue) = self.queues.remove(name) else { return };
        self.unbind_all(&Target::Queue(name.to_owned()));
        for consumer in queue.consumers {
            (self.channel(consumer.channel).send)(Notice::Cancelled { consumer_tag: consumer.tag });
        }
        // Their tags stay good, but they must not return to a new queue of the same name.
        let unacked = self.channels.values_mut().flat_map(|channel| channel.unacked.values_mut());
        unacked.filter(|one| one.queue == name).for_each(|one| one.queue.clear());
    }

    pub(super) fn bind(&mut self, exchange: &str, binding: Binding) -> Result<()> {
        match &binding.target {
            Target::Queue(name) if !self.queues.contains_key(name) => {
                return Err(Refusal::no_queue(name));
            }
            Target::Queue(_) => {}
            Target::Exchange(name) => drop(self.exchange(name)?),
        }
        let bindings = &mut self.exchange(exchange)?.bindings;
        if !bindings.contains(&binding) {
            bindings.push(binding);
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, exchange: &str, binding: &Binding) {
        if let Some(exchange) = self.exchanges.get_mut(exchange) {
            exchange.bindings.retain(|other| other != binding);
        }
    }

    /// Adds or removes a plain binding, as an operator does. False if it cannot be added yet.
    pub fn set_binding(&mut self, exchange: &str, key: &str, queue: &str, is_bound: bool) -> bool {
        let (target, arguments) = (Target::Queue(queue.to_owned()), Headers::default());
        let binding = Binding { target, key: key.to_owned(), arguments };
        self.unbind(exchange, &binding);
        !is_bound || self.bind(exchange, binding).is_ok()
    }

    fn unbind_all(&mut self, target: &Target) {
        for exchange in self.exchanges.values_mut() {
            exchange.bindings.retain(|binding| binding.target != *target);
        }
    }
}

fn check_unreserved(name: &str) -> Result<()> {
    if name.starts_with("amq.") {
        let text = format!("ACCESS_REFUSED - the name '{name}' has the reserved prefix 'amq.'");
        return Err(Refusal::AsRabbit(ErrorKind::AccessRefused, text));
    }
    Ok(())
}

fn locked(name: &str) -> Refusal {
    Refusal::other(format!("RESOURCE_LOCKED - the queue '{name}' is exclusive to a connection"))
}
