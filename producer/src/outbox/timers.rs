use chrono::TimeDelta;
use surehop_core::internal::{check_name, is_scoped, scoped_key};
use surehop_core::{Due, InvalidMessage};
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

    /// Every timer with this [scoped key](surehop_core::Message::scoped_timer_key).
    pub fn scoped(scope: &str, key: impl std::fmt::Display) -> Self {
        Self::Key(scoped_key(scope, key))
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
    /// No timer with this scoped key is waiting, and none has fired in the last 7 days. Only
    /// `withdraw` tells this from `TooLate`.
    NotFound,
}

impl<A: Adapter> Outbox<A> {
    /// Cancels timers that the relay has not read to send, also those that are due and wait behind
    /// their ordering key. It cannot take them while `transaction` is open.
    pub async fn cancel(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError<A>> {
        self.change(transaction, timer, Change::Withdraw).await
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

    /// Moves each timer that the relay has not taken by `span`, so that a series keeps its spacing.
    pub async fn shift(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        span: TimeDelta,
    ) -> Result<TimerChange, OutboxError<A>> {
        self.change(transaction, timer, Change::shift(span)?).await
    }

    async fn change(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        change: Change,
    ) -> Result<TimerChange, OutboxError<A>> {
        let (field, by, timer) = match &timer {
            Timer::Id(id) => ("message id", By::Id, id),
            Timer::Key(key) => ("timer key", By::Key, key),
        };
        check_name(field, timer)?;
        // The relay marks with the empty key a timer that had none.
        if timer.is_empty() && matches!(change, Change::Withdraw) {
            return Err(InvalidMessage::new(field, "it is empty").into());
        }
        self.change_checked(transaction, change, by, timer).await.map_err(OutboxError::Database)
    }

    async fn change_checked(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        by: By,
        timer: &str,
    ) -> Result<TimerChange, A::Error> {
        let (statements, dialect) = (&self.statements, transaction.dialect());
        let found = if dialect == Dialect::MySql {
            self.change_in_steps(transaction, change, by, timer).await?
        } else {
            let statement = statements.change_timers(dialect, change, by, timer);
            Some(transaction.run(statement.for_adapter(dialect)).await?).filter(|&rows| rows > 0)
        };
        Ok(match (found, change, by) {
            (Some(changed @ 1..), ..) => TimerChange::Done(changed),
            (None, Change::Withdraw, By::Key) if is_scoped(timer) => {
                let find = statements.find_fired(dialect, timer).for_adapter(dialect);
                let has_fired = !transaction.query_ids(find).await?.is_empty();
                if has_fired { TimerChange::TooLate } else { TimerChange::NotFound }
            }
            _ => TimerChange::TooLate,
        })
    }

    /// `None` if it sees no such timer.
    async fn change_in_steps(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        by: By,
        timer: &str,
    ) -> Result<Option<u64>, A::Error> {
        let statements = &self.statements;
        let ids = transaction.query_ids(statements.find_timers(change, by, timer)).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let changed = transaction.run(statements.change_found_timers(change, timer, &ids)).await?;
        // Some clients leave out of the count a timer that is at its new time already.
        if change.moves() && changed < ids.len() as u64 {
            let waiting = transaction.query_ids(statements.lock_found_timers(timer, &ids)).await?;
            return Ok(Some(waiting.len() as u64));
        }
        Ok(Some(changed))
    }
}
