use std::sync::Mutex;

use futures_util::future::BoxFuture;
use sqlx::{MySql, MySqlPool, PgPool, Postgres, Sqlite, SqlitePool};
use surehop_migrations::internal::{Dialect, Rows, Session, Statement};
use surehop_producer::{Database, Message, Outbox, SqlConnection, Table, migrate};
use tempfile::TempDir;

use crate::{Fragments, HOW_TO_START, PATIENCE, address, clean_up, eventually, unique};

/// A kind of database. `MySql` is MySQL or MariaDB, whichever the stack has.
pub type Engine = Dialect;

/// Defines each `async fn name(engine: Engine)` as one test for each database.
#[macro_export]
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => { $crate::on_databases!([postgres Postgres, mysql MySql, sqlite Sqlite] $($test),+); };
}

/// Like [`on_every_database`], for the databases that are servers.
#[macro_export]
macro_rules! on_database_servers {
    ($($test:ident),+ $(,)?) => { $crate::on_databases!([postgres Postgres, mysql MySql] $($test),+); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_databases {
    ($engines:tt $($test:ident),+) => { $($crate::on_databases!(@one $test $engines);)+ };
    (@one $test:ident [$($name:ident $engine:ident),+]) => {
        mod $test {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                super::$test($crate::Engine::$engine).await;
            }
        )+}
    };
}

/// A database of one test's own.
#[derive(Debug)]
pub struct TestDatabase {
    /// Its URL.
    pub url: String,
    /// Its kind.
    pub engine: Engine,
    /// It, as surehop takes it.
    pub database: Database,
    pool: Pool,
    idle_session: Mutex<Option<Session>>,
    /// The shared server's URL and the statement that removes this database from it.
    removal: Option<(String, String)>,
    logins: Mutex<Vec<String>>,
    _folder: TempDir,
}

#[derive(Debug)]
enum Pool {
    Postgres(PgPool),
    MySql(MySqlPool),
    Sqlite(SqlitePool),
}

/// An application's sqlx transaction. Dropping it rolls it back.
#[derive(Debug)]
pub struct Transaction(Open);

