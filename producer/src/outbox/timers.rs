use std::collections::HashSet;

use chrono::TimeDelta;
use surehop_core::Due;
use surehop_core::internal::{check_name, is_scoped, scoped_key};
use surehop_migrations::adapter::{Adapter, Connection, Dialect};
use surehop_migrations::internal::{Fault, report_in};

use super::statements::{By, Change, DueTime, NewerTimers};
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
    /// `cancel` tells this from `TooLate`.
    NotFound,
}

impl<A: Adapter> Outbox<A> {
    /// Cancels timers that the relay has not claimed to send, also those that are due and wait behind
    /// their ordering key. It cannot claim them while `transaction` is open.
    pub async fn cancel(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError<A>> {
        self.change(transaction, timer, Change::Cancel).await
    }

    /// Moves a timer that the relay has not taken yet to a `Duration` from now or a `DateTime`. Of a
    /// series, the first gets that time, and the others keep their distance from it.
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
        let (field, by, name) = match &timer {
            Timer::Id(id) => ("message id", By::Id, id),
            Timer::Key(key) => ("timer key", By::Key, key),
        };
        check_name(field, name)?;
        let outcome = match transaction.dialect() {
            Dialect::MySql => self.change_in_steps(transaction, change, by, name).await,
            _ => self.change_at_once(transaction, change, by, name).await,
        };
        let looks_up_fired = matches!((change, by), (Change::Cancel, By::Key)) && is_scoped(name);
        match outcome.map_err(OutboxError::Database)? {
            Outcome::NoneSeen if looks_up_fired => {
                self.explain_miss(transaction, name).await.map_err(OutboxError::Database)
            }
            Outcome::NoneSeen | Outcome::Changed(0) => Ok(TimerChange::TooLate),
            Outcome::Changed(count) => Ok(TimerChange::Done(count)),
        }
    }

    async fn change_at_once(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        by: By,
        name: &str,
    ) -> Result<Outcome, A::Error> {
        let dialect = transaction.dialect();
        let statement = self.statements.change_timers(dialect, change, by, name);
        let changed = transaction.run(statement).await?;
        Ok(if changed == 0 { Outcome::NoneSeen } else { Outcome::Changed(changed) })
    }

    async fn change_in_steps(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        by: By,
        name: &str,
    ) -> Result<Outcome, A::Error> {
        let statements = &self.statements;
        let mut ids = transaction.query_ids(statements.find_timers(change, by, name)).await?;
        // This waits for whoever has locked them, which the search for newer ones must not.
        let mut times = self.lock_found(transaction, change, name, &ids).await?;
        let may_be_more = matches!(by, By::Key) || times.is_empty();
        if may_be_more && let Some(search) = statements.newer_timers(change, by, name) {
            let mut newer = find_newer::<A>(transaction, search).await?;
            let seen = HashSet::<_>::from_iter(&ids);
            newer.retain(|id| !seen.contains(id));
            times.extend(self.lock_found(transaction, change, name, &newer).await?);
            ids.extend(newer);
        }
        if let Some(&first) = times.iter().min() {
            transaction.run(statements.change_found_timers(change, name, &ids, first)).await?;
        }
        Ok(if ids.is_empty() { Outcome::NoneSeen } else { Outcome::Changed(times.len() as u64) })
    }

    /// Gives the time of each that the change can still reach.
    async fn lock_found(
        &self,
        transaction: &mut impl Connection<A>,
        change: Change,
        name: &str,
        ids: &[i64],
    ) -> Result<Vec<i64>, A::Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        transaction.query_ids(self.statements.lock_found_timers(change, name, ids)).await
    }

    /// Tells a scoped key whose timers have fired from one that had none. A login that may not read
    /// the relay's record is told `TooLate`: an error would show only when a cancel first misses.
    async fn explain_miss(
        &self,
        transaction: &mut impl Connection<A>,
        key: &str,
    ) -> Result<TimerChange, A::Error> {
        let dialect = transaction.dialect();
        // On PostgreSQL a refusal would abort the caller's transaction, so it asks first.
        if dialect == Dialect::Postgres
            && transaction.query_ids(self.statements.may_read_fired()).await?.is_empty()
        {
            return Ok(TimerChange::TooLate);
        }
        let find = self.statements.find_fired(dialect, key);
        match transaction.query_ids(find).await {
            Ok(fired) if fired.is_empty() => Ok(TimerChange::NotFound),
            Ok(_) => Ok(TimerChange::TooLate),
            Err(error) if dialect == Dialect::MySql && is_denied::<A>(&error) => {
                Ok(TimerChange::TooLate)
            }
            Err(error) => Err(error),
        }
    }
}

enum Outcome {
    NoneSeen,
    /// None, if the relay took them between MySQL's steps.
    Changed(u64),
}

fn is_denied<A: Adapter>(error: &A::Error) -> bool {
    report_in::<A>(error).is_some_and(|report| report.fault() == Some(Fault::Denied))
}

async fn find_newer<A: Adapter>(
    transaction: &mut impl Connection<A>,
    search: NewerTimers<'_>,
) -> Result<Vec<i64>, A::Error> {
    let fences = transaction.query_ids(search.take_turn()).await?;
    let found = async {
        for id in fences {
            transaction.run(search.put_up_fences(id)).await?;
            transaction.run(search.take_fences_down(id)).await?;
        }
        transaction.query_ids(search.find()).await
    };
    let found = found.await;
    // The turn ends also after a failure, whose error then comes first.
    let ended = transaction.query_ids(search.end_turn()).await;
    found.and_then(|found| ended.map(|_| found))
}
