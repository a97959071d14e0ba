//! What an operator sees of schedules, and does to them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::{Row, sql};
use surehop_producer::{Message, Outbox, OutboxError, Schedule, ScheduleChange};

use super::stored::{COLUMNS, Stored};
use crate::OutboxAdmin;
use crate::rows::store::message;

/// A schedule as it stands.
///
/// ```no_run
/// # use surehop_outbox_relay::{DatabaseError, OutboxAdmin};
/// # async fn run(admin: OutboxAdmin) -> Result<(), DatabaseError> {
/// for schedule in admin.schedules("", 100).await? {
///     println!("{} runs next at {:?}", schedule.name, schedule.next_run);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// Its cron expression, unless it has an interval.
    pub cron: Option<String>,
    /// The time zone of that expression.
    pub zone: String,
    /// Its interval, unless it has a cron expression.
    pub every: Option<Duration>,
    /// How many of the occurrences that fall into a downtime are sent.
    pub catch_up: usize,
    /// Its message's exchange.
    pub exchange: String,
    /// Its message's routing key.
    pub routing_key: String,
    /// Whether it is paused.
    pub paused: bool,
    /// The last occurrence that was enqueued.
    pub last_run: Option<DateTime<Utc>>,
    /// The first that was not. It lies in the past while no relay runs the schedule.
    pub next_run: Option<DateTime<Utc>>,
    /// Why its times cannot be told, which only a row written with SQL can bring about.
    pub problem: Option<String>,
}

impl OutboxAdmin {
    /// Up to `limit` schedules by name, from the name `from` on.
    pub async fn schedules(
        &self,
        from: &str,
        limit: usize,
    ) -> Result<Vec<ScheduleStatus>, DatabaseError> {
        let list = self.draft(sql!("list")).with("from", from).with("limit", limit);
        let rows = self.query(list.once()).await?;
        Ok(rows.iter().map(|row| ScheduleStatus::read(&**row)).collect::<Result<_, _>>()?)
    }

    /// The message that a schedule sends, with the schedule's name as its id.
    #[doc(hidden)]
    pub async fn schedule_message(&self, name: &str) -> Result<Option<Message>, DatabaseError> {
        let rows = self.query(self.draft(sql!("load_message")).with("name", name).once()).await?;
        Ok(rows.first().map(|row| message(&**row)).transpose().map_err(sqlx::Error::decode)?)
    }

    /// As [`Outbox::set_schedule`], in a transaction of its own.
    pub async fn set_schedule(&self, schedule: &Schedule) -> Result<bool, OutboxError> {
        self.outbox().set_schedule(&mut *self.session.lock().await, schedule).await
    }

    /// As [`Outbox::change_schedule`], in a transaction of its own.
    pub async fn change_schedule(
        &self,
        name: &str,
        change: ScheduleChange,
    ) -> Result<bool, OutboxError> {
        self.outbox().change_schedule(&mut *self.session.lock().await, name, change).await
    }

    /// How long the schedule that is most overdue has waited for a relay to look at it.
    #[doc(hidden)]
    pub async fn schedule_lag(&self) -> Result<Duration, DatabaseError> {
        let micros = self.session.lock().await.integer(self.draft(sql!("lag")).once()).await?;
        Ok(Duration::from_micros(micros.unwrap_or(0).max(0).unsigned_abs()))
    }

    fn outbox(&self) -> Outbox {
        Outbox::new().table(self.table().clone())
    }
}

impl ScheduleStatus {
    fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let stored = Stored::read(row)?;
        let upcoming = stored.upcoming().map(|(_, next)| next);
        Ok(Self {
            exchange: row.lossy_text(COLUMNS)?.unwrap_or_default(),
            routing_key: row.lossy_text(COLUMNS + 1)?.unwrap_or_default(),
            next_run: upcoming.as_ref().ok().copied().filter(|_| !stored.is_paused),
            problem: upcoming.err().map(|problem| problem.to_string()),
            name: stored.name,
            cron: stored.cron,
            zone: stored.zone,
            every: stored.every,
            catch_up: stored.catch_up,
            paused: stored.is_paused,
            last_run: stored.last_run,
        })
    }
}
