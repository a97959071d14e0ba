//! What an inbox is set to, and the builder's methods that set it.

use std::time::Duration;

use surehop_migrations::Table;

use super::Inbox;
use super::statements::Statements;
use crate::identity::Key;
use crate::{Delivery, Payload};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug)]
pub(crate) struct Settings {
    pub statements: Statements,
    pub key: Key,
    pub retention: Duration,
    /// If the inbox runs a saga, it also deletes that saga's completed instances.
    pub saga: Option<crate::saga::Statements>,
}

impl Settings {
    pub fn new(consumer: &str) -> Self {
        Self {
            statements: Statements::new(consumer),
            key: Key::default(),
            retention: DEFAULT_RETENTION,
            saga: None,
        }
    }
}

impl<A, P, Calls> Inbox<A, P, Calls> {
    /// Tells duplicates by a business key. Without one, a message with no id, or with the id of
    /// another message, is dead-lettered.
    pub fn key<T: Payload, K: ToString>(
        mut self,
        key: impl Fn(&Delivery<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        self.settings.key = Key::extracted(key);
        self
    }

    /// How long a handled message is remembered. Of the inboxes with one name, the longest counts.
    /// Default: 7 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention.min(LONGEST_RETENTION);
        self
    }

    /// Keeps no statement prepared, for a pooler in transaction mode such as PgBouncer.
    pub fn through_pooler(mut self) -> Self {
        self.settings.statements.pooler = true;
        self
    }

    /// Uses the inbox in the schema of this outbox table, where `migrate` has put it.
    pub fn beside(mut self, outbox: Table) -> Self {
        self.settings.statements.outbox = outbox;
        self
    }
}
