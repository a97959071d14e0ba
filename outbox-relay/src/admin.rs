use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_migrations::sql::{Row, Rows, Session, Statement, list};
use surehop_migrations::{Database, DatabaseError, Table};
use tokio::sync::Mutex;

use crate::schedule::State;
use crate::store::{MAX_LIST, Sql};

/// Shows and mends an outbox table, from any process and whether or not a relay runs.
#[derive(Debug)]
pub struct OutboxAdmin {
    session: Mutex<Session>,
    sql: Sql,
}

/// What an outbox table holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Rows that can go now, timers that are due among them.
    pub ready: u64,
    /// Timers that are not due yet.
    pub scheduled: u64,
    /// Rows that failed and will be tried again.
    pub retrying: u64,
    /// Rows that wait for a full queue or a rate limit.
    pub deferred: u64,
    /// Rows that wait behind another row of their ordering key.
    pub held: u64,
    /// Rows that wait for an operator.
    pub parked: u64,
    /// How long the oldest row of the [backlog](Self::backlog) has waited.
    pub backlog_age: Duration,
    /// The relay that holds the lease.
    pub active_relay: Option<String>,
}

impl Counts {
    /// The rows that should have gone by now: all but the scheduled and the parked.
    pub fn backlog(&self) -> u64 {
        self.ready + self.retrying + self.deferred + self.held
    }
}

/// A row that the relay has given up on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedRow {
    /// The row's id, by which to retry or discard it.
    pub id: i64,
    /// Its message id.
    pub message_id: String,
    /// Its exchange.
    pub exchange: String,
    /// Its routing key.
    pub routing_key: String,
    /// The key whose later rows it holds up.
    pub ordering_key: Option<String>,
    /// How often it failed.
    pub attempts: u32,
    /// Why it failed last.
    pub reason: String,
    /// When it was enqueued, or fell due if it was a timer.
    pub created_at: DateTime<Utc>,
}

impl OutboxAdmin {
    /// For `table` in a [`Database`] or a `&sqlx::Pool`.
    pub fn new(database: impl Into<Database>, table: Table) -> Self {
        let database = database.into();
        Self {
            session: Mutex::new(database.session()),
            sql: Sql { dialect: database.dialect(), table },
        }
    }

    /// Counts the rows in each state.
    pub async fn counts(&self) -> Result<Counts, DatabaseError> {
        let sql @ Sql { dialect, table } = &self.sql;
        let (now, due) = (dialect.now(), dialect.due());
        let age = |oldest: String| dialect.micros_between(&format!("({oldest})"), now);
        let (overdue, retrying) = (sql.due(State::Pending), sql.timed(State::Retrying));
        let [deferred, held, parked] =
            [State::Deferred, State::Held, State::Parked].map(|state| sql.in_state(state));
        let counted = [
            &sql.ready(),
            &overdue,
            &sql.timed(State::Pending),
            &retrying,
            &deferred,
            &held,
            &parked,
        ];
        let columns: Vec<_> = (counted.iter().map(|rows| format!("(SELECT COUNT(*) {rows})")))
            .chain([age(format!("SELECT created_at {} {} LIMIT 1", sql.ready(), sql.by_id()))])
            .chain([age(format!("SELECT MIN({due}) {overdue}"))])
            .chain(
                [&retrying, &deferred, &held]
                    .map(|rows| age(format!("SELECT MIN(created_at) {rows}"))),
            )
            .collect();
        let holder = format!("(SELECT holder FROM {table}_lease WHERE expires_at > {now})");
        let rows = self
            .query(Statement::cached(format!("SELECT {}, {holder}", columns.join(", "))))
            .await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let numbers = (0..columns.len())
            .map(|column| Ok(row.optional_integer(column)?.unwrap_or(0).max(0).unsigned_abs()))
            .collect::<sqlx::Result<Vec<u64>>>()?;
        let (counts, ages) = numbers.split_at(counted.len());
        Ok(Counts {
            ready: counts[0] + counts[1],
            scheduled: counts[2].saturating_sub(counts[1]),
            retrying: counts[3],
            deferred: counts[4],
            held: counts[5],
            parked: counts[6],
            backlog_age: Duration::from_micros(ages.iter().copied().max().unwrap_or(0)),
            active_relay: row.lossy_text(columns.len())?,
        })
    }

    /// Up to `limit` parked rows with an id above `after`, oldest first. Start with 0.
    pub async fn parked(&self, after: i64, limit: u32) -> Result<Vec<ParkedRow>, DatabaseError> {
        let dialect = self.sql.dialect;
        let query = format!(
            "SELECT id, message_id, exchange, routing_key, ordering_key, attempts, last_error, {} \
             {} AND waits_for = 0 AND id > ? ORDER BY id LIMIT ?",
            dialect.micros_between(dialect.epoch(), "created_at"),
            self.sql.in_state(State::Parked)
        );
        let rows =
            self.query(Statement::cached(query).integer(after).integer(limit.into())).await?;
        Ok(rows.iter().map(|row| parked_row(&**row)).collect::<sqlx::Result<_>>()?)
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
        self.change_parked(&update, &readable, ids).await
    }

    /// Deletes parked rows for good, and returns how many of `ids` were parked. Their keys move on
    /// within a few seconds.
    pub async fn discard(&self, ids: &[i64]) -> Result<u64, DatabaseError> {
        self.change_parked(&self.sql.dialect.delete_from(&self.sql.table), "", ids).await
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

    async fn change_parked(
        &self,
        action: &str,
        also: &str,
        ids: &[i64],
    ) -> Result<u64, DatabaseError> {
        let (mut session, mut changed) = (self.session.lock().await, 0);
        for ids in ids.chunks(MAX_LIST) {
            let ids = list(ids.iter().copied());
            let statement = format!("{action} WHERE id IN ({ids}) AND state = 'parked' {also}");
            changed += session.execute(Statement::once(statement)).await?;
        }
        Ok(changed)
    }

    async fn query(&self, query: Statement) -> Result<Rows, DatabaseError> {
        self.session.lock().await.query(query).await
    }
}

fn parked_row(row: &dyn Row) -> sqlx::Result<ParkedRow> {
    let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
    Ok(ParkedRow {
        id: row.integer(0)?,
        message_id: text(1)?,
        exchange: text(2)?,
        routing_key: text(3)?,
        ordering_key: row.lossy_text(4)?,
        attempts: u32::try_from(row.integer(5)?).unwrap_or_default(),
        reason: text(6)?,
        created_at: DateTime::from_timestamp_micros(row.integer(7)?).unwrap_or_default(),
    })
}
