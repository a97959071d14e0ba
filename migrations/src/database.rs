use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::sql::{Dialect, Pool, Session, SqlDatabase, drivers};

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
        let detail = if let Self::Sql(error) = self { drivers::detail(error) } else { None };
        detail.map_or_else(|| self.to_string(), |detail| format!("{self} ({detail})"))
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
    pub(crate) pool: Arc<dyn Pool>,
    pub(crate) pooler: bool,
    /// Whether the pool is the application's.
    pub(crate) borrowed: bool,
    /// Only a migration creates a SQLite file, so that a mistyped path is an error elsewhere.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    pub(crate) create_file: bool,
}

impl Database {
    /// Reads a `postgres://`, `mysql://`, `mariadb://` or `sqlite:` URL, and connects on first use.
    /// Call it inside a Tokio runtime.
    pub fn from_url(url: &str) -> Result<Self, DatabaseError> {
        let url = url.trim();
        // Such a URL can parse, with part of the password taken for a host or a name and so logged.
        let after_scheme =
            url.split_once("://").filter(|(scheme, _)| *scheme != "sqlite").unwrap_or_default().1;
        let after_host = after_scheme.split_once(['/', '?', '#']).unwrap_or_default().1;
        // Only the value of a parameter may hold an @.
        if after_host
            .split('&')
            .any(|part| part.split('=').next().is_some_and(|name| name.contains('@')))
        {
            return Err(DatabaseError::InvalidUrl(
                "percent-encode / ? and # in the password".into(),
            ));
        }
        Ok(Self { pool: drivers::open(url)?, pooler: false, borrowed: false, create_file: false })
    }

    /// Works through a pooler in transaction mode, such as PgBouncer, by keeping no state in a
    /// PostgreSQL session. Other databases ignore it.
    #[must_use]
    pub fn through_pooler(mut self) -> Self {
        self.pooler = self.dialect() == Dialect::Postgres;
        self
    }
}

#[doc(hidden)]
impl Database {
    pub fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    pub fn is_pooled(&self) -> bool {
        self.pooler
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
        Self { pool: DB::erase(pool), pooler: false, borrowed: true, create_file: false }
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
