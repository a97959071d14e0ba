use surehop_core::internal::stable_hash;
use surehop_migrations::internal::{Draft, Sql, Sqlx, explained};
use surehop_migrations::{Database, DatabaseError, Table};

/// The table in which held keys wait, `surehop_inbox_held`: for
/// [`Consumer::hold_key`](crate::Consumer::hold_key), and for operators.
///
/// ```no_run
/// # use surehop_consumer::{HeldFilter, HeldKeys};
/// # async fn run(pool: sqlx::PgPool) -> Result<(), surehop_consumer::DatabaseError> {
/// let held = HeldKeys::new(&pool);
/// for queue in held.counts().await? {
///     println!("{}: {} keys wait for an operator", queue.queue, queue.parked_keys);
/// }
/// for key in held.list(&HeldFilter::new().queue("ledger").parked(), 100).await? {
///     println!("{}: {}", key.key, key.reason);
///     held.replay(key.id).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct HeldKeys {
    pub(super) database: Database,
    outbox: Table,
    pub(super) max_messages: u64,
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

    pub(super) fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.database.dialect(), &self.outbox)
    }
}

impl<D: Into<Database>> From<D> for HeldKeys {
    fn from(database: D) -> Self {
        Self::new(database)
    }
}

/// What the table knows a key by. If two keys have one hash, they only wait for each other.
pub(super) fn key_hash(key: &str) -> i64 {
    stable_hash(&[key.as_bytes()])
}

/// The error, and what to do about it.
pub(super) fn explain(error: &DatabaseError) -> String {
    explained::<Sqlx>(
        error,
        "SELECT, INSERT, UPDATE and DELETE on surehop_inbox_held, and on its _queues and _parts",
    )
}
