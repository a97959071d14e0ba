//! A binding's filter means what it says only on the type of exchange that it was written for.

use std::collections::BTreeSet;

use super::Presence;
use super::declarer::Declarer;
use crate::{Exchange, Topology, TopologyError};

const OF_THE_DELAY_PLUGIN: &str = "x-delayed-message";

impl Declarer<'_> {
    /// Whether an exchange is known to be one of the x-delay plugin's.
    pub async fn is_delay_exchange(self, name: &str) -> Result<bool, TopologyError> {
        Ok(self.type_of_existing(name).await?.as_deref() == Some(OF_THE_DELAY_PLUGIN))
    }

    /// Refuses a binding that would pass other messages than it says, before any is made.
    pub(super) async fn check_bindings(self, topology: &Topology) -> Result<(), TopologyError> {
        for name in BTreeSet::from_iter(topology.bindings.iter().map(|one| &one.exchange)) {
            let bindings = || topology.bindings.iter().filter(|one| one.exchange == *name);
            let declared_before =
                || self.broker.0.declared.with(|all| all.described_exchange(name));
            let actual = match topology.described_exchange(name).or_else(declared_before) {
                Some(described) => self.type_as_described(&described).await?,
                None if bindings().any(|one| one.has_filter()) => {
                    self.type_of_existing(name).await?
                }
                None => None,
            };
            if let Some(actual) = actual {
                bindings().try_for_each(|binding| binding.check_filter(&actual))?;
            }
        }
        Ok(())
    }

    async fn type_as_described(
        self,
        described: &Exchange,
    ) -> Result<Option<String>, TopologyError> {
        let wanted = described.amqp_type();
        match self.declaring_channel().exchange_type(described).await? {
            // The plugin's exchange routes by a type that the broker does not tell.
            Some(actual) if actual != wanted && actual != OF_THE_DELAY_PLUGIN => {
                Err(TopologyError::Invalid(format!(
                    "exchange {:?} exists with the type {actual:?}, and its bindings are written for \
                     {wanted:?}; describe it as it is, or use another name",
                    described.name
                )))
            }
            actual => Ok(actual),
        }
    }

    /// `None` if it is missing, or this login may not ask.
    async fn type_of_existing(self, name: &str) -> Result<Option<String>, TopologyError> {
        // The guess would create it.
        let by_name = Topology::new().exchange(Exchange::existing(name));
        if name.is_empty() || self.presence(&by_name).await? != Presence::There {
            return Ok(None);
        }
        self.declaring_channel().exchange_type(&Exchange::topic(name)).await
    }
}
