//! The outbox for sqlx 0.9.

use chrono::TimeDelta;
use surehop_core::{Due, Message};
use surehop_migrations::SqlConnection;
use surehop_migrations::internal::{OnSqlx, Sqlx};

use super::keyed::Keyed;
use super::timers::{Timer, TimerChange};

/// Stores messages in the caller's transaction, for the relay to publish once that commits.
///
/// If a call's future is dropped, its statement may or may not have run: roll the transaction back.
///
/// ```no_run
/// # use surehop_producer::{Message, Outbox};
/// # async fn place(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let mut tx = pool.begin().await?;
/// sqlx::query("INSERT INTO orders VALUES (7)").execute(&mut *tx).await?;
/// Outbox::new().enqueue(&mut tx, Message::json(&7)?.to("orders", "order.created")).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub type Outbox = super::Outbox<Sqlx, SqlxCalls>;

/// Why a call on the [`Outbox`] failed.
pub type OutboxError = super::OutboxError<Sqlx>;

impl From<sqlx::Error> for OutboxError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

/// Marks an outbox whose calls take any [`SqlConnection`].
#[derive(Debug)]
pub enum SqlxCalls {}

impl Outbox {
    /// Adds a message to `transaction`, with one statement. A message with a delay becomes a timer
    /// on the database's clock.
    pub async fn enqueue(
        &self,
        transaction: &mut impl SqlConnection,
        message: Message,
    ) -> Result<(), OutboxError> {
        self.enqueue_all(transaction, [message]).await
    }

    /// Adds messages in order, with one statement for each 2,500 messages or 16 MiB. If one is
    /// invalid, none is written.
    pub async fn enqueue_all(
        &self,
        transaction: &mut impl SqlConnection,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), OutboxError> {
        self.awaited().enqueue_all(&mut OnSqlx(transaction), messages).await
    }

    /// Cancels timers that the relay has not read to send, also those that are due and wait behind
    /// their ordering key. It cannot take them while `transaction` is open.
    pub async fn cancel(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError> {
        self.awaited().cancel(&mut OnSqlx(transaction), timer).await
    }

    /// Moves timers that the relay has not taken yet to a `Duration` from now or a `DateTime`.
    pub async fn reschedule(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        due: impl Into<Due>,
    ) -> Result<TimerChange, OutboxError> {
        self.awaited().reschedule(&mut OnSqlx(transaction), timer, due).await
    }

    /// Moves each timer that the relay has not taken by `span`, so that a series keeps its spacing.
    pub async fn shift(
        &self,
        transaction: &mut impl SqlConnection,
        timer: Timer,
        span: TimeDelta,
    ) -> Result<TimerChange, OutboxError> {
        self.awaited().shift(&mut OnSqlx(transaction), timer, span).await
    }

    /// Keeps one timer for the message's timer key. True if none was waiting.
    ///
    /// It waits for another transaction that has written this key. Once the relay has taken the
    /// timer, the next call makes a new one. A timer from a plain `enqueue` does not count.
    pub async fn enqueue_keyed(
        &self,
        transaction: &mut impl SqlConnection,
        message: Message,
        mode: Keyed,
    ) -> Result<bool, OutboxError> {
        self.awaited().enqueue_keyed(&mut OnSqlx(transaction), message, mode).await
    }

    /// Adds a schedule, or changes the one with its name. False if it was so already, and then
    /// nothing is written. A paused schedule stays paused.
    #[cfg(feature = "schedules")]
    pub async fn set_schedule(
        &self,
        transaction: &mut impl SqlConnection,
        schedule: &crate::Schedule,
    ) -> Result<bool, OutboxError> {
        self.awaited().set_schedule(&mut OnSqlx(transaction), schedule).await
    }

    /// Pauses, resumes, runs or removes a schedule. False if there is none of this name.
    #[cfg(feature = "schedules")]
    pub async fn change_schedule(
        &self,
        transaction: &mut impl SqlConnection,
        name: &str,
        change: crate::ScheduleChange,
    ) -> Result<bool, OutboxError> {
        self.awaited().change_schedule(&mut OnSqlx(transaction), name, change).await
    }
}