#[derive(Debug)]
enum Open {
    Postgres(sqlx::Transaction<'static, Postgres>),
    MySql(sqlx::Transaction<'static, MySql>),
    Sqlite(sqlx::Transaction<'static, Sqlite>),
}

macro_rules! with_any {
    ($value:expr, |$transaction:ident| $body:expr) => {
        match $value {
            Open::Postgres($transaction) => $body,
            Open::MySql($transaction) => $body,
            Open::Sqlite($transaction) => $body,
        }
    };
}

impl TestDatabase {
    /// With surehop's tables, on the shared server.
    pub async fn migrated(engine: Engine) -> Self {
        Self::empty(engine).await.migrate().await
    }

    /// With no tables, on the shared server.
    pub async fn empty(engine: Engine) -> Self {
        Self::create(engine, &Self::shared_server(engine), true, "").await
    }

    /// A PostgreSQL database that takes any bytes for text, with no tables, on the shared server.
    pub async fn sql_ascii() -> Self {
        let (engine, options) =
            (Engine::Postgres, "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0");
        Self::create(engine, &Self::shared_server(engine), true, options).await
    }

    fn shared_server(engine: Engine) -> String {
        engine.pick(
            address("POSTGRES", "postgres://postgres@127.0.0.1:5432/postgres"),
            address("MYSQL", "mysql://root@127.0.0.1:3306/mysql"),
            String::new(),
        )
    }

    /// With no tables, on a test's own server, which may still be starting.
    pub async fn on(engine: Engine, server: &str) -> Self {
        let answers = async || run(server, "SELECT 1".into()).await.is_ok();
        eventually("the database answers", answers).await;
        Self::create(engine, server, false, "").await
    }

    /// Its name on its server.
    pub fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    /// Its URL for a proxy that has to read the statements.
    pub fn url_without_tls(&self) -> String {
        format!("{}?{}", self.url, self.engine.pick("sslmode=disable", "ssl-mode=disabled", ""))
    }

    async fn create(engine: Engine, server: &str, shared: bool, options: &str) -> Self {
        crate::capture_logs();
        let (name, folder) = (unique("db"), tempfile::tempdir().unwrap());
        let mut removal = None;
        let url = if engine == Engine::Sqlite {
            format!("sqlite://{}/{name}.db?mode=rwc", folder.path().display())
        } else {
            // latin1 shows up any column that relies on the default character set.
            let create = format!(
                "CREATE DATABASE {name} {}",
                engine.pick(options, "CHARACTER SET latin1", "")
            );
            run(server, create).await.unwrap_or_else(|error| panic!("{error}; {HOW_TO_START}"));
            let drop = match engine {
                Engine::Postgres => format!("DROP DATABASE {name} WITH (FORCE)"),
                _ => format!("SET lock_wait_timeout = 2; DROP DATABASE {name}"),
            };
            removal = shared.then(|| (server.to_owned(), drop));
            let mut url = url::Url::parse(server).unwrap();
            url.set_path(&name);
            url.into()
        };
        let pool = match engine {
            Engine::Postgres => Pool::Postgres(pool(&url)),
            Engine::MySql => Pool::MySql(pool(&url)),
            Engine::Sqlite => Pool::Sqlite(pool(&url)),
        };
        Self {
            database: Database::from_url(&url).unwrap(),
            url,
            engine,
            pool,
            idle_session: Mutex::default(),
            removal,
            logins: Default::default(),
            _folder: folder,
        }
    }

    /// A login of its own with these privileges on every table: its name for SQL, and its URL.
    pub async fn login(&self, privileges: &str) -> (String, String) {
        let (account, url) = self.bare_login().await;
        let tables = match self.engine {
            Engine::Postgres => vec!["ALL TABLES IN SCHEMA public".into()],
            _ => self.texts("SHOW TABLES").await,
        };
        for table in tables {
            self.execute(&format!("GRANT {privileges} ON {table} TO {account}")).await;
        }
        (account, url)
    }

    /// The same with no privileges.
    pub async fn bare_login(&self) -> (String, String) {
        let (name, mut url) = (unique("user"), url::Url::parse(&self.url).unwrap());
        let account = self.engine.pick(name.clone(), format!("{name}@'127.0.0.1'"), String::new());
        let password = self.engine.pick("PASSWORD", "IDENTIFIED BY", "");
        self.execute(&format!("CREATE USER {account} {password} 's3cret'")).await;
        url.set_username(&name).and(url.set_password(Some("s3cret"))).unwrap();
        self.logins.lock().unwrap().push(account.clone());
        (account, url.into())
    }

    /// Creates surehop's tables.
    pub async fn migrate(self) -> Self {
        migrate(&self.database, &Table::default()).await.unwrap();
        self
    }

    /// Begins a transaction as an application would, with the isolation that is usual on its database.
    pub async fn begin(&self) -> Transaction {
        Transaction(match &self.pool {
            Pool::Postgres(pool) => Open::Postgres(
                pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await.unwrap(),
            ),
            Pool::MySql(pool) => {
                let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN";
                Open::MySql(pool.begin_with(begin).await.unwrap())
            }
            Pool::Sqlite(pool) => Open::Sqlite(pool.begin_with("BEGIN IMMEDIATE").await.unwrap()),
        })
    }

    /// Commits messages in one transaction.
    pub async fn enqueue(&self, messages: impl IntoIterator<Item = Message>) {
        let mut transaction = self.begin().await;
        Outbox::new().enqueue_all(&mut transaction, messages).await.unwrap();
        transaction.commit().await;
    }

    /// Runs SQL.
    pub async fn execute(&self, sql: &str) {
        self.database.session().timeout(10 * PATIENCE).execute(Statement::once(sql)).await.unwrap();
    }

    /// The first column of a query's rows.
    pub async fn integers(&self, sql: &str) -> Vec<i64> {
        let rows = self.query(sql).await;
        rows.iter().filter_map(|row| row.optional_integer(0).unwrap()).collect()
    }

    /// The first column of a query's rows.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        let rows = self.query(sql).await;
        rows.iter().map(|row| row.lossy_text(0).unwrap().unwrap_or_default()).collect()
    }

    /// Tests poll with queries, and a connection for each would cost more than all their other work.
    async fn query(&self, sql: &str) -> Rows {
        let idle = self.idle_session.lock().unwrap().take();
        let was_idle = idle.is_some();
        let mut session = idle.unwrap_or_else(|| self.database.session());
        let rows = match session.query(Statement::once(sql)).await {
            // The test may have restarted the server since.
            Err(_) if was_idle => session.query(Statement::once(sql)).await,
            rows => rows,
        };
        *self.idle_session.lock().unwrap() = Some(session);
        rows.unwrap()
    }

    /// How many outbox rows meet a condition.
    pub async fn count(&self, condition: &str) -> i64 {
        self.integers(&format!("SELECT COUNT(*) FROM surehop_outbox WHERE {condition}")).await[0]
    }

    /// Waits until exactly so many outbox rows meet a condition.
    pub async fn until_count(&self, condition: &str, count: i64) {
        eventually(&format!("{count} rows have {condition}"), async || {
            self.count(condition).await == count
        })
        .await;
    }

    /// Waits until the outbox is empty.
    pub async fn until_empty(&self) {
        self.until_count("1 = 1", 0).await;
    }

    /// A table of the numbers 0 to `count` - 1, in the column `n`, for a `FROM` clause.
    pub fn numbers(count: u32) -> String {
        let digits: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect();
        let places = 0..=(count.max(2) - 1).ilog10();
        let sum: Vec<_> =
            places.clone().map(|place| format!("t{place}.d * {}", 10u32.pow(place))).collect();
        let tables: Vec<_> =
            places.map(|place| format!("({}) t{place}", digits.join(" UNION ALL "))).collect();
        let sum = sum.join(" + ");
        format!("(SELECT {sum} AS n FROM {} WHERE {sum} < {count}) numbers", tables.join(", "))
    }
}

fn pool<DB: sqlx::Database>(url: &str) -> sqlx::Pool<DB> {
    sqlx::pool::PoolOptions::new().max_connections(24).connect_lazy(url).unwrap()
}

async fn run(url: &str, sql: String) -> Result<u64, surehop_producer::DatabaseError> {
    Database::from_url(url)?.session().timeout(PATIENCE).execute(Statement::once(sql)).await
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let Some((server, removal)) = self.removal.take() else { return };
        let on_mysql = (self.engine == Engine::MySql).then(|| self.name().to_owned());
        let logins = std::mem::take(self.logins.get_mut().unwrap());
        // A reader of the log, which may take a moment to go, keeps PostgreSQL from dropping it.
        clean_up(async move {
            let start = std::time::Instant::now();
            while let Err(error) = run(&server, removal.clone()).await {
                assert!(start.elapsed() < PATIENCE, "{error}");
                if let Some(name) = &on_mysql {
                    end_mysql_sessions(&server, name).await;
                }
                tokio::time::sleep(crate::millis(50)).await;
            }
            for login in logins {
                run(&server, format!("DROP USER {login}")).await.unwrap();
            }
        });
    }
}

/// MySQL would wait for an open transaction, which a task of the ending test cannot finish any more.
async fn end_mysql_sessions(server: &str, database: &str) {
    let list = format!(
        "SELECT CAST(id AS CHAR) FROM information_schema.processlist WHERE db = '{database}'"
    );
    let mut session = Database::from_url(server).unwrap().session();
    // The list fails while any session runs a statement with an emoji, and the next try may not.
    for row in session.query(Statement::once(list)).await.unwrap_or_default() {
        let kill = format!("KILL {}", row.lossy_text(0).unwrap().unwrap());
        let _may_have_ended = session.execute(Statement::once(kill)).await;
    }
}

impl Transaction {
    /// Runs SQL.
    pub async fn execute(&mut self, sql: &str) {
        self.run_statement(Statement::once(sql)).await.unwrap();
    }

    /// Commits.
    pub async fn commit(self) {
        with_any!(self.0, |transaction| transaction.commit().await.unwrap());
    }

    /// Rolls back.
    pub async fn rollback(self) {
        with_any!(self.0, |transaction| transaction.rollback().await.unwrap());
    }
}

impl SqlConnection for Transaction {
    fn dialect(&self) -> Dialect {
        with_any!(&self.0, |transaction| transaction.dialect())
    }

    fn run_statement(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        with_any!(&mut self.0, |transaction| transaction.run_statement(statement))
    }

    fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>> {
        with_any!(&mut self.0, |transaction| transaction.run_query(statement))
    }
}
