//! The inbox for sqlx 0.9.

use sqlx::Pool;
use surehop_migrations::SqlDatabase;
use surehop_migrations::internal::{Sqlx, Transaction};

use super::BoxError;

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
pub type Inbox<DB> = super::Inbox<Sqlx, Pool<DB>>;

/// The handler's transaction. It commits if the handler returns `Ok`, and dereferences to the
/// connection.
pub type InboxTransaction<DB> = super::InboxTransaction<Transaction<DB>>;

surehop_migrations::forward_sql_connection!(InboxTransaction<DB>);

impl<DB: SqlDatabase> super::Pool<Sqlx> for Pool<DB> {
    type Transaction = Transaction<DB>;

    async fn begin(&self) -> Result<Transaction<DB>, BoxError> {
        Ok(Transaction::begin(self).await?)
    }

    async fn commit(transaction: Transaction<DB>) -> sqlx::Result<()> {
        transaction.commit().await
    }
}
