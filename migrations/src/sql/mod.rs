//! One way to run a statement on any of the databases, so that the other crates write their logic
//! once. It is plumbing for them, and may change in any release.

mod cause;
mod dialect;
pub(crate) mod drivers;
mod session;

use futures_util::future::BoxFuture;

pub use cause::Cause;
pub use dialect::Dialect;
pub use session::{PASS_STRAY_BYTES, Session};

/// SQL with `?` for each parameter. Whatever came from a user is a parameter.
#[derive(Debug, Clone)]
pub struct Statement {
    /// The SQL. It may hold several statements if it has no parameters and returns no rows.
    pub text: String,
    /// The parameters, in order.
    pub params: Vec<Param>,
    /// Whether the connection should keep it prepared.
    pub cached: bool,
}

/// The value of one parameter.
#[derive(Debug, Clone)]
pub enum Param {
    /// A number or NULL.
    Integer(Option<i64>),
    /// Text or NULL.
    Text(Option<String>),
    /// Bytes.
    Bytes(Vec<u8>),
    /// True or false.
    Bool(bool),
}

impl Statement {
    /// A statement whose text will come again.
    pub fn cached(text: impl Into<String>) -> Self {
        Self { text: text.into(), params: Vec::new(), cached: true }
    }

    /// A statement that is not worth keeping prepared.
    pub fn once(text: impl Into<String>) -> Self {
        Self { cached: false, ..Self::cached(text) }
    }

    /// Adds a number.
    #[must_use]
    pub fn integer(mut self, value: i64) -> Self {
        self.params.push(Param::Integer(Some(value)));
        self
    }

    /// Adds text.
    #[must_use]
    pub fn text(mut self, value: impl Into<String>) -> Self {
        self.params.push(Param::Text(Some(value.into())));
        self
    }
}

/// Numbers as the inside of an SQL list.
pub fn list(numbers: impl IntoIterator<Item = i64>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

/// Whether a statement failed for lack of its table.
pub fn is_missing_table(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| {
        matches!(error.code().as_deref(), Some("42P01" | "42S02"))
            || error.message().starts_with("no such table")
    })
}

/// The error of a statement on surehop's own tables, with the fix if that is known.
pub fn explained(error: &sqlx::Error) -> String {
    match error.as_database_error().filter(|_| is_missing_table(error)) {
        Some(missing) => {
            format!("{}; create surehop's tables with `outbox-relay migrate`", missing.message())
        }
        None => error.to_string(),
    }
}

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
    fn connect(&self, database: &crate::Database) -> Connecting<'_>;

    /// The host and port, or the file.
    fn address(&self) -> String;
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
            fn dialect(&self) -> $crate::sql::Dialect {
                (**self).dialect()
            }

            fn run_statement(
                &mut self,
                statement: $crate::sql::Statement,
            ) -> futures_util::future::BoxFuture<'_, sqlx::Result<u64>> {
                (**self).run_statement(statement)
            }

            fn run_query(
                &mut self,
                statement: $crate::sql::Statement,
            ) -> futures_util::future::BoxFuture<'_, sqlx::Result<$crate::sql::Rows>> {
                (**self).run_query(statement)
            }
        }
    };
}

forward_sql_connection!(sqlx::Transaction<'_, DB>);
forward_sql_connection!(sqlx::pool::PoolConnection<DB>);
