use std::time::Duration;

use serde::{Serialize, Serializer};
use surehop_migrations::DatabaseError;
use surehop_migrations::sql::Statement;

use super::OutboxAdmin;
use crate::schedule::State;
use crate::store::Sql;

/// What an outbox table holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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
    #[serde(rename = "backlog_age_seconds", serialize_with = "seconds")]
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

fn seconds<S: Serializer>(age: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(age.as_secs_f64())
}

impl OutboxAdmin {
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
        let holder =
            format!("(SELECT holder FROM {table}_lease WHERE expires_at > {now} AND holder <> '')");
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
}
