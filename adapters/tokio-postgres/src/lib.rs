//! surehop's outbox and inbox on tokio-postgres.
//!
//! The [`Outbox`] takes `&mut` a transaction or a client. The feature `deadpool` adds those of
//! deadpool-postgres, and the `Inbox`, which takes its pool. All else of `surehop-consumer` and
//! `surehop-producer` is re-exported.
//!
//! Without the default feature `consumer` there is only the outbox, and no AMQP client.

#[cfg(all(feature = "consumer", feature = "deadpool"))]
mod inbox;

use std::error::Error;

#[cfg(feature = "consumer")]
pub use surehop_consumer::*;
use surehop_producer::adapter::{Adapter, Connection, Dialect, Param, Report, Statement};
#[cfg(not(feature = "consumer"))]
pub use surehop_producer::*;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Transaction};

#[cfg(all(feature = "consumer", feature = "deadpool"))]
#[doc(hidden)]
pub use inbox::Open;
#[cfg(all(feature = "consumer", feature = "deadpool"))]
pub use inbox::{Inbox, InboxTransaction};

/// Stores messages in the caller's transaction.
pub type Outbox = adapter::Outbox<TokioPostgres>;
/// Why a call on the [`Outbox`] failed.
pub type OutboxError = adapter::OutboxError<TokioPostgres>;

/// Stands for tokio-postgres.
#[derive(Debug)]
pub enum TokioPostgres {}

impl Adapter for TokioPostgres {
    type Error = tokio_postgres::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        #[cfg(feature = "deadpool")]
        if error.is::<deadpool_postgres::PoolError>() {
            return Some(Report::Unavailable);
        }
        if let Some(answer) = error.downcast_ref::<DbError>() {
            let (sqlstate, message) = (answer.code().code().into(), answer.message().into());
            return Some(Report::Refused { sqlstate: Some(sqlstate), number: None, message });
        }
        let error = error.downcast_ref::<tokio_postgres::Error>()?;
        let is_io = error.source().is_some_and(|source| source.is::<std::io::Error>());
        (error.is_closed() || is_io).then_some(Report::Disconnected)
    }
}

/// With their types, a statement needs no round trip to prepare it, and so suits a pooler too.
fn typed(params: &[Param]) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let typed = params.iter().map(|param| match param {
        Param::Integer(value) => (value as _, Type::INT8),
        Param::Text(value) => (value as _, Type::TEXT),
        Param::Bytes(value) => (value as _, Type::BYTEA),
        Param::Bool(value) => (value as _, Type::BOOL),
    });
    typed.collect()
}

macro_rules! connection {
    ($connection:ty) => {
        impl Connection<TokioPostgres> for $connection {
            fn dialect(&self) -> Dialect {
                Dialect::Postgres
            }

            async fn run(&mut self, statement: Statement) -> Result<u64, tokio_postgres::Error> {
                self.execute_typed(&statement.text, &typed(&statement.params)).await
            }

            async fn query_ids(
                &mut self,
                statement: Statement,
            ) -> Result<Vec<i64>, tokio_postgres::Error> {
                let rows = self.query_typed(&statement.text, &typed(&statement.params)).await?;
                rows.iter().map(|row| row.try_get("id")).collect()
            }

            async fn query_texts(
                &mut self,
                statement: Statement,
            ) -> Result<Vec<String>, tokio_postgres::Error> {
                let rows = self.query_typed(&statement.text, &typed(&statement.params)).await?;
                rows.iter().map(|row| row.try_get("content")).collect()
            }
        }
    };
}

connection!(Client);
connection!(Transaction<'_>);
#[cfg(feature = "deadpool")]
connection!(deadpool_postgres::Client);
#[cfg(feature = "deadpool")]
connection!(deadpool_postgres::Transaction<'_>);
#[cfg(all(feature = "consumer", feature = "deadpool"))]
connection!(Open);
