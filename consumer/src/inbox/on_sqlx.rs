//! The inbox for sqlx 0.9, whose signatures name no adapter.

use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Database, Pool};
use surehop_migrations::SqlDatabase;
use surehop_migrations::internal::{Sqlx, Transaction};
use tokio::sync::OwnedMutexGuard;

use super::settings::{Settings, setters};
use crate::{BatchResult, Delivery, Failure, Handler, Next, Payload, Raw, Saga};

/// Makes a handler's database work happen exactly once, by recording each message in the table
/// `surehop_inbox`, in the handler's own transaction.
///
/// ```no_run
/// # use surehop_consumer::*;
/// # async fn run(broker: Broker, pool: sqlx::PgPool) -> Result<(), ConsumeError> {
/// let handler = Inbox::new(&pool, "billing").handler(|mut tx, order: Delivery<i64>| async move {
///     sqlx::query("INSERT INTO invoices VALUES ($1)").bind(*order).execute(&mut *tx).await?;
///     Outbox::new().enqueue(&mut tx, Message::json(&*order)?.to("billing", "invoiced")).await?;
///     Ok(())
/// });
/// Consumer::new(&broker, "billing").run(handler, std::future::pending()).await
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Inbox<DB: sqlx::Database> {
    pool: Pool<DB>,
    settings: Settings,
}

impl<DB: SqlDatabase> Inbox<DB> {
    /// `consumer` names the work: each name handles a message once.
    pub fn new(pool: &Pool<DB>, consumer: &str) -> Self {
        Self { pool: pool.clone(), settings: Settings::new(consumer) }
    }

    setters!();

    /// Wraps `handler`. For as long as the result lives, it also deletes old records in bounded
    /// steps. Call it inside a Tokio runtime.
    pub fn handler<T: Payload, Handling>(
        self,
        handler: impl Fn(InboxTransaction<DB>, Delivery<T>) -> Handling + Send + Sync + 'static,
    ) -> impl Handler<Raw>
    where
        Handling: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.adapted().handler(move |lent, delivery| handler(InboxTransaction(lent.0), delivery))
    }

    /// Like [`handler`](Self::handler), for [`run_batches`](crate::Consumer::run_batches): one
    /// transaction records and handles many messages. If it fails, it is rolled back and each half
    /// is tried by itself, so that only a message that fails alone counts as failed.
    pub fn batch_handler<T: Payload, Handling>(
        self,
        handler: impl Fn(InboxTransaction<DB>, Vec<Delivery<T>>) -> Handling + Send + Sync + 'static,
    ) -> impl Fn(Vec<Delivery<Raw>>) -> BoxFuture<'static, BatchResult> + Send + Sync + 'static
    where
        Handling: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.adapted().batch_handler(move |lent, batch| handler(InboxTransaction(lent.0), batch))
    }

    /// Runs a saga: `decide` gets the instance's state, or `None` before its start, and a message.
    /// What it returns commits together with its own work and the inbox's record. Messages for one
    /// instance take turns. Call it inside a Tokio runtime.
    pub fn saga<Event: Payload, State: Serialize + DeserializeOwned + Send, Deciding>(
        self,
        saga: Saga<Event>,
        decide: impl Fn(InboxTransaction<DB>, Option<State>, Delivery<Event>) -> Deciding
        + Send
        + Sync
        + 'static,
    ) -> impl Handler<Raw>
    where
        Deciding: Future<Output = Result<Next<State>, Failure>> + Send + 'static,
    {
        self.adapted()
            .saga(saga, move |lent, state, event| decide(InboxTransaction(lent.0), state, event))
    }

    fn adapted(self) -> super::Inbox<Sqlx, Pool<DB>> {
        super::Inbox { pool: self.pool, settings: self.settings, library: PhantomData }
    }
}

#[doc(hidden)]
impl<DB: SqlDatabase> super::Pool<Sqlx> for Pool<DB> {
    type Transaction = Transaction<DB>;

    async fn begin(&self) -> Result<Transaction<DB>, Box<dyn Error + Send + Sync>> {
        Ok(Transaction::begin(self).await?)
    }

    async fn commit(transaction: Transaction<DB>) -> sqlx::Result<()> {
        transaction.commit().await
    }
}

/// The handler's transaction. It commits if the handler returns `Ok`, and dereferences to the
/// connection.
pub struct InboxTransaction<DB: Database>(OwnedMutexGuard<Transaction<DB>>);

impl<DB: Database> Deref for InboxTransaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.connection
    }
}

impl<DB: Database> DerefMut for InboxTransaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.connection
    }
}

surehop_migrations::forward_sql_connection!(InboxTransaction<DB>);

impl<DB: Database> fmt::Debug for InboxTransaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxTransaction").finish_non_exhaustive()
    }
}
