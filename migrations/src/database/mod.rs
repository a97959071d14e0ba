//! Runs statements through sqlx, on connections of surehop's own.
//!
//! `sqlx_drivers` implements the traits in `connection.rs`, which the simulation implements too.
//! surehop's own work runs on a `session`, and that of the inbox for sqlx in a `transaction`.

mod connection;
mod error;
mod session;
mod sqlx_adapter;
mod sqlx_drivers;
#[cfg(feature = "inbox")]
mod transaction;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod url;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::Renewal;

pub use connection::{Connecting, Pool, Purpose, Row, Rows, SqlConnection, SqlDatabase};
pub use session::Session;
pub use sqlx_adapter::{OnSqlx, Sqlx};
#[cfg(feature = "inbox")]
pub use transaction::Transaction;

use crate::statement::Dialect;

/// A failed database call. It never holds a password.
#[derive(Debug)]
#[non_exhaustive]
pub enum DatabaseError {
    /// The URL is malformed, or names a database that this build lacks.
    InvalidUrl(String),
    /// The database did not answer.
    TimedOut(Duration),
    /// A connection pooler stands in front of PostgreSQL, and surehop was not told.
    Pooler(sqlx::Error),
    /// Any other failure.
    Sql(sqlx::Error),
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
    /// Whether the user has said that a pooler is in between.
    is_pooled: bool,
    renewal: Option<Renewal>,
}

impl Database {
    /// Reads a `postgres://`, `mysql://`, `mariadb://` or `sqlite:` URL, and connects on first use.
    /// Call it inside a Tokio runtime.
    pub fn from_url(url: &str) -> Result<Self, DatabaseError> {
        Ok(Self::on_driver(sqlx_drivers::open(url)?))
    }

    /// Asks `url` for the URL before each new connection, so that a rotated password needs no
    /// restart. If that fails, or takes over 5 s, the last URL is used, with a warning.
    ///
    /// For a database that was made from a pool, the pool takes the new URL too.
    #[must_use]
    pub fn renew_url<Asking, E: fmt::Display>(
        mut self,
        url: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        self.renewal = Some(Renewal::new(url));
        self
    }

    /// Keeps no state in a PostgreSQL session. surehop notices a pooler such as PgBouncer by itself, so
    /// this is only for one that passes a client's start-up parameters on to a session that it shares.
    #[must_use]
    pub fn through_pooler(mut self) -> Self {
        self.is_pooled = true;
        self
    }

    pub(crate) fn creating_its_file(mut self) -> Self {
        self.purpose.creates_file = true;
        self
    }
}

#[doc(hidden)]
impl Database {
    pub fn on_driver(pool: Arc<dyn Pool>) -> Self {
        Self {
            pool,
            purpose: Purpose::default(),
            is_borrowed: false,
            is_pooled: false,
            renewal: None,
        }
    }

    /// Call it before a connection is made from the pool's options.
    pub async fn ask_for_url(&self) {
        self.ask_for_url_within(Duration::MAX).await;
    }

    async fn ask_for_url_within(&self, callers_timeout: Duration) {
        let Some(renewal) = &self.renewal else { return };
        let take_url = |url: &str| self.pool.set_url(url).map_err(|error| error.to_string());
        renewal.ask("the database", callers_timeout, take_url).await;
    }

    pub fn dialect(&self) -> Dialect {
        self.pool.dialect()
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
        Self { is_borrowed: true, ..Self::on_driver(DB::erase(pool)) }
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
