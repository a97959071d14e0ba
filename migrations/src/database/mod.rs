//! Runs statements. It is the one place for a driver.
//!
//! A driver implements the traits in `connection.rs`, as `sqlx_drivers` does, and sorts its errors
//! by `cause`. surehop's own work runs on a `session`, and the inbox's in a `transaction`.

mod cause;
mod session;
mod sqlx_drivers;
#[cfg(feature = "inbox")]
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use cause::{Cause, Fault, explained};
pub use session::{PASS_STRAY_BYTES, Session};
#[cfg(feature = "inbox")]
pub use transaction::Transaction;

use crate::sql::{Pool, Purpose, SqlDatabase};
use crate::statement::Dialect;

/// A failed database call. It never holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DatabaseError {
    /// The URL is malformed, or names a database that this build lacks.
    #[error("invalid database URL: {0}")]
    InvalidUrl(String),
    /// The database did not answer.
    #[error("the database did not answer in {0:?}")]
    TimedOut(Duration),
    /// A connection pooler stands in front of PostgreSQL, and surehop was not told.
    #[error(
        "{0}; this looks like PgBouncer: the relay needs the `pooler` setting for it, and \
         migrations need a direct connection"
    )]
    Pooler(sqlx::Error),
    /// Any other failure.
    #[error(transparent)]
    Sql(sqlx::Error),
}

impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let from_pooler = error.as_database_error().is_some_and(|error| {
            // A prepared statement that exists twice, or not at all.
            matches!(error.code().as_deref(), Some("42P05" | "26000"))
                || error.message().contains("unsupported startup parameter")
        });
        if from_pooler { Self::Pooler(error) } else { Self::Sql(error) }
    }
}

impl DatabaseError {
    /// Its text, with the server's detail.
    #[doc(hidden)]
    pub fn in_full(&self) -> String {
        let detail = if let Self::Sql(error) = self { sqlx_drivers::detail(error) } else { None };
        detail.map_or_else(|| self.to_string(), |detail| format!("{self} ({detail})"))
    }

    /// Anything but an error of sqlx's counts as a lost connection.
    #[doc(hidden)]
    pub fn cause(&self) -> Cause {
        if let Self::Sql(error) = self { Cause::of(error) } else { Cause::Connection }
    }

    #[doc(hidden)]
    pub fn fault(&self) -> Option<Fault> {
        if let Self::Sql(error) = self { Fault::of(error) } else { None }
    }

    /// Whether the next connection may find another server, or one that has crashed meanwhile.
    #[doc(hidden)]
    pub fn is_connection_loss(&self) -> bool {
        let answer = match self {
            _ if self.fault() == Some(Fault::ReadOnly) => return true,
            Self::Sql(sqlx::Error::Database(answer)) => answer,
            Self::Sql(sqlx::Error::Configuration(_)) => return false,
            _ => return true,
        };
        // The SQLSTATE classes of a broken connection and of a server that stops.
        answer.code().is_some_and(|code| code.starts_with("08") || code.starts_with("57P"))
    }

    /// Whether the server answered with this SQLSTATE.
    #[doc(hidden)]
    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Sql(sqlx::Error::Database(error)) if error.code().as_deref() == Some(code))
    }
}

/// A PostgreSQL, MySQL, MariaDB or SQLite database, from a URL or from a sqlx pool.
///
/// surehop takes the connections that it needs out of the pool for good, so it neither uses up the
/// pool nor hands back a connection whose settings it changed.
#[derive(Clone)]
pub struct Database {
    pool: Arc<dyn Pool>,
    purpose: Purpose,
    /// Whether the pool is the application's.
    is_borrowed: bool,
}

impl Database {
    /// Reads a `postgres://`, `mysql://`, `mariadb://` or `sqlite:` URL, and connects on first use.
    /// Call it inside a Tokio runtime.
    pub fn from_url(url: &str) -> Result<Self, DatabaseError> {
        let url = url.trim();
        if has_unencoded_password(url) {
            return Err(DatabaseError::InvalidUrl(
                "percent-encode / ? and # in the password".into(),
            ));
        }
        Ok(Self { pool: sqlx_drivers::open(url)?, purpose: Purpose::default(), is_borrowed: false })
    }

    /// Works through a pooler in transaction mode, such as PgBouncer, by keeping no state in a
    /// PostgreSQL session. Other databases ignore it.
    #[must_use]
    pub fn through_pooler(mut self) -> Self {
        self.purpose.through_pooler = self.dialect() == Dialect::Postgres;
        self
    }

    pub(crate) fn creating_its_file(mut self) -> Self {
        self.purpose.creates_file = true;
        self
    }
}

/// A password with `/`, `?` or `#` puts its `@` after what reads as the host. Such a URL can parse,
/// and then a part of the password is taken for a host or a name, and logged.
fn has_unencoded_password(url: &str) -> bool {
    let Some((scheme, after_scheme)) = url.split_once("://") else { return false };
    let after_host = after_scheme.split_once(['/', '?', '#']).unwrap_or_default().1;
    // Only the value of a parameter may hold an @.
    let mut names = after_host.split('&').filter_map(|parameter| parameter.split('=').next());
    scheme != "sqlite" && names.any(|name| name.contains('@'))
}

#[doc(hidden)]
impl Database {
    pub fn on_driver(pool: Arc<dyn Pool>) -> Self {
        Self { pool, purpose: Purpose::default(), is_borrowed: false }
    }

    pub fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    pub fn is_pooled(&self) -> bool {
        self.purpose.through_pooler
    }

    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// The sqlx pool, if it is one of `DB`.
    pub fn pool<DB: sqlx::Database>(&self) -> Option<&sqlx::Pool<DB>> {
        (&*self.pool as &dyn std::any::Any).downcast_ref()
    }
}

impl<DB: SqlDatabase> From<&sqlx::Pool<DB>> for Database {
    fn from(pool: &sqlx::Pool<DB>) -> Self {
        Self { pool: DB::erase(pool), purpose: Purpose::default(), is_borrowed: true }
    }
}

impl From<&Database> for Database {
    fn from(database: &Database) -> Self {
        database.clone()
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("dialect", &self.dialect()).finish_non_exhaustive()
    }
}
