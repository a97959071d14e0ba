//! sqlx's own transaction gives its connection back with a ping that has no deadline. On a link
//! that has gone silent, that takes a place in the pool for good, until none is left.
//!
//! No public call of sqlx's sets that deadline. So this uses `TransactionManager` and the hidden
//! `return_to_pool`, and the manifest pins `sqlx-core` to the version that the inbox is tested with.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};
use sqlx_core::transaction::TransactionManager;
use tokio::runtime::Handle;

use super::{OnSqlx, Sqlx};
use crate::adapter::{Connection, Dialect, Statement};
use crate::{SqlConnection, SqlDatabase};

const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

/// A transaction on a connection of the application's pool. Dropping it rolls back.
#[derive(Debug)]
pub struct Transaction<DB: Database> {
    connection: PoolConnection<DB>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Beginning,
    Begun,
    Committed,
}

impl<DB: Database> Transaction<DB> {
    /// It is safe to cancel.
    pub async fn begin(pool: &Pool<DB>) -> sqlx::Result<Self> {
        let mut open = Self { connection: pool.acquire().await?, stage: Stage::Beginning };
        DB::TransactionManager::begin(&mut open.connection, None).await?;
        open.stage = Stage::Begun;
        Ok(open)
    }

    /// After an error, the transaction may or may not have committed.
    pub async fn commit(mut self) -> sqlx::Result<()> {
        DB::TransactionManager::commit(&mut self.connection).await?;
        self.stage = Stage::Committed;
        Ok(())
    }
}

impl<DB: Database> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.connection
    }
}

impl<DB: Database> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.connection
    }
}

#[doc(hidden)]
impl<DB: SqlDatabase> Connection<Sqlx> for Transaction<DB> {
    fn dialect(&self) -> Dialect {
        self.connection.dialect()
    }

    async fn run(&mut self, statement: Statement) -> sqlx::Result<u64> {
        OnSqlx(&mut self.connection).run(statement).await
    }

    async fn query_ids(&mut self, statement: Statement) -> sqlx::Result<Vec<i64>> {
        OnSqlx(&mut self.connection).query_ids(statement).await
    }

    async fn query_texts(&mut self, statement: Statement) -> sqlx::Result<Vec<String>> {
        OnSqlx(&mut self.connection).query_texts(statement).await
    }
}

impl<DB: Database> Drop for Transaction<DB> {
    fn drop(&mut self) {
        match self.stage {
            // After a `begin` that was cancelled, only the server knows whether it is open.
            Stage::Beginning => return self.connection.close_on_drop(),
            Stage::Begun => DB::TransactionManager::start_rollback(&mut self.connection),
            Stage::Committed => {}
        }
        // Giving this future up closes the connection, and frees its place.
        let back_in_the_pool = self.connection.return_to_pool();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(tokio::time::timeout(RETURN_TIMEOUT, back_in_the_pool));
        }
    }
}
