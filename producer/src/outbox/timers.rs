use surehop_core::Due;
use surehop_core::internal::check_name;
use surehop_migrations::adapter::{Adapter, Connection, Dialect};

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

impl<A: Adapter> Outbox<A> {
    /// Cancels timers that the relay has not taken yet. It cannot take them while `transaction`
    /// is open.
    pub async fn cancel(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError<A>> {
        self.change(transaction, timer, Change::Cancel).await
    }

    /// Moves timers that the relay has not taken yet to a `Duration` from now or a `DateTime`.
    pub async fn reschedule(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        due: impl Into<Due>,
    ) -> Result<TimerChange, OutboxError<A>> {
        self.change(transaction, timer, Change::Reschedule(DueTime::new(due.into())?)).await
    }

    async fn change(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        change: Change,
    ) -> Result<TimerChange, OutboxError<A>> {
        let (field, by, timer) = match timer {
            Timer::Id(id) => ("message id", By::Id, id),
            Timer::Key(key) => ("timer key", By::Key, key),
        };
        check_name(field, &timer)?;
        let changed = match transaction.dialect() {
            Dialect::MySql => self.change_in_steps(transaction, change, by, timer).await,
            dialect => {
                let statement = self.statements.change_timers(dialect, change, by, timer);
                transaction.run(statement.for_adapter(dialect)).await
            }
        };
        Ok(match changed.map_err(OutboxError::Database)? {
            0 => TimerChange::TooLate,
            count => TimerChange::Done(count),
        })
    }

    async fn change_in_steps(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        by: By,
        timer: String,
    ) -> Result<u64, A::Error> {
        let ids = transaction.query_ids(self.statements.find_timers(by, timer)).await?;
        if ids.is_empty() {
            return Ok(0);
        }
        let changed = transaction.run(self.statements.change_found_timers(change, &ids)).await?;
        // Some clients leave out of the count a timer that is at its new time already.
        if matches!(change, Change::Reschedule(_)) && changed < ids.len() as u64 {
            let waiting = transaction.query_ids(self.statements.lock_found_timers(&ids)).await?;
            return Ok(waiting.len() as u64);
        }
        Ok(changed)
    }
}
