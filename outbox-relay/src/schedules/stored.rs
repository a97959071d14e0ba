//! A schedule's row, which a person may have typed.

use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_migrations::internal::Row;
use surehop_producer::{InvalidMessage, Timing};

pub(super) type Time = DateTime<Utc>;

/// The columns with which every listing of schedules begins.
pub(super) const COLUMNS: usize = 12;

#[derive(Debug)]
pub(super) struct Stored {
    pub id: i64,
    pub version: i64,
    pub name: String,
    pub cron: Option<String>,
    pub zone: String,
    pub every: Option<Duration>,
    pub catch_up: usize,
    pub is_paused: bool,
    /// When an extra run was asked for.
    pub run_at: Option<Time>,
    pub last_run: Option<Time>,
    pub timed_since: Time,
    pub done_until: Time,
}

impl Stored {
    pub fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let millis = |count: i64| Duration::from_millis(count.max(0).unsigned_abs());
        Ok(Self {
            id: row.integer(0)?,
            version: row.integer(1)?,
            name: row.lossy_text(2)?.unwrap_or_default(),
            cron: row.lossy_text(3)?,
            zone: row.lossy_text(4)?.unwrap_or_default(),
            every: row.optional_integer(5)?.map(millis),
            catch_up: row.integer(6)?.clamp(0, 1000) as usize,
            is_paused: row.integer(7)? != 0,
            run_at: time(row, 8)?,
            last_run: time(row, 9)?,
            timed_since: time(row, 10)?.unwrap_or_default(),
            done_until: time(row, 11)?.unwrap_or_default(),
        })
    }

    /// Its timing, and the first occurrence that is not yet enqueued.
    pub fn upcoming(&self) -> Result<(Timing, Time), InvalidMessage> {
        let timing = match (&self.cron, self.every) {
            (Some(expression), None) => Timing::stored_cron(expression, &self.zone)?,
            (None, Some(interval)) => Timing::every(interval)?,
            _ => return Err(InvalidMessage::new("schedule", "it needs either cron or every_ms")),
        };
        let next = timing.next(self.timed_since, self.done_until);
        Ok((timing, next.ok_or_else(|| InvalidMessage::new("schedule", "it never fires"))?))
    }
}

pub(super) fn time(row: &dyn Row, column: usize) -> sqlx::Result<Option<Time>> {
    Ok(row.optional_integer(column)?.and_then(DateTime::from_timestamp_micros))
}
