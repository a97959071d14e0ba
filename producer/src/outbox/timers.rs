use surehop_core::Due;
use surehop_core::internal::check_name;
use surehop_migrations::SqlConnection;
use surehop_migrations::internal::Dialect;

use super::statements::{By, Change, DueTime};
use super::{Outbox, OutboxError};

/// Names the timers to cancel or move.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// The timer with this message id.
    Id(String),
    /// Every timer with this timer key.
    Key(String),
}

impl Timer {
    /// The timer with this message id.
    pub fn id(id: impl ToString) -> Self {
        Self::Id(id.to_string())
    }

    /// Every timer with this timer key.
    pub fn key(key: impl ToString) -> Self {
        Self::Key(key.to_string())
    }
}

/// Whether cancelling or moving came in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "the timer may have fired already"]
#[non_exhaustive]
pub enum TimerChange {
    /// This many timers are changed, if the transaction commits.
    Done(u64),
    /// No such timer is waiting: the relay has taken it, or there never was one.
    TooLate,
}

impl Outbox {
    /// Cancels timers that the relay has not taken yet. It cannot take them while `transaction`
    /// is open.
    pub async fn cancel(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError> {
        self.change(transaction, timer, Change::Cancel).await
    }

    /// Moves timers that the relay has not taken yet to a `Duration` from now or a `DateTime`.
    pub async fn reschedule(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        due: impl Into<Due>,
    ) -> Result<TimerChange, OutboxError> {
        self.change(transaction, timer, Change::Reschedule(DueTime::new(due.into())?)).await
    }

    async fn change(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        change: Change,
    ) -> Result<TimerChange, OutboxError> {
        let (field, by, timer) = match timer {
            Timer::Id(id) => ("message id", By::Id, id),
            Timer::Key(key) => ("timer key", By::Key, key),
        };
        check_name(field, &timer)?;
        let statement = match transaction.dialect() {
            Dialect::MySql => {
                let rows = transaction.run_query(self.statements.find_timers(by, timer)).await?;
                let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>, _>>()?;
                if ids.is_empty() {
                    return Ok(TimerChange::TooLate);
                }
                self.statements.change_found_timers(change, ids)
            }
            dialect => self.statements.change_timers(dialect, change, by, timer),
        };
        Ok(match transaction.run_statement(statement).await? {
            0 => TimerChange::TooLate,
            count => TimerChange::Done(count),
        })
    }
}
