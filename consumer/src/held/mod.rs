//! Keys that wait in the database, behind a message that is parked or has a long backoff.
//!
//! The table is a queue for each key, and a key is held while it has a row. The consumer's `store` adds
//! each arrival of such a key at its end. Any instance may `replay` a key's first row, under a lease,
//! and deletes it when it is handled. So releasing a key is no step of its own, and cannot race with
//! an arrival. `admin` is the operator's side.

mod admin;
mod envelope;
mod lookups;
mod replay;
mod store;

use std::sync::Arc;

use surehop_core::internal::stable_hash;
use surehop_migrations::internal::{Draft, Sql};
use surehop_migrations::{Database, Table};

pub use admin::{HeldCounts, HeldFilter, HeldKey};

use crate::engine::Holds;

/// The table in which held keys wait, `surehop_inbox_held`: for
/// [`Consumer::hold_key`](crate::Consumer::hold_key), and for operators.
///
/// ```no_run
/// # use surehop_consumer::{HeldFilter, HeldKeys};
/// # async fn run(pool: sqlx::PgPool) -> Result<(), surehop_consumer::DatabaseError> {
/// let held = HeldKeys::new(&pool);
/// for key in held.list(&HeldFilter::new().queue("ledger").parked(), 100).await? {
///     println!("{}: {}", key.key, key.reason);
///     held.replay(key.id).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct HeldKeys {
    database: Database,
    outbox: Table,
    max_messages: u64,
}

impl HeldKeys {
    /// In a [`Database`] or a `&sqlx::Pool`, where `migrate` has made the table.
    pub fn new(database: impl Into<Database>) -> Self {
        Self { database: database.into(), outbox: Table::default(), max_messages: 100_000 }
    }

    /// Uses the table in the schema of this outbox table.
    pub fn beside(mut self, outbox: Table) -> Self {
        self.outbox = outbox;
        self
    }

    /// About the most messages that one queue may have here. At that, further ones stay unacked,
    /// and the consumer warns. Default: 100,000.
    pub fn max_messages(mut self, messages: u64) -> Self {
        self.max_messages = messages.max(1);
        self
    }

    pub(crate) fn open(self, vhost: &str, queue: &str) -> Arc<dyn Holds> {
        Arc::new(store::Store::new(self, vhost, queue))
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.database.dialect(), &self.outbox)
    }
}

impl<D: Into<Database>> From<D> for HeldKeys {
    fn from(database: D) -> Self {
        Self::new(database)
    }
}

/// Two keys with one hash would only wait for each other.
fn key_hash(key: &str) -> i64 {
    stable_hash(&[key.as_bytes()])
}
