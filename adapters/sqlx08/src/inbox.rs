//! The inbox, on a pool.

use std::error::Error;

use sqlx08::{Pool, Transaction, TransactionManager};
use surehop_consumer::adapter::{self, Connection};

use crate::Sqlx08;

/// Makes a handler's database work happen exactly once.
pub type Inbox<DB> = adapter::Inbox<Sqlx08, Pool<DB>>;
/// The handler's transaction. It dereferences to the connection.
pub type InboxTransaction<DB> = adapter::InboxTransaction<Transaction<'static, DB>>;

impl<DB: sqlx08::Database<Connection: Connection<Sqlx08>>> adapter::Pool<Sqlx08> for Pool<DB> {
    type Transaction = Transaction<'static, DB>;

    async fn begin(&self) -> Result<Self::Transaction, Box<dyn Error + Send + Sync>> {
        // In a task, as a `begin` that is cancelled puts an open transaction back into the pool.
        let pool = self.clone();
        let begin = async move {
            loop {
                let connection = pool.acquire().await?;
                if DB::TransactionManager::get_transaction_depth(&connection) == 0 {
                    return Transaction::begin(connection, None).await;
                }
                // After SQLite has rolled back by itself, as on a full disk, sqlx 0.8 takes the connection
                // to be in a transaction for good. Each commit would then only release a savepoint.
                drop(connection.detach());
            }
        };
        Ok(tokio::spawn(begin).await??)
    }

    async fn commit(transaction: Self::Transaction) -> sqlx08::Result<()> {
        transaction.commit().await
    }
}
