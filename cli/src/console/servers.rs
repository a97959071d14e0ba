//! The database and the broker, either of which a console may lack.

use surehop_consumer::{HeldKeys, QueueAdmin, Sagas};
use surehop_outbox_relay::OutboxAdmin;

use super::page::Refusal;
use crate::Deployment;

pub(super) struct Servers {
    pub deployment: Deployment,
    outbox: Option<OutboxAdmin>,
}

impl Servers {
    pub fn new(deployment: Deployment) -> Self {
        let outbox =
            deployment.outbox.clone().map(|(database, table)| OutboxAdmin::new(database, table));
        Self { deployment, outbox }
    }

    pub fn outbox(&self) -> Result<&OutboxAdmin, Refusal> {
        self.outbox.as_ref().ok_or_else(no_database)
    }

    pub fn held_keys(&self) -> Result<HeldKeys, Refusal> {
        self.deployment.held_keys().ok_or_else(no_database)
    }

    pub fn sagas(&self) -> Result<Sagas, Refusal> {
        let (database, table) = self.deployment.outbox.clone().ok_or_else(no_database)?;
        Ok(Sagas::new(database).beside(table))
    }

    pub fn queues(&self) -> Result<QueueAdmin, Refusal> {
        self.deployment.queue_admin().ok_or_else(|| {
            Refusal::missing("The console has no broker. Start it with AMQP_URL set.")
        })
    }
}

fn no_database() -> Refusal {
    Refusal::missing("The console has no database. Start it with DATABASE_URL set.")
}
