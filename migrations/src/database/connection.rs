//! What a driver implements: a connection that runs a statement, and the rows that it gives.

use futures_util::future::BoxFuture;

use crate::DatabaseError;
use crate::statement::{Dialect, Statement};

/// A result row.
pub trait Row: Send + Sync {
    /// A column of any integer type, or `None` for NULL.
    fn optional_integer(&self, column: usize) -> sqlx::Result<Option<i64>>;

    /// A text or binary column, or `None` for NULL.
    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>>;

    /// A column of any integer type.
    fn integer(&self, column: usize) -> sqlx::Result<i64> {
        self.optional_integer(column)?.ok_or_else(|| sqlx::Error::Decode("unexpected NULL".into()))
    }

    /// A text column for people to read, or `None` for NULL.
    fn lossy_text(&self, column: usize) -> sqlx::Result<Option<String>> {
        Ok(self.bytes(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}

/// The rows of a query.
pub type Rows = Vec<Box<dyn Row>>;

/// sqlx's `Postgres`, `MySql` or `Sqlite`, each with its cargo feature. Only surehop implements it.
#[diagnostic::on_unimplemented(note = "turn on surehop's feature `postgres`, `mysql` or `sqlite`")]
pub trait SqlDatabase: sqlx::Database<Connection: SqlConnection> {
    #[doc(hidden)]
    fn erase(pool: &sqlx::Pool<Self>) -> std::sync::Arc<dyn Pool>;
}

/// A sqlx transaction or connection of a [`SqlDatabase`].
///
/// Only surehop implements it; applications pass `&mut transaction`.
#[diagnostic::on_unimplemented(
    note = "pass `&mut` a transaction or a connection of sqlx 0.9, not a pool",
    note = "turn on surehop's feature for its database: `postgres`, `mysql` or `sqlite`"
)]
pub trait SqlConnection: Send {
    #[doc(hidden)]
    fn dialect(&self) -> Dialect;

    /// Returns the number of rows affected.
    #[doc(hidden)]
    fn run_statement(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>>;

    #[doc(hidden)]
    fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>>;
}

/// A sqlx pool of one of the databases.
pub trait Pool: std::any::Any + Send + Sync {
    /// Which database it is.
    fn dialect(&self) -> Dialect;

    /// Takes a connection out for good, with whatever set-up the pool's owner runs on it.
    fn detach(&self) -> Connecting<'_>;

    /// Connects past the pool, which would hide the cause of a failure behind a long wait.
    fn connect(&self, purpose: Purpose) -> Connecting<'_>;

    /// Makes later connections with `url`.
    fn set_url(&self, _url: &str) -> Result<(), DatabaseError> {
        Ok(())
    }

    /// The host and port, or the file.
    fn address(&self) -> String;
}

/// What a new connection must be fit for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Purpose {
    /// Only a migration creates a SQLite file, so that a mistyped path is an error elsewhere.
    pub creates_file: bool,
}

/// A connection on its way.
pub type Connecting<'a> = BoxFuture<'a, sqlx::Result<Box<dyn SqlConnection>>>;

/// Implements [`SqlConnection`] for a type that dereferences to a connection.
#[doc(hidden)]
#[macro_export]
macro_rules! forward_sql_connection {
    ($wrapper:ty) => {
        impl<DB: sqlx::Database<Connection: $crate::SqlConnection>> $crate::SqlConnection
            for $wrapper
        {
            fn dialect(&self) -> $crate::internal::Dialect {
                (**self).dialect()
            }

            fn run_statement(
                &mut self,
                statement: $crate::internal::Statement,
            ) -> futures_util::future::BoxFuture<'_, sqlx::Result<u64>> {
                (**self).run_statement(statement)
            }

            fn run_query(
                &mut self,
                statement: $crate::internal::Statement,
            ) -> futures_util::future::BoxFuture<'_, sqlx::Result<$crate::internal::Rows>> {
                (**self).run_query(statement)
            }
        }
    };
}

forward_sql_connection!(sqlx::Transaction<'_, DB>);
forward_sql_connection!(sqlx::pool::PoolConnection<DB>);
