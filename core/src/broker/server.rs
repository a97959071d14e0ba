use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::dialer::Dialer;
use super::version::Version;
use crate::Topology;
use crate::management::{self, Api, DroppingPolicies, Harm, Listed, Role};

/// Asking takes a connection, and an upgrade changes the answer.
const VERSION_LASTS: Duration = Duration::from_secs(60);

/// What is known of the RabbitMQ at the other end: its vhost, its version and its management API.
#[derive(Debug)]
pub struct Server {
    dialer: Arc<Dialer>,
    management: OnceLock<Api>,
    dropping_policies: DroppingPolicies,
    /// With the time at which the server gave it.
    version: Mutex<Option<(Version, Instant)>>,
}

impl Server {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self {
            dialer,
            management: OnceLock::new(),
            dropping_policies: DroppingPolicies::default(),
            version: Mutex::default(),
        }
    }

    /// The virtual host in the URL.
    pub fn vhost(&self) -> &str {
        &self.dialer.nodes.vhost
    }

    /// The version of RabbitMQ at the first address that answers.
    pub async fn version(&self) -> Option<Version> {
        let mut known = self.version.lock().await;
        if known.as_ref().is_none_or(|(_, asked)| asked.elapsed() > VERSION_LASTS) {
            *known = self.dialer.version().await.map(|text| (Version(text), Instant::now()));
        }
        known.as_ref().map(|(version, _)| version.clone())
    }

    /// The management API, if one was given.
    pub fn management(&self) -> Option<&Api> {
        self.management.get()
    }

    /// Has no effect if there is a management API already.
    pub fn use_management(&self, api: Api) {
        let _ = self.management.set(api);
    }

    /// A policy that would drop what is put in these wait queues or dead-letter queues, if the
    /// management API shows one.
    pub async fn dropping_policy(&self, queues: &[Topology]) -> Option<String> {
        let api = self.management()?;
        let queues = queues.iter().flat_map(|topology| &topology.queues);
        let asked = queues.map(|queue| self.dropping_policies.of(api, self.vhost(), queue.name()));
        join_all(Vec::from_iter(asked)).await.into_iter().flatten().next()
    }

    /// Logs what policies do to the queues to which `role_of` gives a role, and returns that.
    /// Without the management API there is nothing to see.
    pub async fn warn_of_policies(&self, role_of: impl Fn(&Listed) -> Option<Role>) -> Vec<Harm> {
        match self.management() {
            Some(api) => management::warn_of_policies(api, self.vhost(), role_of).await,
            None => Vec::new(),
        }
    }
}
