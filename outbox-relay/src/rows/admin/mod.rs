mod counts;
mod listing;
mod row;
mod statements;

use chrono::{DateTime, Utc};
use surehop_migrations::internal::{Draft, Rows, Session, Sql, Statement};
use surehop_migrations::{Database, DatabaseError, Table};
use tokio::sync::Mutex;

pub use counts::Counts;
pub use row::{OutboxRow, RowContent, RowFilter, RowState};

use crate::rows::MAX_LIST;
use crate::rows::store::{Inspector, Obstacle};
use statements::{Change, Statements};

/// Shows and mends an outbox table, from any process and whether or not a relay runs.
///
/// If a call's future is dropped, some of its rows may be changed. Repeating it is harmless.
///
/// ```no_run
/// # use surehop_outbox_relay::{Database, DatabaseError, OutboxAdmin, Table};
/// # async fn run(database: Database) -> Result<(), DatabaseError> {
/// let counts = OutboxAdmin::new(database, Table::default()).counts().await?;
/// println!("{} rows wait, and {} are parked", counts.backlog(), counts.parked);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct OutboxAdmin {
    database: Database,
    pub(crate) session: Mutex<Session>,
    statements: Statements,
}

impl OutboxAdmin {
    /// For `table` in a [`Database`] or a `&sqlx::Pool`.
    pub fn new(database: impl Into<Database>, table: Table) -> Self {
        let database = database.into();
        Self {
            session: Mutex::new(database.session()),
            statements: Statements { dialect: database.dialect(), table },
            database,
        }
    }

    /// Gives parked rows a fresh set of attempts, and returns how many of `ids` were parked.
    /// Once a row is sent, its key moves on.
    pub async fn retry(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        self.change(Change::Retry, ids).await
    }

    /// Deletes parked rows for good, and returns how many of `ids` were parked. Their keys move on
    /// within a few seconds.
    pub async fn discard(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        self.change(Change::Discard, ids).await
    }

    /// Deletes timers that the relay has not taken, and returns how many of `ids` were that.
    pub async fn cancel(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        self.change(Change::Cancel, ids).await
    }

    /// When a message was sent, if a relay that keeps [history](crate::Relay::history) sent it
    /// within the retention time.
    pub async fn sent_at(&self, message_id: &str) -> Result<Option<DateTime<Utc>>, DatabaseError> {
        let query = self.statements.find_in_history(message_id);
        let times = self.session.lock().await.integers(query).await?;
        Ok(times.into_iter().min().and_then(DateTime::from_timestamp_micros))
    }

    /// What would keep a relay with this login from sending a row, or from doing that safely.
    #[doc(hidden)]
    pub async fn obstacles(&self, keeps_history: bool) -> Result<Vec<Obstacle>, DatabaseError> {
        Inspector::new(&self.database, &self.statements.table, keeps_history).obstacles(true).await
    }

    async fn change(&self, change: Change, ids: &[i64]) -> Result<u64, DatabaseError> {
        let (mut session, mut changed) = (self.session.lock().await, 0);
        for ids in ids.chunks(MAX_LIST) {
            changed += session.execute(self.statements.change(change, ids)).await?;
        }
        Ok(changed)
    }

    pub(crate) fn table(&self) -> &Table {
        &self.statements.table
    }

    pub(crate) fn draft(&self, sql: Sql) -> Draft {
        self.statements.draft(sql)
    }

    pub(crate) async fn query(&self, query: Statement) -> Result<Rows, DatabaseError> {
        self.session.lock().await.query(query).await
    }
}
