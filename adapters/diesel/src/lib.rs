//! surehop's outbox and inbox on Diesel's blocking connections. Turn on the feature `postgres`,
//! `mysql`, `mariadb` or `sqlite`.
//!
//! The [`Outbox`] takes the connection that `transaction` gives its closure, and needs no runtime.
//! The `Inbox` takes an r2d2 pool, and its handler may block. All else of `surehop-consumer` and
//! `surehop-producer` is re-exported.
//!
//! Without the default feature `consumer` there is only the outbox, and no AMQP client.

#[cfg(all(feature = "consumer", feature = "r2d2"))]
mod inbox;
#[doc(hidden)]
pub mod shared;

use std::error::Error;

use diesel::result::DatabaseErrorKind::{ClosedConnection, UnableToSendCommand};
#[cfg(feature = "consumer")]
pub use surehop_consumer::*;
use surehop_producer::adapter::{Adapter, Blocking, Report};
#[cfg(not(feature = "consumer"))]
pub use surehop_producer::*;

#[cfg(all(feature = "consumer", feature = "r2d2"))]
#[doc(hidden)]
pub use inbox::Open;
#[cfg(all(feature = "consumer", feature = "r2d2"))]
pub use inbox::{Inbox, InboxTransaction};

/// Stores messages in the caller's transaction.
pub type Outbox = adapter::Outbox<Diesel, Blocking>;
/// Why a call on the [`Outbox`] failed.
pub type OutboxError = adapter::OutboxError<Diesel>;

/// Stands for Diesel.
#[derive(Debug)]
pub enum Diesel {}

impl Adapter for Diesel {
    type Error = diesel::result::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        use diesel::result::Error::{DatabaseError, RollbackErrorOnCommit};
        #[cfg(feature = "r2d2")]
        if error.is::<diesel::r2d2::PoolError>() {
            return Some(Report::Unavailable);
        }
        match error.downcast_ref()? {
            DatabaseError(ClosedConnection | UnableToSendCommand, _) => Some(Report::Disconnected),
            DatabaseError(_, answer) => Some(Report::Refused {
                sqlstate: answer.sqlstate().map(|state| state.to_string()),
                number: None,
                message: answer.message().to_owned(),
            }),
            RollbackErrorOnCommit { commit_error, .. } => Self::report(&**commit_error),
            _ => None,
        }
    }
}

#[cfg(any(feature = "postgres", feature = "mysql", feature = "mariadb", feature = "sqlite"))]
macro_rules! connection {
    ($connection:ty, $dialect:ident) => {
        impl adapter::Connection<Diesel> for $connection {
            fn dialect(&self) -> adapter::Dialect {
                adapter::Dialect::$dialect
            }

            fn run(
                &mut self,
                statement: adapter::Statement,
            ) -> impl Future<Output = diesel::QueryResult<u64>> + Send {
                let changed = diesel::RunQueryDsl::execute(shared::bound(statement), self);
                std::future::ready(changed.map(|rows| rows as u64))
            }

            fn query_ids(
                &mut self,
                statement: adapter::Statement,
            ) -> impl Future<Output = diesel::QueryResult<Vec<i64>>> + Send {
                let rows = diesel::RunQueryDsl::load(shared::bound(statement), self);
                std::future::ready(rows.map(shared::ids))
            }

            fn query_texts(
                &mut self,
                statement: adapter::Statement,
            ) -> impl Future<Output = diesel::QueryResult<Vec<String>>> + Send {
                let rows = diesel::RunQueryDsl::load(shared::bound(statement), self);
                std::future::ready(rows.map(shared::texts))
            }
        }
    };
}

#[cfg(feature = "postgres")]
connection!(diesel::PgConnection, Postgres);
#[cfg(feature = "mysql")]
connection!(diesel::MysqlConnection, MySql);
#[cfg(feature = "mariadb")]
connection!(diesel::mariadb::MariadbConnection, MySql);
#[cfg(feature = "sqlite")]
connection!(diesel::SqliteConnection, Sqlite);

#[cfg(feature = "r2d2")]
impl<M> adapter::Connection<Diesel> for diesel::r2d2::PooledConnection<M>
where
    M: diesel::r2d2::ManageConnection<Connection: adapter::Connection<Diesel>>,
{
    adapter::forward_connection!(Diesel);
}
