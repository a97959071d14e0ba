use std::time::Duration;

use surehop_core::internal::check_name;
use surehop_core::{Due, InvalidMessage};
use surehop_migrations::SqlConnection;
use surehop_migrations::sql::{Dialect, Param, list};

use super::{Outbox, OutboxError};

const MAX_TIMER_YEARS: u64 = 100;
const MAX_TIMER: Duration = Duration::from_secs(MAX_TIMER_YEARS * 365 * 86_400);
const UNTAKEN: &str = "state = 'pending' AND deliver_at IS NOT NULL";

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
        let delete = transaction.dialect().delete_from(&self.table);
        self.change(transaction, timer, delete, Vec::new()).await
    }

    /// Moves timers that the relay has not taken yet to a `Duration` from now or a `DateTime`.
    pub async fn reschedule(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        due: impl Into<Due>,
    ) -> Result<TimerChange, OutboxError> {
        let dialect = transaction.dialect();
        let (time, micros) = deliver_at(dialect, Some(due.into()))?;
        let update = format!(
            "UPDATE {} {} SET deliver_at = {time}",
            self.table,
            dialect.by_index("PRIMARY")
        );
        self.change(transaction, timer, update, vec![Param::Integer(micros)]).await
    }

    async fn change(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        action: String,
        mut params: Vec<Param>,
    ) -> Result<TimerChange, OutboxError> {
        let dialect = transaction.dialect();
        let (field, column, value) = match timer {
            Timer::Id(id) => {
                ("message id", dialect.pick("message_id", "timer_id", "message_id"), id)
            }
            Timer::Key(key) => ("timer key", "timer_key", key),
        };
        check_name(field, &value)?;
        let mut statement = if dialect == Dialect::MySql {
            // Changing rows by a secondary index locks its gaps, and then two transactions that
            // each cancel and enqueue deadlock. So the rows are found without locks first.
            let index = dialect.by_index(&format!("by_{column}"));
            let find =
                format!("SELECT id FROM {} {index} WHERE {column} = ? AND {UNTAKEN}", self.table);
            let rows = transaction.run_query(self.statement(find).text(value)).await?;
            let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>, _>>()?;
            if ids.is_empty() {
                return Ok(TimerChange::TooLate);
            }
            let mut change =
                self.statement(format!("{action} WHERE id IN ({}) AND {UNTAKEN}", list(ids)));
            change.cached = false;
            change
        } else {
            params.push(Param::Text(Some(value)));
            // SQLite has no statistics to tell it that the state's index is the worse one.
            let untaken = dialect.pick("", "", "+");
            self.statement(format!("{action} WHERE {column} = ? AND {untaken}{UNTAKEN}"))
        };
        statement.params = params;
        Ok(match transaction.run_statement(statement).await? {
            0 => TimerChange::TooLate,
            count => TimerChange::Done(count),
        })
    }
}

/// The SQL for `deliver_at`, and its one parameter, which is NULL for "no timer".
pub(super) fn deliver_at(
    dialect: Dialect,
    due: Option<Due>,
) -> Result<(String, Option<i64>), InvalidMessage> {
    if due.is_some_and(|due| due.remaining() > MAX_TIMER) {
        return Err(InvalidMessage::new(
            "delay",
            format!("it is over the limit of {MAX_TIMER_YEARS} years"),
        ));
    }
    let (start, micros) = match due {
        None => (dialect.now(), None),
        Some(Due::After(delay)) => {
            (dialect.now(), i64::try_from(delay.as_nanos().div_ceil(1000)).ok())
        }
        Some(Due::At(instant)) => {
            let rounded_up = i64::from(!instant.timestamp_subsec_nanos().is_multiple_of(1000));
            (dialect.epoch(), Some(instant.timestamp_micros().max(0) + rounded_up))
        }
    };
    Ok((dialect.deliver_at(&dialect.plus(start, "?")), micros))
}
