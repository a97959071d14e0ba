//! surehop's outbox and inbox on sqlx 0.8. Turn on the feature `postgres`, `mysql` or `sqlite`.
//!
//! The [`Outbox`] takes `&mut` a transaction or a connection, and the `Inbox` a pool. All else of
//! `surehop-consumer` and `surehop-producer` is re-exported.
//!
//! Without the default feature `consumer` there is only the outbox, and no AMQP client.

#[cfg(feature = "consumer")]
mod inbox;

use std::error::Error;

use sqlx08::Transaction;
use sqlx08::error::DatabaseError as Answer;
use sqlx08::pool::PoolConnection;
#[cfg(feature = "consumer")]
pub use surehop_consumer::*;
use surehop_producer::adapter::{Adapter, Connection, Report, forward_connection};
#[cfg(not(feature = "consumer"))]
pub use surehop_producer::*;

#[cfg(feature = "consumer")]
pub use inbox::{Inbox, InboxTransaction};

/// Stores messages in the caller's transaction.
pub type Outbox = adapter::Outbox<Sqlx08>;
/// Why a call on the [`Outbox`] failed.
pub type OutboxError = adapter::OutboxError<Sqlx08>;

/// Stands for sqlx 0.8.
#[derive(Debug)]
pub enum Sqlx08 {}

impl Adapter for Sqlx08 {
    type Error = sqlx08::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        use sqlx08::Error::*;
        match error.downcast_ref() {
            Some(Io(_) | Tls(_) | Protocol(_) | WorkerCrashed) => Some(Report::Disconnected),
            Some(PoolTimedOut | PoolClosed | Configuration(_)) => Some(Report::Unavailable),
            // The server's answer is the source of sqlx's error.
            _ => Some(refusal(&**error.downcast_ref::<Box<dyn Answer>>()?)),
        }
    }
}

fn refusal(answer: &dyn Answer) -> Report {
    let (sqlstate, message) = (answer.code().map(String::from), answer.message().to_owned());
    #[cfg(feature = "mysql")]
    if let Some(error) = answer.try_downcast_ref::<sqlx08::mysql::MySqlDatabaseError>() {
        return Report::Refused { sqlstate, number: Some(error.number().into()), message };
    }
    #[cfg(feature = "sqlite")]
    if answer.try_downcast_ref::<sqlx08::sqlite::SqliteError>().is_some() {
        let number = sqlstate.and_then(|code| code.parse().ok());
        return Report::Refused { sqlstate: None, number, message };
    }
    Report::Refused { sqlstate, number: None, message }
}

#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
macro_rules! connection {
    ($module:ident, $database:ident, $connection:ident) => {
        mod $module {
            use sqlx08::{Database, Row, $database};
            use surehop_producer::adapter::{Connection, Dialect, Param, Statement};

            type Query<'q> =
                sqlx08::query::Query<'q, $database, <$database as Database>::Arguments<'q>>;

            fn bound(text: &str, params: Vec<Param>, cached: bool) -> Query<'_> {
                let query = sqlx08::query(text).persistent(cached);
                params.into_iter().fold(query, |query, param| match param {
                    Param::Integer(value) => query.bind(value),
                    Param::Text(value) => query.bind(value),
                    Param::Bytes(value) => query.bind(value),
                    Param::Bool(value) => query.bind(value),
                })
            }

            impl Connection<super::Sqlx08> for sqlx08::$connection {
                fn dialect(&self) -> Dialect {
                    Dialect::$database
                }

                async fn run(&mut self, statement: Statement) -> sqlx08::Result<u64> {
                    let query = bound(&statement.text, statement.params, statement.cached);
                    Ok(query.execute(self).await?.rows_affected())
                }

                async fn query_ids(&mut self, statement: Statement) -> sqlx08::Result<Vec<i64>> {
                    let query = bound(&statement.text, statement.params, statement.cached);
                    query.fetch_all(self).await?.iter().map(|row| row.try_get("id")).collect()
                }

                async fn query_texts(
                    &mut self,
                    statement: Statement,
                ) -> sqlx08::Result<Vec<String>> {
                    let query = bound(&statement.text, statement.params, statement.cached);
                    query.fetch_all(self).await?.iter().map(|row| row.try_get("content")).collect()
                }
            }
        }
    };
}

#[cfg(feature = "postgres")]
connection!(postgres, Postgres, PgConnection);
#[cfg(feature = "mysql")]
connection!(mysql, MySql, MySqlConnection);
#[cfg(feature = "sqlite")]
connection!(sqlite, Sqlite, SqliteConnection);

impl<DB: sqlx08::Database<Connection: Connection<Sqlx08>>> Connection<Sqlx08>
    for Transaction<'_, DB>
{
    forward_connection!(Sqlx08);
}

impl<DB: sqlx08::Database<Connection: Connection<Sqlx08>>> Connection<Sqlx08>
    for PoolConnection<DB>
{
    forward_connection!(Sqlx08);
}
