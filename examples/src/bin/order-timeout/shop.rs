//! The application: orders in a table, and their messages in the same transactions.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{Decode, Encode, Executor, IntoArguments, Pool, QueryBuilder, Type};
use surehop_consumer::{Database, Message, Outbox, SqlConnection, Timer, TimerChange};

pub const TIME_TO_PAY: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub id: i64,
}

pub struct Shop<Pool> {
    pub pool: Pool,
    pub outbox: Outbox,
    pub exchange: String,
}

/// An order's id, its status, and how many confirmation mails it got.
pub type Row = (i64, String, i64);

/// A trait only because this shop runs on any of three databases.
pub trait Orders: Send + Sync + 'static {
    fn database(&self) -> Database;
    fn created(&self, order: Order) -> Result<Message>;
    async fn open(&self) -> Result<()>;
    async fn place(&self, order: Order, card_accepted: bool) -> Result<()>;
    async fn pay(&self, order: Order, cancel_timeout: bool) -> Result<Option<TimerChange>>;
    fn confirm(&self, order: Order) -> impl Future<Output = Result<()>> + Send;
    fn close_if_unpaid(&self, order: Order) -> impl Future<Output = Result<bool>> + Send;
    fn all(&self) -> impl Future<Output = Result<Vec<Row>>> + Send;
}

impl<DB> Orders for Shop<Pool<DB>>
where
    DB: sqlx::Database<Connection: SqlConnection, Arguments: IntoArguments<DB>>,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'p> &'p Pool<DB>: Into<Database>,
    for<'q> i64: Type<DB> + Encode<'q, DB> + Decode<'q, DB>,
    for<'r> String: Type<DB> + Decode<'r, DB>,
    usize: sqlx::ColumnIndex<DB::Row>,
{
    fn database(&self) -> Database {
        (&self.pool).into()
    }

    fn created(&self, order: Order) -> Result<Message> {
        let message = Message::json(&order)?.to(&self.exchange, "order.created");
        Ok(message.id(format!("created-{}", order.id)).ordering_key(order.id))
    }

    async fn open(&self) -> Result<()> {
        let fresh_tables = "DROP TABLE IF EXISTS surehop_demo_orders;
            CREATE TABLE surehop_demo_orders (id BIGINT PRIMARY KEY, status VARCHAR(10), mails BIGINT) /*! ENGINE = InnoDB */;
            DELETE FROM surehop_demo_outbox";
        let mut tx = self.pool.begin().await?;
        sqlx::raw_sql(fresh_tables).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(())
    }

    /// The order and both its messages are stored together, or none of them is.
    async fn place(&self, order: Order, card_accepted: bool) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        let mut insert = QueryBuilder::new("INSERT INTO surehop_demo_orders VALUES (");
        insert.push_bind(order.id).push(", 'unpaid', 0)").build().execute(&mut *tx).await?;

        let timeout = Message::json(&order)?.to(&self.exchange, "order.timeout").delay(TIME_TO_PAY);
        self.outbox.enqueue(&mut tx, self.created(order)?).await?;
        self.outbox.enqueue(&mut tx, timeout.timer_key(order.id)).await?;
        Ok(if card_accepted { tx.commit().await } else { tx.rollback().await }?)
    }

    async fn pay(&self, order: Order, cancel_timeout: bool) -> Result<Option<TimerChange>> {
        let mut tx = self.pool.begin().await?;
        update("status = 'paid' WHERE status = 'unpaid' AND", order)
            .build()
            .execute(&mut *tx)
            .await?;
        let cancelled = if cancel_timeout {
            Some(self.outbox.cancel(&mut tx, Timer::key(order.id)).await?)
        } else {
            None
        };
        tx.commit().await?;
        Ok(cancelled)
    }

    async fn confirm(&self, order: Order) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        update("mails = mails + 1 WHERE", order).build().execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    async fn close_if_unpaid(&self, order: Order) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        update("status = 'closed' WHERE status = 'unpaid' AND", order)
            .build()
            .execute(&mut *tx)
            .await?;
        let mut closed = QueryBuilder::new(
            "SELECT id FROM surehop_demo_orders WHERE status = 'closed' AND id = ",
        );
        let closed = closed.push_bind(order.id).build().fetch_optional(&mut *tx).await?;
        tx.commit().await?;
        Ok(closed.is_some())
    }

    async fn all(&self) -> Result<Vec<Row>> {
        let all = sqlx::query_as("SELECT id, status, mails FROM surehop_demo_orders ORDER BY id");
        Ok(all.fetch_all(&mut *self.pool.begin().await?).await?)
    }
}

fn update<DB: sqlx::Database>(change: &'static str, order: Order) -> QueryBuilder<DB>
where
    for<'q> i64: Type<DB> + Encode<'q, DB>,
{
    let mut update = QueryBuilder::new("UPDATE surehop_demo_orders SET ");
    update.push(change).push(" id = ").push_bind(order.id);
    update
}
