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
mod settings;
mod statements;
pub(crate) mod timers;

use std::fmt;
use std::marker::PhantomData;

use surehop_core::Message;
use surehop_core::internal::enqueue_span;
use surehop_migrations::adapter::{Adapter, Connection};

pub use blocking::Blocking;
pub use error::OutboxError;
use settings::settings;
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

    settings!(statements);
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
        let (dialect, mut spans) = (transaction.dialect(), Vec::new());
        let messages = messages.into_iter().map(|mut message| {
            spans.push(enqueue_span(&mut message));
            message
        });
        for statement in self.statements.enqueue(dialect, messages)? {
            transaction.run(statement.for_adapter(dialect)).await.map_err(OutboxError::Database)?;
        }
        self.count_enqueued(spans.len());
        Ok(())
    }

    fn count_enqueued(&self, messages: usize) {
        metrics::counter!("surehop_outbox_enqueued_total", "table" => self.statements.table.to_string())
            .increment(messages as u64);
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
