//! surehop's outbox and inbox on diesel-async. Turn on the feature `postgres`, `mysql`, `mariadb` or
//! `sqlite`.
//!
//! The [`Outbox`] takes the connection that `transaction` gives its closure. The features `deadpool`
//! and `bb8` add their pools' connections, and the `Inbox`, which takes such a pool. All else of
//! `surehop-consumer` and `surehop-producer` is re-exported.
//!
//! Without the default feature `consumer` there is only the outbox, and no AMQP client.

#[cfg(all(feature = "consumer", any(feature = "bb8", feature = "deadpool")))]
mod inbox;

use std::error::Error;

#[cfg(feature = "consumer")]
pub use surehop_consumer::*;
use surehop_diesel::Diesel;
use surehop_producer::adapter::{Adapter, Report};
#[cfg(not(feature = "consumer"))]
pub use surehop_producer::*;

#[cfg(all(feature = "consumer", any(feature = "bb8", feature = "deadpool")))]
#[doc(hidden)]
pub use inbox::Open;
#[cfg(all(feature = "consumer", any(feature = "bb8", feature = "deadpool")))]
pub use inbox::{Inbox, InboxTransaction, Pool};

/// Stores messages in the caller's transaction.
pub type Outbox = adapter::Outbox<DieselAsync>;
/// Why a call on the [`Outbox`] failed.
pub type OutboxError = adapter::OutboxError<DieselAsync>;

/// How MySQL's client begins an error that is not the server's. Diesel keeps only its text.
const BROKEN_LINK: [&str; 2] = ["Input/output error", "Driver error: `Connection"];

/// Stands for diesel-async.
#[derive(Debug)]
pub enum DieselAsync {}

impl Adapter for DieselAsync {
    type Error = diesel::result::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        #[cfg(feature = "bb8")]
        if error.is::<diesel_async::pooled_connection::bb8::RunError>() {
            return Some(Report::Unavailable);
        }
        #[cfg(feature = "deadpool")]
        if error.is::<diesel_async::pooled_connection::deadpool::PoolError>() {
            return Some(Report::Unavailable);
        }
        Some(match Diesel::report(error)? {
            Report::Refused { sqlstate: None, message, .. }
                if BROKEN_LINK.iter().any(|start| message.starts_with(start)) =>
            {
                Report::Disconnected
            }
            report => report,
        })
    }
}

#[cfg(any(feature = "postgres", feature = "mysql", feature = "mariadb", feature = "sqlite"))]
macro_rules! connection {
    ($connection:ty, $dialect:ident) => {
        impl adapter::Connection<DieselAsync> for $connection {
            fn dialect(&self) -> adapter::Dialect {
                adapter::Dialect::$dialect
            }

            async fn run(&mut self, statement: adapter::Statement) -> diesel::QueryResult<u64> {
                let query = surehop_diesel::shared::bound(statement);
                Ok(diesel_async::RunQueryDsl::execute(query, self).await? as u64)
            }

            async fn query_ids(
                &mut self,
                statement: adapter::Statement,
            ) -> diesel::QueryResult<Vec<i64>> {
                let query = surehop_diesel::shared::bound(statement);
                diesel_async::RunQueryDsl::load(query, self).await.map(surehop_diesel::shared::ids)
            }

            async fn query_texts(
                &mut self,
                statement: adapter::Statement,
            ) -> diesel::QueryResult<Vec<String>> {
                let query = surehop_diesel::shared::bound(statement);
                let rows = diesel_async::RunQueryDsl::load(query, self).await;
                rows.map(surehop_diesel::shared::texts)
            }
        }

        #[cfg(feature = "bb8")]
        impl adapter::Connection<DieselAsync>
            for diesel_async::pooled_connection::bb8::PooledConnection<'_, $connection>
        {
            adapter::forward_connection!(DieselAsync);
        }

        #[cfg(feature = "deadpool")]
        impl adapter::Connection<DieselAsync>
            for diesel_async::pooled_connection::deadpool::Object<$connection>
        {
            adapter::forward_connection!(DieselAsync);
        }
    };
}

#[cfg(feature = "postgres")]
connection!(diesel_async::AsyncPgConnection, Postgres);
#[cfg(feature = "mysql")]
connection!(diesel_async::AsyncMysqlConnection, MySql);
#[cfg(feature = "mariadb")]
connection!(diesel_async::AsyncMariadbConnection, MySql);
#[cfg(feature = "sqlite")]
connection!(
    diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>,
    Sqlite
);
