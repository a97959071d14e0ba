//! The inbox, on a pool of deadpool's or of bb8's.

use std::error::Error;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use diesel::QueryResult;
use diesel_async::{AsyncConnection, TransactionManager};
use surehop_consumer::adapter::{self, Connection, forward_connection};
use surehop_diesel::shared::check_outermost;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::DieselAsync;

const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(5);

type BoxError = Box<dyn Error + Send + Sync>;
type Manager<P> = <<P as Pool>::Connection as AsyncConnection>::TransactionManager;

/// Makes a handler's database work happen exactly once. `P` is the pool.
pub type Inbox<P> = adapter::Inbox<DieselAsync, P>;
/// The handler's transaction, from the pool `P`. It dereferences to the connection.
pub type InboxTransaction<P> = adapter::InboxTransaction<Open<P>>;

/// A pool of deadpool's or of bb8's. Only this crate implements it.
pub trait Pool: 'static {
    #[doc(hidden)]
    type Connection: AsyncConnection + Connection<DieselAsync>;
    #[doc(hidden)]
    type Pooled: DerefMut<Target = Self::Connection> + Send;

    /// Ends a connection, rather than taking it back.
    #[doc(hidden)]
    fn close(connection: Self::Pooled);
}

/// A connection of the pool with a transaction open on it. Dropping it rolls back.
pub struct Open<P: Pool>(Option<P::Pooled>);

impl<P: Pool> Open<P> {
    async fn begin(connection: P::Pooled) -> Result<Self, BoxError> {
        let mut open = Self(Some(connection));
        Manager::<P>::begin_transaction(&mut *open).await?;
        Ok(open)
    }

    async fn commit(mut self) -> QueryResult<()> {
        check_outermost(Manager::<P>::transaction_manager_status_mut(&mut *self))?;
        Manager::<P>::commit_transaction(&mut *self).await?;
        self.0 = None;
        Ok(())
    }
}

impl<P: Pool> Drop for Open<P> {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take() else { return };
        let Ok(runtime) = Handle::try_current() else { return P::close(connection) };
        runtime.spawn(async move {
            let rollback = Manager::<P>::rollback_transaction(&mut *connection);
            let has_worked = matches!(timeout(ROLLBACK_TIMEOUT, rollback).await, Ok(Ok(())));
            // Inside a nested transaction, it has only gone back to a savepoint.
            if !has_worked || Manager::<P>::is_broken_transaction_manager(&mut *connection) {
                P::close(connection);
            }
        });
    }
}

const ONLY_AT_ITS_END: &str = "only its commit and its drop take the connection";

impl<P: Pool> Deref for Open<P> {
    type Target = P::Connection;

    fn deref(&self) -> &P::Connection {
        self.0.as_ref().expect(ONLY_AT_ITS_END)
    }
}

impl<P: Pool> DerefMut for Open<P> {
    fn deref_mut(&mut self) -> &mut P::Connection {
        self.0.as_mut().expect(ONLY_AT_ITS_END)
    }
}

impl<P: Pool> Connection<DieselAsync> for Open<P> {
    forward_connection!(DieselAsync);
}

impl<P: Pool> fmt::Debug for Open<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Open").finish_non_exhaustive()
    }
}

/// Pools ask much of their connections' types, so each connection is named.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "mariadb", feature = "sqlite"))]
macro_rules! pools_of {
    ($connection:ty) => {
        #[cfg(feature = "deadpool")]
        const _: () = {
            use diesel_async::pooled_connection::deadpool::{Object, Pool};
            pools_of!(Pool<$connection>, Object<$connection>, get, |it| drop(Object::take(it)));
        };
        // bb8 itself closes a connection that comes back inside a transaction.
        #[cfg(feature = "bb8")]
        const _: () = {
            use diesel_async::pooled_connection::bb8::{Pool, PooledConnection};
            pools_of!(Pool<$connection>, PooledConnection<'static, $connection>, get_owned, drop);
        };
    };
    ($pool:ty, $pooled:ty, $get:ident, $close:expr) => {
        impl crate::Pool for $pool {
            type Connection = <$pooled as Deref>::Target;
            type Pooled = $pooled;

            fn close(connection: $pooled) {
                let close: fn($pooled) = $close;
                close(connection);
            }
        }

        impl adapter::Pool<DieselAsync> for $pool {
            type Transaction = Open<Self>;

            async fn begin(&self) -> Result<Self::Transaction, BoxError> {
                Open::begin(self.$get().await?).await
            }

            async fn commit(open: Self::Transaction) -> QueryResult<()> {
                open.commit().await
            }
        }
    };
}

#[cfg(feature = "postgres")]
pools_of!(diesel_async::AsyncPgConnection);
#[cfg(feature = "mysql")]
pools_of!(diesel_async::AsyncMysqlConnection);
#[cfg(feature = "mariadb")]
pools_of!(diesel_async::AsyncMariadbConnection);
#[cfg(feature = "sqlite")]
pools_of!(diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>);
