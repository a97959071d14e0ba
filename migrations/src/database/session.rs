use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use surehop_core::internal::simulation::hold_clock;

use super::connection::{Rows, SqlConnection};
use super::{Database, DatabaseError};
use crate::statement::{Dialect, Statement};
use crate::{Table, statement_named as sql};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// One connection of surehop's own, opened when needed.
///
/// A call that fails, times out or is cancelled closes the connection, so no transaction or lock
/// outlives it.
pub struct Session {
    database: Database,
    connection: Option<Box<dyn SqlConnection>>,
    timeout: Duration,
    rehearses: bool,
}

impl Session {
    pub(super) fn new(database: Database) -> Self {
        Self { database, connection: None, timeout: DEFAULT_TIMEOUT, rehearses: false }
    }

    /// The time that one call may take, connecting included.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Begins a rehearsal: a transaction that is not meant to commit. It lasts until
    /// [`roll_back`](Self::roll_back), or until a statement fails.
    pub async fn rehearse(&mut self) -> Result<(), DatabaseError> {
        self.rehearses = true;
        self.execute(begin(self.dialect())).await.map(drop)
    }

    /// Ends a rehearsal, if there is one.
    pub async fn roll_back(&mut self) -> Result<(), DatabaseError> {
        if self.rehearses {
            self.execute(Statement::once("ROLLBACK")).await?;
        }
        self.rehearses = false;
        Ok(())
    }

    /// Which database it talks to.
    pub fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    /// Runs a statement, and returns the number of rows affected.
    pub async fn execute(&mut self, statement: Statement) -> Result<u64, DatabaseError> {
        self.run(statement, |connection, statement| connection.run_statement(statement)).await
    }

    /// Runs a query.
    pub async fn query(&mut self, statement: Statement) -> Result<Rows, DatabaseError> {
        self.run(statement, |connection, statement| connection.run_query(statement)).await
    }

    /// The first column of every row.
    pub async fn integers(&mut self, statement: Statement) -> Result<Vec<i64>, DatabaseError> {
        let rows = self.query(statement).await?;
        Ok(rows
            .iter()
            .filter_map(|row| row.optional_integer(0).transpose())
            .collect::<Result<_, _>>()?)
    }

    /// The first column of the first row.
    pub async fn integer(&mut self, statement: Statement) -> Result<Option<i64>, DatabaseError> {
        Ok(self.integers(statement).await?.first().copied())
    }

    async fn run<T>(
        &mut self,
        mut statement: Statement,
        send: SendOn<T>,
    ) -> Result<T, DatabaseError> {
        let _time_stands_still = hold_clock();
        let database = &self.database;
        // Both are put back only after a success.
        let idle = self.connection.take();
        let rehearses = std::mem::take(&mut self.rehearses);
        // Only a transaction keeps the steps of one statement on one server connection.
        let needs_transaction = database.is_pooled() && !rehearses;
        statement.cached &= !database.is_pooled();
        let call = async {
            let mut connection = match idle {
                Some(connection) => connection,
                None => {
                    database.ask_for_url_within(self.timeout).await;
                    open(database).await?
                }
            };
            if needs_transaction {
                connection.run_statement(begin(database.dialect())).await?;
            }
            let result = send(&mut *connection, statement).await?;
            if needs_transaction {
                connection.run_statement(Statement::once("COMMIT")).await?;
            }
            Ok::<_, sqlx::Error>((connection, result))
        };
        let (connection, result) = tokio::time::timeout(self.timeout, call)
            .await
            .map_err(|_| DatabaseError::TimedOut(self.timeout))??;
        self.connection = Some(connection);
        self.rehearses = rehearses;
        Ok(result)
    }
}

impl SqlConnection for Session {
    fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    fn run_statement(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        self.execute(statement).map_err(DatabaseError::into_sqlx).boxed()
    }

    fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>> {
        self.query(statement).map_err(DatabaseError::into_sqlx).boxed()
    }
}

type SendOn<T> = for<'c> fn(&'c mut dyn SqlConnection, Statement) -> BoxFuture<'c, sqlx::Result<T>>;

fn begin(dialect: Dialect) -> Statement {
    sql!("begin").draft(dialect, &Table::default()).once()
}

/// In a PostgreSQL database whose encoding is `SQL_ASCII`, a byte that is not UTF-8 would otherwise
/// fail each query that meets it, and the error would name no row or column.
pub const PASS_STRAY_BYTES: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false) \
                                    WHERE current_setting('server_encoding') = 'SQL_ASCII'";

async fn open(database: &Database) -> sqlx::Result<Box<dyn SqlConnection>> {
    let pool = &database.pool;
    let connecting =
        if database.is_borrowed { pool.detach() } else { pool.connect(database.purpose) };
    let mut connection = connecting.await.map_err(|error| match error {
        sqlx::Error::Io(error) => {
            let advice = "check the URL, and that the database runs";
            std::io::Error::new(error.kind(), format!("{}: {error}; {advice}", pool.address()))
                .into()
        }
        other => other,
    })?;
    let dialect = database.dialect();
    if dialect != Dialect::Sqlite && !database.is_pooled() {
        let mut set_up =
            sql!("set_up_session" in postgres, mysql).draft(dialect, &Table::default()).once();
        if dialect == Dialect::Postgres {
            set_up.text.extend(["; ", PASS_STRAY_BYTES]);
        }
        connection.run_statement(set_up).await?;
    }
    Ok(connection)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("database", &self.database).finish_non_exhaustive()
    }
}
