//! surehop's outbox and inbox on SeaORM 2. Turn on the feature `postgres`, `mysql` or `sqlite`.
//!
//! The [`Outbox`] takes `&mut` a `DatabaseTransaction`, or a reference to one as SeaORM's closures
//! get it. The `Inbox` takes a `DatabaseConnection`. All else of `surehop-consumer` and
//! `surehop-producer` is re-exported.
//!
//! Without the default feature `consumer` there is only the outbox, and no AMQP client.

#[cfg(feature = "consumer")]
mod inbox;

use std::error::Error;

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, RuntimeErr, Value};
#[cfg(feature = "consumer")]
pub use surehop_consumer::*;
use surehop_migrations::internal::Sqlx;
use surehop_producer::adapter::{Adapter, Connection, Dialect, Param, Report, Statement};
#[cfg(not(feature = "consumer"))]
pub use surehop_producer::*;

#[cfg(feature = "consumer")]
pub use inbox::{Inbox, InboxTransaction};

/// Stores messages in the caller's transaction.
pub type Outbox = adapter::Outbox<SeaOrm>;
/// Why a call on the [`Outbox`] failed.
pub type OutboxError = adapter::OutboxError<SeaOrm>;

/// Stands for SeaORM.
#[derive(Debug)]
pub enum SeaOrm {}

impl Adapter for SeaOrm {
    type Error = DbErr;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(DbErr::ConnectionAcquire(_)), _) => Some(Report::Unavailable),
            (_, Some(RuntimeErr::SqlxError(error))) => Sqlx::report(&**error),
            _ => Sqlx::report(error),
        }
    }
}

fn bound(backend: DbBackend, statement: Statement) -> sea_orm::Statement {
    let values = statement.params.into_iter().map(|param| match param {
        Param::Integer(value) => Value::from(value),
        Param::Text(value) => value.into(),
        Param::Bytes(value) => value.into(),
        Param::Bool(value) => value.into(),
    });
    sea_orm::Statement::from_sql_and_values(backend, statement.text, values)
}

impl Connection<SeaOrm> for &DatabaseTransaction {
    fn dialect(&self) -> Dialect {
        match self.get_database_backend() {
            DbBackend::MySql => Dialect::MySql,
            DbBackend::Sqlite => Dialect::Sqlite,
            _ => Dialect::Postgres,
        }
    }

    async fn run(&mut self, statement: Statement) -> Result<u64, DbErr> {
        Ok(self.execute_raw(bound(self.get_database_backend(), statement)).await?.rows_affected())
    }

    async fn query_ids(&mut self, statement: Statement) -> Result<Vec<i64>, DbErr> {
        let rows = self.query_all_raw(bound(self.get_database_backend(), statement)).await?;
        rows.iter().map(|row| row.try_get("", "id")).collect()
    }

    async fn query_texts(&mut self, statement: Statement) -> Result<Vec<String>, DbErr> {
        let rows = self.query_all_raw(bound(self.get_database_backend(), statement)).await?;
        rows.iter().map(|row| row.try_get("", "content")).collect()
    }
}

impl Connection<SeaOrm> for DatabaseTransaction {
    fn dialect(&self) -> Dialect {
        Connection::<SeaOrm>::dialect(&self)
    }

    async fn run(&mut self, statement: Statement) -> Result<u64, DbErr> {
        Connection::run(&mut &*self, statement).await
    }

    async fn query_ids(&mut self, statement: Statement) -> Result<Vec<i64>, DbErr> {
        Connection::query_ids(&mut &*self, statement).await
    }

    async fn query_texts(&mut self, statement: Statement) -> Result<Vec<String>, DbErr> {
        Connection::query_texts(&mut &*self, statement).await
    }
}
