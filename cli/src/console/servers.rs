//! The database and the broker, either of which a console may lack.

use std::time::Duration;

use axum::http::StatusCode;
use surehop_consumer::{AdminError, HeldKeys, QueueAdmin, QueueStats, Sagas};
use surehop_outbox_relay::OutboxAdmin;

use super::refusal::Refusal;
use crate::Deployment;

const DEPTH_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Servers {
    pub deployment: Deployment,
    outbox: Option<OutboxAdmin>,
}

impl Servers {
    pub fn new(deployment: Deployment) -> Self {
        Self { outbox: deployment.outbox_admin(), deployment }
    }

    pub fn outbox(&self) -> Result<&OutboxAdmin, Refusal> {
        self.outbox.as_ref().ok_or_else(Refusal::no_database)
    }

    /// For long work, which must not keep the pages waiting.
    pub fn own_outbox(&self) -> Result<OutboxAdmin, Refusal> {
        self.deployment.outbox_admin().ok_or_else(Refusal::no_database)
    }

    pub fn held_keys(&self) -> Result<HeldKeys, Refusal> {
        self.deployment.held_keys().ok_or_else(Refusal::no_database)
    }

    pub fn sagas(&self) -> Result<Sagas, Refusal> {
        let (database, table) = self.deployment.outbox.clone().ok_or_else(Refusal::no_database)?;
        Ok(Sagas::new(database).beside(table))
    }

    /// The management API alone can count them.
    pub fn has_queues(&self) -> bool {
        self.deployment.broker.is_some() || self.deployment.api().is_some()
    }

    pub fn queues(&self) -> Result<QueueAdmin, Refusal> {
        self.deployment.queue_admin().ok_or_else(Refusal::no_broker)
    }

    /// What a queue and its partitions have now.
    pub async fn depth(&self, queue: &str) -> Result<QueueStats, Refusal> {
        let admin = self.queues()?;
        let count = async {
            let mut stats =
                admin.stats(queue).await?.ok_or_else(|| AdminError::NoQueue(queue.into()))?;
            if !queue.ends_with(".dlq") {
                for (_, partition) in admin.partitions(queue).await? {
                    stats.messages = stats.messages.saturating_add(partition.messages);
                }
            }
            Ok(stats)
        };
        let silent = |_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, "The broker does not answer.");
        tokio::time::timeout(DEPTH_TIMEOUT, count).await.map_err(silent)?
    }
}
