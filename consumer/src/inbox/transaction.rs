//! sqlx's own transaction gives its connection back with a ping that has no deadline. On a link
//! that has gone silent, that takes a place in the pool for good, until none is left.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};
use sqlx_core::transaction::TransactionManager;
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

/// The handler's transaction. It commits if the handler returns `Ok`, and dereferences to the
/// connection.
pub struct InboxTransaction<DB: Database>(pub(super) OwnedMutexGuard<Open<DB>>);

/// Dropping it rolls back.
pub(super) struct Open<DB: Database> {
    pub connection: PoolConnection<DB>,
    stage: Stage,
}

enum Stage {
    Beginning,
    Begun,
    Committed,
}

impl<DB: Database> Open<DB> {
    pub async fn begin(pool: &Pool<DB>) -> sqlx::Result<Self> {
        let mut open = Self { connection: pool.acquire().await?, stage: Stage::Beginning };
        DB::TransactionManager::begin(&mut open.connection, None).await?;
        open.stage = Stage::Begun;
        Ok(open)
    }

    pub async fn commit(mut self) -> sqlx::Result<()> {
        DB::TransactionManager::commit(&mut self.connection).await?;
        self.stage = Stage::Committed;
        Ok(())
    }
}

impl<DB: Database> Drop for Open<DB> {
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
