//! The inbox, on a `DatabaseConnection`.

use std::error::Error;

use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr, TransactionTrait};
use surehop_consumer::adapter;

use crate::SeaOrm;

/// Makes a handler's database work happen exactly once.
pub type Inbox = adapter::Inbox<SeaOrm, DatabaseConnection>;
/// The handler's transaction. It dereferences to a `DatabaseTransaction`.
pub type InboxTransaction = adapter::InboxTransaction<Box<DatabaseTransaction>>;

impl adapter::Pool<SeaOrm> for DatabaseConnection {
    type Transaction = Box<DatabaseTransaction>;

    async fn begin(&self) -> Result<Self::Transaction, Box<dyn Error + Send + Sync>> {
        // In a task, as a `begin` that is cancelled puts an open transaction back into the pool.
        let pool = self.clone();
        Ok(Box::new(tokio::spawn(async move { TransactionTrait::begin(&pool).await }).await??))
    }

    async fn commit(transaction: Self::Transaction) -> Result<(), DbErr> {
        transaction.commit().await
    }
}
