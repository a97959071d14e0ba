//! The inbox, on deadpool-postgres's pool.

use std::error::Error;
use std::ops::Deref;
use std::time::Duration;

use deadpool_postgres::{Client, Pool};
use surehop_consumer::adapter;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::TokioPostgres;

const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes a handler's database work happen exactly once.
pub type Inbox = adapter::Inbox<TokioPostgres, Pool>;
/// The handler's transaction. It dereferences to the pool's client.
pub type InboxTransaction = adapter::InboxTransaction<Open>;

/// A client of the pool with a transaction open on it. Dropping it rolls back.
///
/// The library's own `Transaction` borrows its client, and so cannot be given away. The client is
/// lent without `&mut`, which keeps a handler from beginning and committing a second transaction.
#[derive(Debug)]
pub struct Open(Option<Client>);

impl Deref for Open {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.0.as_ref().expect("only its commit and its drop take the client")
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let Some(client) = self.0.take() else { return };
        let unsettled = Unsettled(Some(client));
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(timeout(ROLLBACK_TIMEOUT, unsettled.roll_back()));
        }
    }
}

/// A client that leaves the pool for good, unless its rollback works.
struct Unsettled(Option<Client>);

impl Unsettled {
    async fn roll_back(mut self) {
        if let Some(client) = &self.0
            && client.batch_execute("ROLLBACK").await.is_ok()
        {
            self.0 = None;
        }
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}

impl adapter::Pool<TokioPostgres> for Pool {
    type Transaction = Open;

    async fn begin(&self) -> Result<Open, Box<dyn Error + Send + Sync>> {
        let open = Open(Some(self.get().await?));
        open.batch_execute("BEGIN").await?;
        Ok(open)
    }

    async fn commit(mut open: Open) -> Result<(), tokio_postgres::Error> {
        open.batch_execute("COMMIT").await?;
        open.0 = None;
        Ok(())
    }
}
