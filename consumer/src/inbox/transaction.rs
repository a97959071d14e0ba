use std::error::Error;
use std::fmt;
use std::ops::{Deref, DerefMut};

use surehop_migrations::adapter::{Adapter, Connection};
use tokio::sync::OwnedMutexGuard;

/// A pool of the library `A`, from which the inbox takes a transaction for each message.
///
/// For a blocking library, do the work in the future's first poll. It then serves
/// [`Inbox<A, _, Blocking>`](super::Inbox), which calls it on a thread that may block.
pub trait Pool<A: Adapter>: Clone + Send + Sync + 'static {
    /// It owns its connection. Dropping it must roll it back, or close the connection.
    type Transaction: Connection<A> + Send + 'static;

    /// If the future is dropped, no connection may go back to the pool inside a transaction.
    fn begin(
        &self,
    ) -> impl Future<Output = Result<Self::Transaction, Box<dyn Error + Send + Sync>>> + Send;

    /// After an error, the transaction may or may not have committed.
    fn commit(transaction: Self::Transaction) -> impl Future<Output = Result<(), A::Error>> + Send;
}

/// The handler's transaction. It commits if the handler returns `Ok`, and dereferences as the
/// library's own does.
pub struct InboxTransaction<T>(pub(crate) OwnedMutexGuard<T>);

impl<T: Deref> Deref for InboxTransaction<T> {
    type Target = T::Target;

    fn deref(&self) -> &T::Target {
        &self.0
    }
}

impl<T: DerefMut> DerefMut for InboxTransaction<T> {
    fn deref_mut(&mut self) -> &mut T::Target {
        &mut self.0
    }
}

impl<A: Adapter, T: Connection<A>> Connection<A> for InboxTransaction<T> {
    surehop_migrations::forward_connection!(A, |this| *this.0);
}

impl<T> fmt::Debug for InboxTransaction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxTransaction").finish_non_exhaustive()
    }
}
