use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use surehop_core::internal::simulation::hold_clock;

use super::connection::{Rows, SqlConnection};
use super::{Database, DatabaseError};
use crate::statement::{Dialect, Draft, Sql, Statement, Value};
use crate::{Table, statement_named as sql};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// One connection of surehop's own, opened when needed, with every setting that its statements rely on.
///
/// Behind a pooler, it makes those settings anew in each transaction, so that none reaches another
/// client. A call that fails, times out or is cancelled closes the connection, so no transaction or
/// lock outlives it.
pub struct Session {
    database: Database,
    open: Option<Open>,
    timeout: Duration,
}

struct Open {
    connection: Box<dyn SqlConnection>,
    /// Whether other clients may get the server's session between two transactions.
    is_shared: bool,
    is_in_transaction: bool,
}

impl Session {
    pub(super) fn new(database: Database) -> Self {
        Self { database, open: None, timeout: DEFAULT_TIMEOUT }
    }

    /// The time that one call may take, connecting included.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..Self::new(self.database) }
    }

    /// Begins a transaction, which lasts until it is ended or a statement fails.
    pub async fn begin(&mut self) -> Result<(), DatabaseError> {
        let (dialect, timeout) = (self.dialect(), self.timeout);
        self.call(move |open| open.begin(dialect, timeout).boxed()).await
    }

    /// Commits the transaction. It fails if a failure has ended that already.
    pub async fn commit(&mut self) -> Result<(), DatabaseError> {
        if !self.is_in_transaction() {
            return Err(sqlx::Error::Protocol("the transaction has ended already".into()).into());
        }
        self.call(|open| open.end("COMMIT").boxed()).await
    }

    /// Ends the transaction, if there is one.
    pub async fn roll_back(&mut self) -> Result<(), DatabaseError> {
        if !self.is_in_transaction() {
            return Ok(());
        }
        self.call(|open| open.end("ROLLBACK").boxed()).await
    }

    fn is_in_transaction(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_in_transaction)
    }

    /// Whether a pooler is in between, so that nothing may be kept beyond a transaction.
    pub async fn is_shared(&mut self) -> Result<bool, DatabaseError> {
        self.call(|open| std::future::ready(Ok(open.is_shared)).boxed()).await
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

    async fn run<T: Send + 'static>(
        &mut self,
        mut statement: Statement,
        send: SendOn<T>,
    ) -> Result<T, DatabaseError> {
        let (dialect, timeout) = (self.dialect(), self.timeout);
        self.call(move |open| {
            Box::pin(async move {
                statement.cached &= !open.is_shared;
                // Only a transaction keeps the steps of one statement on one server connection.
                if !open.is_shared || open.is_in_transaction {
                    return send(&mut *open.connection, statement).await;
                }
                open.begin(dialect, timeout).await?;
                let result = send(&mut *open.connection, statement).await?;
                open.end("COMMIT").await?;
                Ok(result)
            })
        })
        .await
    }

    async fn call<T>(
        &mut self,
        work: impl for<'o> FnOnce(&'o mut Open) -> BoxFuture<'o, sqlx::Result<T>>,
    ) -> Result<T, DatabaseError> {
        let _time_stands_still = hold_clock();
        // It is put back only after a success.
        let idle = self.open.take();
        let (database, timeout) = (&self.database, self.timeout);
        let call = async {
            let mut open = match idle {
                Some(open) => open,
                None => Open::new(database, timeout).await?,
            };
            let result = work(&mut open).await?;
            Ok::<_, sqlx::Error>((open, result))
        };
        let called = tokio::time::timeout(timeout, call).await;
        let (open, result) = called.map_err(|_| DatabaseError::TimedOut(timeout))??;
        self.open = Some(open);
        Ok(result)
    }
}

impl Open {
    async fn new(database: &Database, timeout: Duration) -> sqlx::Result<Self> {
        database.ask_for_url_within(timeout).await;
        let mut connection = connect(database).await?;
        let dialect = database.dialect();
        let is_own_session = || draft(sql!("is_own_session" in postgres), dialect).once();
        let is_shared = dialect == Dialect::Postgres
            && (database.is_pooled || connection.run_statement(is_own_session()).await? == 0);
        if dialect != Dialect::Sqlite && !is_shared {
            connection.run_statement(set_up(dialect, timeout, false)).await?;
        }
        Ok(Self { connection, is_shared, is_in_transaction: false })
    }

    async fn begin(&mut self, dialect: Dialect, timeout: Duration) -> sqlx::Result<()> {
        let mut begin = draft(sql!("begin"), dialect).once();
        if self.is_shared {
            begin.text.extend(["; ", &set_up(dialect, timeout, true).text]);
        }
        self.is_in_transaction = true;
        self.connection.run_statement(begin).await.map(drop)
    }

    async fn end(&mut self, how: &str) -> sqlx::Result<()> {
        self.is_in_transaction = false;
        self.connection.run_statement(Statement::once(how)).await.map(drop)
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

fn draft(sql: Sql, dialect: Dialect) -> Draft {
    sql.draft(dialect, &Table::default())
}

fn set_up(dialect: Dialect, timeout: Duration, is_local: bool) -> Statement {
    draft(sql!("set_up" in postgres, mysql), dialect)
        .with("timeout", Value::number(timeout.as_millis().min(i32::MAX as u128)))
        .with("is_local", Value::literals([is_local]))
        .once()
}

async fn connect(database: &Database) -> sqlx::Result<Box<dyn SqlConnection>> {
    let pool = &database.pool;
    let connecting =
        if database.is_borrowed { pool.detach() } else { pool.connect(database.purpose) };
    connecting.await.map_err(|error| match error {
        sqlx::Error::Io(error) => {
            let advice = "check the URL, and that the database runs";
            std::io::Error::new(error.kind(), format!("{}: {error}; {advice}", pool.address()))
                .into()
        }
        other => other,
    })
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("database", &self.database).finish_non_exhaustive()
    }
}
