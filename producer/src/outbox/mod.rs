//! Writing to the outbox, on the caller's own connection.
//!
//! The logic is here and in `timers`, `keyed` and `schedules`, for any library that has an adapter.
//! `blocking` and `on_sqlx` only give it other signatures.
//!
//! Nothing here begins a transaction: a nested `begin` that fails can
//! roll back the caller's.

mod blocking;
mod error;
pub(crate) mod keyed;
#[cfg(feature = "outbox")]
pub(crate) mod on_sqlx;
#[cfg(feature = "schedules")]
mod schedules;
mod statements;
pub(crate) mod timers;

use std::fmt;
use std::marker::PhantomData;

use surehop_core::Message;
use surehop_core::internal::enqueue_span;
use surehop_migrations::Table;
use surehop_migrations::adapter::{Adapter, Connection};

pub use blocking::Blocking;
pub use error::OutboxError;
use statements::Statements;

/// Stores messages in a transaction of the library `A`, for the relay to publish once that commits.
/// Each adapter's crate has an alias for it, called `Outbox`.
///
/// If a call's future is dropped, its statement may or may not have run: roll the transaction back.
#[must_use]
pub struct Outbox<A, Calls = Async> {
    statements: Statements,
    library: PhantomData<fn() -> (A, Calls)>,
}

/// Marks an [`Outbox`] whose calls are awaited.
#[derive(Debug)]
pub enum Async {}

impl<A, Calls> Outbox<A, Calls> {
    /// The outbox in the table `surehop_outbox`.
    pub fn new() -> Self {
        Self::with(Statements::default())
    }

    fn with(statements: Statements) -> Self {
        Self { statements, library: PhantomData }
    }

    /// The same outbox, with the calls that hold the logic.
    fn awaited(&self) -> Outbox<A> {
        Outbox::with(self.statements.clone())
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
}

impl<A: Adapter> Outbox<A> {
    /// Adds a message to `transaction`, with one statement. A message with a delay becomes a timer
    /// on the database's clock.
    pub async fn enqueue(
        &self,
        transaction: &mut impl Connection<A>,
        message: Message,
    ) -> Result<(), OutboxError<A>> {
        self.enqueue_all(transaction, [message]).await
    }

    /// Adds messages in order, with one statement for each 2,500 messages or 16 MiB. If one is
    /// invalid, none is written.
    pub async fn enqueue_all(
        &self,
        transaction: &mut impl Connection<A>,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), OutboxError<A>> {
        let dialect = transaction.dialect();
        // Each message's span lasts until all are written.
        let mut spans = Vec::new();
        let messages = messages.into_iter().map(|mut message| {
            spans.push(enqueue_span(&mut message));
            message
        });
        for statement in self.statements.enqueue(dialect, messages)? {
            transaction.run(statement).await.map_err(OutboxError::Database)?;
        }
        self.count_enqueued(spans.len());
        Ok(())
    }

    fn count_enqueued(&self, messages: usize) {
        let table = self.statements.table.to_string();
        let enqueued = metrics::counter!("surehop_outbox_enqueued_total", "table" => table);
        enqueued.increment(messages as u64);
    }
}

impl<A, Calls> Default for Outbox<A, Calls> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A, Calls> Clone for Outbox<A, Calls> {
    fn clone(&self) -> Self {
        Self::with(self.statements.clone())
    }
}

impl<A, Calls> fmt::Debug for Outbox<A, Calls> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outbox").field(&self.statements).finish()
    }
}
