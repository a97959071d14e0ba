use std::time::Duration;

use super::declaring_channel::DeclaringChannel;
use super::{Broker, Presence, Refusals};
use crate::amqp::ErrorKind;
use crate::{Difference, Exchange, Queue, Topology, TopologyError};

/// While one connection creates a quorum queue, the broker may tell another that its node is down.
const QUEUE_STARTS_WITHIN: Duration = Duration::from_secs(5);

/// Declares, looks for and deletes a broker's exchanges, queues and bindings, and recalls what the
/// application has declared.
#[derive(Debug, Clone, Copy)]
pub struct Declarer<'a> {
    pub(super) broker: &'a Broker,
}

impl<'a> Declarer<'a> {
    /// Declares `topology` now, and not again after a reconnect.
    pub async fn declare_once(self, topology: &Topology) -> Result<Vec<Difference>, TopologyError> {
        topology.check()?;
        let mut differences = self.declare_objects(topology).await?;
        for queue in topology.queues.iter().filter(|queue| queue.partition_count().is_some()) {
            // One with other settings may have no single active consumer, and then keeps no order.
            if !differences.iter().any(|difference| difference.name == queue.name) {
                differences.extend(Box::pin(self.declare_partitions(queue)).await?);
            }
        }
        Ok(differences)
    }

    /// Whether all the queues and exchanges of `topology` exist.
    pub async fn presence(self, topology: &Topology) -> Result<Presence, TopologyError> {
        let mut channel = self.declaring_channel();
        let mut presence = Presence::There;
        for object in topology.objects() {
            match channel.presence(&object).await? {
                Presence::There => {}
                Presence::Missing => return Ok(Presence::Missing),
                Presence::Hidden => presence = Presence::Hidden,
            }
        }
        Ok(presence)
    }

    /// Whether no queue or exchange of `topology` is known to be missing.
    pub async fn has(self, topology: &Topology) -> Result<bool, TopologyError> {
        Ok(self.presence(topology).await? != Presence::Missing)
    }

    /// Deletes the bindings, the queues with their messages, and the exchanges.
    pub async fn delete(self, topology: &Topology) -> Result<(), TopologyError> {
        let mut channel = self.declaring_channel();
        for object in topology.objects().iter().rev() {
            channel.delete(object).await?;
        }
        Ok(())
    }

    /// The destinations that the broker has lately refused. Declaring one takes it off the list.
    pub fn refusals(self) -> &'a Refusals {
        &self.broker.0.refusals
    }

    /// The declared description of a queue.
    pub fn declared_queue(self, name: &str) -> Option<Queue> {
        self.broker.0.declared.with(|declared| declared.queue_named(name))
    }

    /// The declared bindings that a queue loses if it is deleted.
    pub fn declared_bindings(self, queue: &str) -> Topology {
        self.broker.0.declared.with(|declared| declared.bindings_of(queue))
    }

    /// Declares an exchange whose settings stand for a value. False if it exists with another.
    pub(super) async fn stamp(self, stamp: &Exchange) -> Result<bool, TopologyError> {
        match self.declaring_channel().declare_exchange(stamp).await? {
            Ok(()) => Ok(true),
            Err(error) if error.kind == ErrorKind::Inequivalent => Ok(false),
            Err(error) => Err(error.about(format!("exchange {:?}", stamp.name))),
        }
    }

    pub(super) async fn declare_objects(
        self,
        topology: &Topology,
    ) -> Result<Vec<Difference>, TopologyError> {
        let mut channel = self.declaring_channel();
        channel.reach().await?;
        let mut differences = Vec::new();
        for object in topology.objects() {
            differences.extend(channel.declare(&object, QUEUE_STARTS_WITHIN).await?);
            if let Some(destination) = object.as_destination() {
                self.refusals().forget(&destination);
            }
        }
        Ok(differences)
    }

    /// It is on the consuming connection: an alarm never blocks that, and exclusive queues must
    /// belong to it.
    pub(super) fn declaring_channel(self) -> DeclaringChannel<'a> {
        DeclaringChannel::new(self.broker.links().consuming())
    }
}
