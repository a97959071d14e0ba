//! What only RabbitMQ's management API shows: every queue, its whole count, and its policies.
//! `api` reads a `listed` queue, and `policies` judges what they do to it.

#[cfg(feature = "management")]
mod api;
#[cfg(not(feature = "management"))]
#[path = "no_api.rs"]
mod api;
#[cfg(feature = "management")]
mod bindings;
#[cfg(feature = "management")]
mod dead_letters;
mod dropping;
mod listed;
mod policies;
mod role;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use tracing::warn;

pub use api::Api;
pub(crate) use dropping::DroppingPolicies;
pub use listed::Listed;
pub use policies::{Harm, Severity, harms};
pub use role::Role;

/// A policy or an operator policy.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Its name.
    pub name: String,
    /// Of the policies that match a queue, only the highest counts.
    pub priority: i64,
    /// Its keys and values.
    pub definition: Map<String, Value>,
}

pub(crate) async fn warn_of_policies(
    api: &Api,
    vhost: &str,
    role_of: impl Fn(&Listed) -> Option<Role>,
) -> Vec<Harm> {
    let queues = match api.recent_queues(vhost).await {
        Ok(queues) => queues,
        Err(error) => {
            warn!(error, "cannot read the broker's policies from the management API");
            return Vec::new();
        }
    };
    // A ladder has dozens of queues with the same harm, so only the first of them is reported.
    let mut found = BTreeMap::new();
    for queue in queues.iter() {
        let Some(role) = role_of(queue) else { continue };
        for harm in harms(queue, role) {
            if harm.severity > Severity::Unknown {
                found
                    .entry((role, harm.key.clone(), queue.policy_names()))
                    .or_insert((queue, harm));
            }
        }
    }
    let mut reported = Vec::new();
    for (queue, harm) in found.into_values() {
        let policies = queue.policy_names();
        warn!(queue = queue.name, "{policies} {harm}; `surehop doctor` gives the fix");
        reported.push(harm);
    }
    reported
}
