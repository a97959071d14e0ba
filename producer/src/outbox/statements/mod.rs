//! Turns messages and timers into statements. It knows no driver, and runs nothing.

mod insert;
mod keyed;
mod newer_timers;
#[cfg(feature = "schedules")]
mod schedules;

use std::time::Duration;

use chrono::TimeDelta;
use surehop_core::internal::Limits;
use surehop_core::{Due, InvalidMessage};
use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, sql};

pub(super) use keyed::KeyedTimer;
pub(super) use newer_timers::NewerTimers;

const MAX_TIMER_YEARS: u64 = 100;
const MAX_TIMER: Duration = Duration::from_secs(MAX_TIMER_YEARS * 365 * 86_400);

/// The settings of an outbox, which its statements follow from.
#[derive(Debug, Clone)]
pub(super) struct Statements {
    pub table: Table,
    pub limits: Limits,
    pub mysql_packet: usize,
    pub notify: bool,
    pub pooler: bool,
}

impl Default for Statements {
    fn default() -> Self {
        Self {
            table: Table::default(),
            limits: Limits::DEFAULT,
            mysql_packet: 16 << 20,
            notify: false,
            pooler: false,
        }
    }
}

/// The column by which timers are named.
#[derive(Clone, Copy)]
pub(super) enum By {
    Id,
    Key,
}

/// What to do to timers.
#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Only this also reaches a due timer that waits behind its key.
    Cancel,
    Reschedule(DueTime),
    /// By so many microseconds.
    Shift(i64),
}

impl Change {
    pub fn shift(span: TimeDelta) -> Result<Self, InvalidMessage> {
        let micros = span.num_microseconds().ok_or_else(too_far)?;
        if Duration::from_micros(micros.unsigned_abs()) > MAX_TIMER {
            return Err(too_far());
        }
        Ok(Self::Shift(micros))
    }

    fn cancels(self) -> bool {
        matches!(self, Self::Cancel)
    }
}

fn too_far() -> InvalidMessage {
    InvalidMessage::new("delay", format!("it is over the limit of {MAX_TIMER_YEARS} years"))
}

/// A time for `deliver_at`, in microseconds. With neither part, the row is no timer.
#[derive(Clone, Copy, Default)]
pub(super) struct DueTime {
    delay: Option<i64>,
    due_at: Option<i64>,
}

impl DueTime {
    /// It is rounded up, so that no timer is early.
    pub fn new(due: Due) -> Result<Self, InvalidMessage> {
        if due.remaining() > MAX_TIMER {
            return Err(too_far());
        }
        Ok(match due {
            Due::After(delay) => {
                Self { delay: i64::try_from(delay.as_nanos().div_ceil(1000)).ok(), due_at: None }
            }
            Due::At(instant) => {
                let rounded_up = i64::from(!instant.timestamp_subsec_nanos().is_multiple_of(1000));
                Self { delay: None, due_at: Some(instant.timestamp_micros().max(0) + rounded_up) }
            }
        })
    }
}

impl Statements {
    /// For PostgreSQL and SQLite, which change timers in one step.
    pub fn change_timers(
        &self,
        dialect: Dialect,
        change: Change,
        by: By,
        timer: &str,
    ) -> Statement {
        let sql = match (change, by) {
            (Change::Cancel, By::Id) => sql!("cancel_by_id" in postgres, sqlite),
            (Change::Cancel, By::Key) => sql!("cancel_by_key" in postgres, sqlite),
            (Change::Reschedule(_), By::Id) => sql!("reschedule_by_id" in postgres, sqlite),
            (Change::Reschedule(_), By::Key) => sql!("reschedule_by_key" in postgres, sqlite),
            (Change::Shift(_), By::Id) => sql!("shift_by_id" in postgres, sqlite),
            (Change::Shift(_), By::Key) => sql!("shift_by_key" in postgres, sqlite),
        };
        self.finish(with_time(sql.draft(dialect, &self.table), change).with("timer", timer))
    }

    /// The first step on MySQL. It gives the ids for `change_found_timers`.
    pub fn find_timers(&self, change: Change, by: By, timer: &str) -> Statement {
        let sql = match (change, by) {
            (Change::Cancel, By::Id) => sql!("find_cancellable_by_id" in mysql),
            (Change::Cancel, By::Key) => sql!("find_cancellable_by_key" in mysql),
            (_, By::Id) => sql!("find_waiting_by_id" in mysql),
            (_, By::Key) => sql!("find_waiting_by_key" in mysql),
        };
        self.finish(sql.draft(Dialect::MySql, &self.table).with("timer", timer))
    }

    /// `first` is the earliest of their times.
    pub fn change_found_timers(
        &self,
        change: Change,
        timer: &str,
        ids: &[i64],
        first: i64,
    ) -> Statement {
        let sql = match change {
            Change::Cancel => sql!("cancel_found" in mysql),
            Change::Reschedule(_) => sql!("reschedule_found" in mysql),
            Change::Shift(_) => sql!("shift_found" in mysql),
        };
        with_time(self.on_found(sql, timer, ids), change).with("first", first).for_adapter(false)
    }

    /// Gives the time of each that the change can still reach, in microseconds since the Unix epoch.
    pub fn lock_found_timers(&self, change: Change, timer: &str, ids: &[i64]) -> Statement {
        self.on_found(sql!("lock_found" in mysql), timer, ids)
            .with("cancels", change.cancels())
            .for_adapter(false)
    }

    fn on_found(&self, sql: Sql, timer: &str, ids: &[i64]) -> Draft {
        let draft = sql.draft(Dialect::MySql, &self.table).with("timer", timer);
        draft.with("ids", Value::list(ids.iter().copied()))
    }

    /// On PostgreSQL. It gives a row if this login may run `find_fired`.
    pub fn may_read_fired(&self) -> Statement {
        self.finish(sql!("may_read_fired" in postgres).draft(Dialect::Postgres, &self.table))
    }

    /// Gives a row if the relay has lately taken a timer with this scoped key.
    pub fn find_fired(&self, dialect: Dialect, key: &str) -> Statement {
        self.finish(sql!("find_fired").draft(dialect, &self.table).with("timer", key))
    }

    fn finish(&self, draft: Draft) -> Statement {
        draft.for_adapter(!self.pooler)
    }
}

fn with_time(draft: Draft, change: Change) -> Draft {
    match change {
        Change::Cancel => draft,
        Change::Shift(span) => draft.with("span", span),
        Change::Reschedule(time) => draft.with("delay", time.delay).with("due_at", time.due_at),
    }
}
