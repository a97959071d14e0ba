use std::fmt;
use std::ops::{Deref, DerefMut};

use sqlx::Database;
use surehop_migrations::internal::Transaction;
use tokio::sync::OwnedMutexGuard;

/// The handler's transaction. It commits if the handler returns `Ok`, and dereferences to the
/// connection.
pub struct InboxTransaction<DB: Database>(pub(super) OwnedMutexGuard<Transaction<DB>>);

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
