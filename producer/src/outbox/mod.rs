//! Writing to the outbox, on the caller's own connection.
//!
//! Nothing here begins a transaction: a nested `begin` that fails can roll back the caller's.

mod statements;
mod timers;

use surehop_core::internal::{Limits, enqueue_span};
use surehop_core::{InvalidMessage, Message};
use surehop_migrations::internal::explained;
use surehop_migrations::{SqlConnection, Table};

use statements::Statements;
pub use timers::{Timer, TimerChange};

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
#[derive(Debug, Clone)]
#[must_use]
pub struct Outbox {
    statements: Statements,
}

/// Why a call on the [`Outbox`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutboxError {
    /// Nothing was written, and the transaction is still good.
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// The statement failed. Roll the transaction back.
    #[error("cannot write to the outbox: {}", explained(.0))]
    Database(sqlx::Error),
}

// Not `#[from]`: the message holds the cause, and a chain of sources would bury the fix.
impl From<sqlx::Error> for OutboxError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Default for Outbox {
    fn default() -> Self {
        let statements = Statements {
            table: Table::default(),
            limits: Limits::DEFAULT,
            mysql_packet: 16 << 20,
            notify: false,
            pooler: false,
        };
        Self { statements }
    }
}

impl Outbox {
    /// The outbox in the table `surehop_outbox`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses another table.
    pub fn table(mut self, table: Table) -> Self {
        self.statements.table = table;
        self
    }

    /// The largest body. Match it to the relay's and the broker's. Default: 16 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.statements.limits.body = bytes;
        self
    }

    /// The server's `max_allowed_packet`, past which MySQL would close the connection. A larger row
    /// is refused instead. Default: 16 MiB, as on MariaDB.
    pub fn mysql_max_packet(mut self, bytes: usize) -> Self {
        self.statements.mysql_packet = bytes;
        self
    }

    /// Wakes a listening relay with PostgreSQL's `NOTIFY`. That makes all notifying transactions
    /// commit one at a time, so it suits only a quiet database. Other databases ignore it.
    pub fn notify(mut self) -> Self {
        self.statements.notify = true;
        self
    }

    /// Keeps no statement prepared, for a pooler in transaction mode such as PgBouncer.
    pub fn through_pooler(mut self) -> Self {
        self.statements.pooler = true;
        self
    }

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
        let mut spans = Vec::new();
        let messages = messages.into_iter().map(|mut message| {
            spans.push(enqueue_span(&mut message));
            message
        });
        for statement in self.statements.enqueue(transaction.dialect(), messages)? {
            transaction.run_statement(statement).await?;
        }
        metrics::counter!("surehop_outbox_enqueued_total", "table" => self.statements.table.to_string())
            .increment(spans.len() as u64);
        Ok(())
    }
}
