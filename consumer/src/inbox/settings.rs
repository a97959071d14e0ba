use std::time::Duration;

use super::statements::Statements;
use crate::key::Key;

pub(super) const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug)]
pub(crate) struct Settings {
    pub statements: Statements,
    pub key: Key,
    pub retention: Duration,
    /// For the completed instances that it cleans up too.
    pub saga: Option<crate::saga::Statements>,
}

impl Settings {
    pub fn new(consumer: &str) -> Self {
        let retention = Duration::from_secs(7 * 86_400);
        Self { statements: Statements::new(consumer), key: Key::default(), retention, saga: None }
    }
}

/// The builder's methods, for each kind of `Inbox`.
macro_rules! setters {
    () => {
        /// Tells duplicates by a business key. Without one, a message with no id is dead-lettered.
        pub fn key<T: $crate::Payload, K: ToString>(
            mut self,
            key: impl Fn(&$crate::Delivery<T>) -> K + Send + Sync + 'static,
        ) -> Self {
            self.settings.key = $crate::key::Key::extracted(key);
            self
        }

        /// How long a handled message is remembered. Default: 7 days.
        pub fn retention(mut self, retention: std::time::Duration) -> Self {
            self.settings.retention = retention.min($crate::inbox::settings::LONGEST_RETENTION);
            self
        }

        /// Keeps no statement prepared, for a pooler in transaction mode such as PgBouncer.
        pub fn through_pooler(mut self) -> Self {
            self.settings.statements.pooler = true;
            self
        }

        /// Uses the inbox in the schema of this outbox table, where `migrate` has put it.
        pub fn beside(mut self, outbox: surehop_migrations::Table) -> Self {
            self.settings.statements.outbox = outbox;
            self
        }
    };
}

pub(super) use setters;
