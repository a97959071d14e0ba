use std::time::Duration;

use serde::{Serialize, Serializer};
use surehop_migrations::DatabaseError;

use super::OutboxAdmin;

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
    /// Rows that are *behind*: they wait for an earlier row of their ordering key.
    pub held: u64,
    /// Rows that wait for an operator.
    pub parked: u64,
    /// How long the oldest row of the [backlog](Self::backlog) has waited.
    #[serde(rename = "backlog_age_seconds", serialize_with = "seconds")]
    pub backlog_age: Duration,
    /// The relay that holds the lease.
    pub active_relay: Option<String>,
    /// Why that relay says that it sends nothing, if it does.
    pub relay_trouble: Option<String>,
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
    /// Why a capture has stopped, if one has.
    #[doc(hidden)]
    pub async fn why_log_stopped(&self) -> Result<Option<String>, DatabaseError> {
        let Some(query) = self.statements.why_log_stopped() else { return Ok(None) };
        let row = self.query(query).await?.pop();
        Ok(row.map(|row| row.lossy_text(0)).transpose()?.flatten())
    }

    /// Counts the rows in each state.
    pub async fn counts(&self) -> Result<Counts, DatabaseError> {
        let row =
            self.query(self.statements.count()).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let mut numbers = [0; 8];
        for (column, number) in numbers.iter_mut().enumerate() {
            *number = row.optional_integer(column)?.unwrap_or(0).max(0).unsigned_abs();
        }
        let [ready, due_timers, timers, retrying, deferred, behind, parked, backlog_age] = numbers;
        let holder = row.lossy_text(numbers.len())?;
        let mut lines = holder.iter().flat_map(|holder| holder.splitn(2, '\n')).map(str::to_owned);
        Ok(Counts {
            ready: ready + due_timers,
            scheduled: timers.saturating_sub(due_timers),
            retrying,
            deferred,
            held: behind,
            parked,
            backlog_age: Duration::from_micros(backlog_age),
            active_relay: lines.next(),
            relay_trouble: lines.next(),
        })
    }
}
