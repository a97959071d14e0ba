//! Finds and deletes the wait queues, such as a ladder's exits and tiers, that stay behind when
//! their destination is deleted.

use std::collections::HashSet;
use std::time::Duration;

use surehop_consumer::{AdminError, Broker, Topology, TopologyError};
use surehop_core::internal::{Destination, Listed, Presence};
use tokio::time::sleep;

use crate::{Deployment, DiscoveryError};

/// A quorum queue reports its count every five seconds.
const UNTIL_COUNTED: Duration = Duration::from_secs(11);

/// A wait queue whose destination is gone.
pub(crate) struct Orphan {
    pub name: String,
    /// False if the management API has no count for it.
    pub is_empty: bool,
    topology: Topology,
}

impl Deployment {
    /// The ladder's empty wait queues whose destination is gone. It needs the management API.
    pub async fn unused_wait_queues(&self) -> Result<Vec<String>, DiscoveryError> {
        let (_, orphans) = self.empty_orphans().await?;
        Ok(orphans.into_iter().map(|orphan| orphan.name).collect())
    }

    /// Deletes those of `names` that are still [unused](Self::unused_wait_queues), and returns them.
    /// That takes some seconds, in which the broker counts them again.
    ///
    /// From the start of the call, delayed messages for their destinations are parked.
    pub async fn delete_unused_wait_queues(
        &self,
        names: &[String],
    ) -> Result<Vec<String>, DiscoveryError> {
        let (broker, mut orphans) = self.empty_orphans().await?;
        orphans.retain(|orphan| names.contains(&orphan.name));
        if orphans.is_empty() {
            return Ok(Vec::new());
        }
        // A quorum queue cannot be deleted "if empty". So each is unbound first and counted again,
        // and those that are no longer unused get their bindings back.
        let unbind_and_recount = async {
            for orphan in &orphans {
                broker.declarer().delete(&orphan.topology.only_bindings()).await.map_err(failed)?;
            }
            sleep(UNTIL_COUNTED).await;
            self.unused_wait_queues().await
        };
        let still_unused = unbind_and_recount.await;
        let mut deleted = Vec::new();
        for Orphan { name, topology, .. } in orphans {
            if still_unused.as_ref().is_ok_and(|unused| unused.contains(&name)) {
                broker.declarer().delete(&topology).await.map_err(failed)?;
                deleted.push(name);
            } else {
                broker.declarer().declare_once(&topology).await.map_err(failed)?;
            }
        }
        still_unused.map(|_| deleted)
    }

    async fn empty_orphans(&self) -> Result<(&Broker, Vec<Orphan>), DiscoveryError> {
        let needed = || {
            DiscoveryError::Management(
                "it is needed to count the delays that wait; set SUREHOP_MANAGEMENT_URL".into(),
            )
        };
        let (broker, listed) =
            self.broker.as_ref().zip(self.discover().await?).ok_or_else(needed)?;
        let mut orphans = self.orphans(broker, &listed).await.map_err(failed)?;
        orphans.retain(|orphan| orphan.is_empty);
        Ok((broker, orphans))
    }

    pub(crate) async fn orphans(
        &self,
        broker: &Broker,
        listed: &[Listed],
    ) -> Result<Vec<Orphan>, TopologyError> {
        let names: HashSet<_> = listed.iter().map(|queue| &queue.name).collect();
        let mut orphans = Vec::new();
        for queue in listed {
            let Some((topology, destination)) = queue.last_piece_of(&self.ladder) else { continue };
            let is_gone = match &destination {
                Destination::Queue(name) => !names.contains(name),
                exchange => {
                    broker.declarer().presence(&exchange.as_existing()).await? == Presence::Missing
                }
            };
            if is_gone {
                orphans.push(Orphan {
                    name: queue.name.clone(),
                    is_empty: queue.messages == Some(0),
                    topology,
                });
            }
        }
        Ok(orphans)
    }
}

fn failed(error: TopologyError) -> DiscoveryError {
    AdminError::Broker(error.to_string()).into()
}
