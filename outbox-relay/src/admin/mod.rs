mod counts;
mod rows;

use chrono::{DateTime, Utc};
use surehop_migrations::sql::{Rows, Session, Statement, list};
use surehop_migrations::{Database, DatabaseError, Table};
use tokio::sync::Mutex;

pub use counts::Counts;
pub use rows::{OutboxRow, RowContent, RowFilter, RowState};

use crate::store::{Inspector, MAX_LIST, Obstacle, Sql};

const PARKED: &str = "state = 'parked'";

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
    session: Mutex<Session>,
    sql: Sql,
}

impl OutboxAdmin {
    /// For `table` in a [`Database`] or a `&sqlx::Pool`.
    pub fn new(database: impl Into<Database>, table: Table) -> Self {
        let database = database.into();
        Self {
            session: Mutex::new(database.session()),
            sql: Sql { dialect: database.dialect(), table },
            database,
        }
    }

    /// Gives parked rows a fresh set of attempts, and returns how many of `ids` were parked.
    /// Once a row is sent, its key moves on.
    pub async fn retry(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        let Sql { dialect, table } = &self.sql;
        let now = dialect.deliver_at(dialect.now());
        // The time of a row that was parked for an unreadable one must be mended first.
        let time = dialect.pick("deliver_at", "deliver_at", "NULLIF(deliver_at, '')");
        let readable = format!("AND ({} IS NOT NULL OR {time} IS NULL)", dialect.due());
        let update = format!(
            "UPDATE {table} {} SET state = 'retrying', attempts = 0, deliver_at = COALESCE({time}, {now})",
            dialect.by_index("PRIMARY")
        );
        self.change(&update, &format!("{PARKED} {readable}"), ids).await
    }

    /// Deletes parked rows for good, and returns how many of `ids` were parked. Their keys move on
    /// within a few seconds.
    pub async fn discard(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        self.change(&self.sql.dialect.delete_from(&self.sql.table), PARKED, ids).await
    }

    /// Deletes timers that the relay has not taken, and returns how many of `ids` were that.
    pub async fn cancel(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        let untaken = format!("state = 'pending' AND {} IS NOT NULL", self.sql.dialect.due());
        self.change(&self.sql.dialect.delete_from(&self.sql.table), &untaken, ids).await
    }

    /// When a message was sent, if a relay that keeps [history](crate::Relay::history) sent it
    /// within the retention time.
    pub async fn sent_at(&self, message_id: &str) -> Result<Option<DateTime<Utc>>, DatabaseError> {
        let Sql { dialect, table } = &self.sql;
        let sent_at = dialect.micros_between(dialect.epoch(), "sent_at");
        let query =
            Statement::cached(format!("SELECT {sent_at} FROM {table}_sent WHERE message_id = ?"));
        let times = self.session.lock().await.integers(query.text(message_id)).await?;
        Ok(times.into_iter().min().and_then(DateTime::from_timestamp_micros))
    }

    /// What would keep a relay with this login from sending a row, or from doing that safely.
    #[doc(hidden)]
    pub async fn obstacles(&self, keeps_history: bool) -> Result<Vec<Obstacle>, DatabaseError> {
        Inspector::new(&self.database, &self.sql.table, keeps_history).obstacles(true).await
    }

    async fn change(
        &self,
        action: &str,
        condition: &str,
        ids: &[i64],
    ) -> Result<u64, DatabaseError> {
        let (mut session, mut changed) = (self.session.lock().await, 0);
        for ids in ids.chunks(MAX_LIST) {
            let ids = list(ids.iter().copied());
            let statement = format!("{action} WHERE id IN ({ids}) AND {condition}");
            changed += session.execute(Statement::once(statement)).await?;
        }
        Ok(changed)
    }

    async fn query(&self, query: Statement) -> Result<Rows, DatabaseError> {
        self.session.lock().await.query(query).await
    }
}
