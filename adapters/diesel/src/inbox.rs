//! The inbox, on an r2d2 pool.

use std::error::Error;
use std::fmt;
use std::ops::{Deref, DerefMut};

use diesel::QueryResult;
use diesel::connection::TransactionManager;
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection, R2D2Connection};
use surehop_consumer::adapter::{self, Blocking, Connection, forward_connection};

use crate::Diesel;
use crate::shared::check_outermost;

/// Makes a handler's database work happen exactly once.
pub type Inbox<C> = adapter::Inbox<Diesel, Pool<ConnectionManager<C>>, Blocking>;
/// The handler's transaction. It dereferences to the connection.
pub type InboxTransaction<C> = adapter::InboxTransaction<Open<C>>;

/// A connection of the pool with a transaction open on it. Dropping it rolls back.
pub struct Open<C: R2D2Connection + 'static>(PooledConnection<ConnectionManager<C>>);

impl<C: R2D2Connection + 'static> Deref for Open<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.0
    }
}

impl<C: R2D2Connection + 'static> DerefMut for Open<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.0
    }
}

impl<C: R2D2Connection + Connection<Diesel> + 'static> Connection<Diesel> for Open<C> {
    forward_connection!(Diesel);
}

impl<C: R2D2Connection + 'static> Drop for Open<C> {
    fn drop(&mut self) {
        // After a commit there is nothing to roll back. If it fails, the pool closes the connection.
        let _ = C::TransactionManager::rollback_transaction(&mut **self);
    }
}

impl<C: R2D2Connection + 'static> fmt::Debug for Open<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Open").finish_non_exhaustive()
    }
}

impl<C: R2D2Connection + Connection<Diesel> + 'static> adapter::Pool<Diesel>
    for Pool<ConnectionManager<C>>
{
    type Transaction = Open<C>;

    async fn begin(&self) -> Result<Open<C>, Box<dyn Error + Send + Sync>> {
        let mut connection = self.get()?;
        C::TransactionManager::begin_transaction(&mut *connection)?;
        Ok(Open(connection))
    }

    async fn commit(mut open: Open<C>) -> QueryResult<()> {
        check_outermost(C::TransactionManager::transaction_manager_status_mut(&mut *open))?;
        C::TransactionManager::commit_transaction(&mut *open)
    }
}
