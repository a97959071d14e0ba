mod blame;
mod statements;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Pool;
use surehop_core::internal::simulation;
use surehop_migrations::internal::{Cause, Transaction};
use surehop_migrations::{Database, DatabaseError, SqlConnection, SqlDatabase};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

pub use transaction::InboxTransaction;

use crate::key::Key;
use crate::{Delivery, Failure, Handler, Payload, Raw};
use statements::Statements;

const ROWS_PER_STEP: u64 = 1000;
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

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
    statements: Statements,
    key: Key,
    retention: Duration,
}

impl<DB: SqlDatabase> Inbox<DB> {
    /// `consumer` names the work: each name handles a message once.
    pub fn new(pool: &Pool<DB>, consumer: &str) -> Self {
        let (statements, retention) = (Statements::new(consumer), Duration::from_secs(7 * 86_400));
        Self { pool: pool.clone(), statements, key: Key::default(), retention }
    }

    /// Tells duplicates by a business key. Without one, a message with no id is dead-lettered.
    pub fn key<T: Payload, K: ToString>(
        mut self,
        key: impl Fn(&Delivery<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key = Key::extracted(key);
        self
    }

    /// How long a handled message is remembered. Default: 7 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention.min(LONGEST_RETENTION);
        self
    }

    /// Keeps no statement prepared, for a pooler in transaction mode such as PgBouncer.
    pub fn through_pooler(mut self) -> Self {
        self.statements.pooler = true;
        self
    }

    /// Wraps `handler`. For as long as the result lives, it also deletes old records in bounded
    /// steps. Call it inside a Tokio runtime.
    pub fn handler<T: Payload, Handling>(
        self,
        handler: impl Fn(InboxTransaction<DB>, Delivery<T>) -> Handling + Send + Sync + 'static,
    ) -> impl Handler<Raw>
    where
        Handling: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let inbox = Arc::new(self);
        let shared =
            Arc::new((AbortOnDropHandle::new(tokio::spawn(inbox.clone().clean())), handler));
        move |delivery: Delivery<Raw>| -> BoxFuture<'static, Result<(), Failure>> {
            let (inbox, shared) = (inbox.clone(), shared.clone());
            Box::pin(async move { inbox.handle(delivery, &shared.1).await })
        }
    }

    async fn handle<T: Payload, Handling: Future<Output = Result<(), Failure>>>(
        &self,
        delivery: Delivery<Raw>,
        handler: impl Fn(InboxTransaction<DB>, Delivery<T>) -> Handling,
    ) -> Result<(), Failure> {
        let no_key = || {
            Failure::fatal("the message has no id for the inbox to record; give the inbox a key")
        };
        let key = self.key.of(&delivery)?.ok_or_else(no_key)?;
        let mut result = self.transact(&key, delivery.clone().decode()?, &handler).await;
        // An outage and a message that ends its connection look alike. A second try tells them
        // apart: in an outage, it fails before the handler.
        if result.as_ref().is_err_and(|failure| blame::cause(failure) == Some(Cause::Connection)) {
            result = self.transact(&key, delivery.decode()?, &handler).await;
        }
        result.map_err(blame::from_the_handler_on)
    }

    async fn transact<T, Handling: Future<Output = Result<(), Failure>>>(
        &self,
        key: &str,
        delivery: Delivery<T>,
        handler: &impl Fn(InboxTransaction<DB>, Delivery<T>) -> Handling,
    ) -> Result<(), Failure> {
        let Some(transaction) = self.record(key).await.map_err(blame::before_the_handler)? else {
            if let Some(simulation) = simulation::current() {
                simulation.found_duplicate(delivery.message());
            }
            return Ok(());
        };
        let transaction = Arc::new(Mutex::new(transaction));
        handler(InboxTransaction(transaction.clone().lock_owned().await), delivery).await?;
        let mut transaction =
            Arc::into_inner(transaction).ok_or("the handler kept its transaction")?.into_inner();

        // After an error that the handler passed over, the database may have rolled back, and
        // COMMIT would still report success.
        let recorded = self.statements.is_recorded(transaction.connection.dialect(), key);
        if transaction.connection.run_query(recorded).await?.is_empty() {
            return Err("the database rolled the handler's transaction back".into());
        }
        Ok(transaction.commit().await?)
    }

    /// `None` for a duplicate. A copy that is being handled makes this wait for its outcome.
    async fn record(&self, key: &str) -> sqlx::Result<Option<Transaction<DB>>> {
        let mut transaction = Transaction::begin(&self.pool).await?;
        let record = self.statements.record(transaction.connection.dialect(), key);
        let is_first = transaction.connection.run_statement(record).await? > 0;
        Ok(is_first.then_some(transaction))
    }

    async fn clean(self: Arc<Self>) {
        loop {
            let longest_rest = simulation::between_chores(Duration::from_secs(60));
            sleep((self.retention / 10).clamp(Duration::from_secs(1), longest_rest)).await;
            if let Err(error) = self.delete_old_records().await {
                warn!(%error, "cannot clean the inbox");
            }
        }
    }

    async fn delete_old_records(&self) -> Result<(), DatabaseError> {
        let database = Database::from(&self.pool);
        let mut session =
            if self.statements.pooler { database.through_pooler() } else { database }.session();
        let delete =
            self.statements.delete_old_records(session.dialect(), self.retention, ROWS_PER_STEP);
        while session.execute(delete.clone()).await? == ROWS_PER_STEP {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}
