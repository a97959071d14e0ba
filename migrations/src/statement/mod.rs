//! Makes statements, with no driver in sight.
//!
//! Code that talks to a database keeps its SQL beside it, in `postgres.sql`, `mysql.sql` and
//! `sqlite.sql`. Each statement there is whole, under a line `-- name: NAME`. `named` finds one at
//! compile time, and a `draft` fills in its values.

mod draft;
mod named;

pub use draft::{Draft, Value, Values};
pub use named::{Sql, named};

/// The kinds of database that need statements of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

/// SQL that is ready to run. Whatever came from a user is a parameter.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Statement {
    /// The SQL. An adapter gets one statement, with the placeholders of its database: `$1` or `?`.
    pub text: String,
    /// The parameters, in order.
    pub params: Vec<Param>,
    /// Whether it is worth keeping prepared. If not, a pooler may be in between.
    pub cached: bool,
}

/// The value of one parameter. Give the database its type: `bigint`, `text`, `bytea` or `boolean`.
#[derive(Debug, Clone, PartialEq, Eq)]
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

// Inside surehop each placeholder is `?`, and a text with no parameters may hold several statements.
#[doc(hidden)]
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

    /// As an adapter gets it, for a connection that has the application's settings.
    fn for_adapter(mut self, dialect: Dialect) -> Self {
        if dialect == Dialect::MySql {
            self.text.insert_str(0, ON_LATEST_ROWS);
            self.params = self.params.into_iter().map(Param::in_any_character_set).collect();
        }
        Self { text: dialect.with_own_placeholders(self.text), ..self }
    }
}

/// With this setting, MariaDB rolls a transaction back that locks a row which is newer than its
/// snapshot. surehop's statements mean to act on the latest row.
const ON_LATEST_ROWS: &str = "/*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */ ";

impl Param {
    /// MySQL would take text to be in the connection's character set. It leaves bytes as they are.
    fn in_any_character_set(self) -> Self {
        match self {
            Self::Text(Some(text)) if !text.is_ascii() => Self::Bytes(text.into_bytes()),
            other => other,
        }
    }
}

#[doc(hidden)]
impl Dialect {
    /// `text` with its parameters written as this database wants them: `$1`, `$2` on PostgreSQL.
    pub fn with_own_placeholders(self, text: String) -> String {
        if self != Self::Postgres {
            return text;
        }
        let mut parts = text.split('?');
        let mut numbered = parts.next().unwrap_or_default().to_owned();
        for (number, part) in (1_u32..).zip(parts) {
            numbered.extend(["$", &number.to_string(), part]);
        }
        numbered
    }
}
