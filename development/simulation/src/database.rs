//! SQLite in memory, which runs the relay's real statements at once when the world delivers them.
//!
//! A whole run is one transaction, so each statement is atomic. A savepoint stands for what a standby
//! server has received, and a failover rolls back to it. That also gives the lost ids out again.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value, ValueRef};
use surehop_migrations::SqlConnection;
use surehop_migrations::internal::{
    Connecting, Dialect, Param, Pool, Purpose, Row, Rows, Statement, migration_files,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::network::{Address, Link};
use crate::trace;

const UNIX_EPOCH_AS_JULIAN_DAY: f64 = 2_440_587.5;

pub struct Database {
    sqlite: rusqlite::Connection,
    /// Milliseconds since the Unix epoch.
    clock: Arc<AtomicI64>,
}

struct Values(Vec<Value>);

impl Database {
    pub fn new() -> Self {
        let sqlite = rusqlite::Connection::open_in_memory().unwrap();
        sqlite.set_prepared_statement_cache_capacity(256);
        let clock = Arc::new(AtomicI64::new(0));
        let millis = clock.clone();
        let julian_day = move |_: &mut rusqlite::functions::Context<'_>| {
            Ok(UNIX_EPOCH_AS_JULIAN_DAY + millis.load(Relaxed) as f64 / 86_400_000.0)
        };
        sqlite.create_scalar_function("clock", 0, FunctionFlags::SQLITE_UTF8, julian_day).unwrap();
        let schema = migration_files(Dialect::Sqlite).concat() + crate::shop::RECORD_OF_INSERTS;
        sqlite.execute_batch(&on_own_clock(&schema)).unwrap();
        sqlite.execute_batch("INSERT INTO sqlite_sequence VALUES ('surehop_outbox', 0)").unwrap();
        Self { sqlite, clock }
    }

    /// Empties it for another run, and keeps its prepared statements.
    pub fn start_afresh(&mut self) {
        if !self.sqlite.is_autocommit() {
            self.execute("ROLLBACK");
        }
        self.execute("BEGIN; SAVEPOINT standby");
    }

    pub fn set_clock(&self, millis: i64) {
        self.clock.store(millis, Relaxed);
    }

    /// Keeps so many row ids for a transaction, and gives the first.
    pub fn take_ids(&mut self, count: i64) -> i64 {
        let last = self.last_id();
        self.set_last_id(last + count);
        last + 1
    }

    /// Gives the one row that `insert` makes an id that was kept for it.
    pub fn with_id(&mut self, id: i64, insert: impl FnOnce(&mut Self)) {
        let last = self.last_id();
        insert(self);
        let renumber = "UPDATE surehop_outbox SET id = ? WHERE id = last_insert_rowid()";
        self.query(Statement::cached(renumber).integer(id));
        self.set_last_id(last);
    }

    fn last_id(&self) -> i64 {
        self.integers("SELECT seq FROM sqlite_sequence")[0]
    }

    fn set_last_id(&self, id: i64) {
        self.query(Statement::cached("UPDATE sqlite_sequence SET seq = ?").integer(id));
    }

    pub fn replicate(&mut self) {
        self.execute("RELEASE standby; SAVEPOINT standby");
    }

    pub fn fail_over(&mut self) {
        self.execute("ROLLBACK TO standby");
    }

    pub fn execute(&self, script: &str) {
        for sql in script.split("; ") {
            self.sqlite.prepare_cached(sql).unwrap().execute([]).unwrap();
        }
    }

    pub fn integers(&self, query: &str) -> Vec<i64> {
        let rows = self.query(Statement::cached(query));
        rows.iter().map(|row| row.integer(0).unwrap()).collect()
    }

    pub fn texts(&self, query: &str) -> Vec<String> {
        let rows = self.query(Statement::cached(query));
        rows.iter().filter_map(|row| row.lossy_text(0).unwrap()).collect()
    }

    pub fn change(&self, statement: Statement) -> u64 {
        let mut changed = 0;
        for sql in statement.text.split(';').map(str::trim) {
            if !["BEGIN IMMEDIATE", "COMMIT", "ROLLBACK", ""].contains(&sql) {
                let mut one = statement.clone();
                one.text = sql.to_owned();
                self.query(one);
                changed += self.sqlite.changes();
            }
        }
        changed
    }

    pub fn query(&self, Statement { text, params, .. }: Statement) -> Rows {
        let params = params.into_iter().map(|param| match param {
            Param::Integer(number) => number.into(),
            Param::Text(text) => text.into(),
            Param::Bytes(bytes) => bytes.into(),
            Param::Bool(value) => Value::from(value),
        });
        let mut prepared = self.sqlite.prepare_cached(&on_own_clock(&text)).unwrap();
        let columns = prepared.column_count();
        let rows = prepared.query_map(rusqlite::params_from_iter(params), |row| {
            let values = (0..columns).map(|column| row.get(column)).collect::<Result<_, _>>()?;
            Ok(Box::new(Values(values)) as Box<dyn Row>)
        });
        rows.unwrap().collect::<Result<_, _>>().unwrap()
    }
}

fn on_own_clock(sql: &str) -> String {
    sql.replace("julianday('now')", "clock()")
}

impl Row for Values {
    fn optional_integer(&self, column: usize) -> sqlx::Result<Option<i64>> {
        ValueRef::from(&self.0[column]).as_i64_or_null().map_err(sqlx::Error::decode)
    }

    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>> {
        ValueRef::from(&self.0[column]).as_bytes_or_null().map_err(sqlx::Error::decode)
    }
}

/// The application's transactions reach it directly, as the world chooses when they commit.
impl SqlConnection for Database {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run_statement(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        Box::pin(std::future::ready(Ok(self.change(statement))))
    }

    fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>> {
        Box::pin(std::future::ready(Ok(self.query(statement))))
    }
}

/// A process's connection.
pub struct Remote {
    link: Link<Database>,
    owner: usize,
    lost: CancellationToken,
}

impl Remote {
    pub fn connect(address: &Address<Database>) -> sqlx::Result<Self> {
        let link = address.network.connect(address.owner);
        let link = link.ok_or_else(|| broken(std::io::ErrorKind::ConnectionRefused))?;
        let lost = CancellationToken::new();
        let noticed = lost.clone();
        link.on_loss(None, Box::new(move || noticed.cancel()));
        Ok(Self { link, owner: address.owner, lost })
    }

    pub fn ask<T: Send + 'static>(
        &self,
        statement: Statement,
        run: impl FnOnce(&Database, Statement) -> T + Send + 'static,
    ) -> BoxFuture<'_, sqlx::Result<T>> {
        let ((reply, answer), back, owner) = (oneshot::channel(), self.link.clone(), self.owner);
        self.link.send(Box::new(move |database| {
            trace::step("statement", (owner, &statement.text));
            let result = run(database, statement);
            back.reply(Box::new(|| drop(reply.send(result))));
        }));
        Box::pin(async {
            tokio::select! {
                biased;
                Ok(result) = answer => Ok(result),
                () = self.lost.cancelled() => Err(broken(std::io::ErrorKind::ConnectionReset)),
            }
        })
    }
}

fn broken(kind: std::io::ErrorKind) -> sqlx::Error {
    std::io::Error::from(kind).into()
}

impl SqlConnection for Remote {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run_statement(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        self.ask(statement, Database::change)
    }

    fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>> {
        self.ask(statement, Database::query)
    }
}

impl Pool for Address<Database> {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn detach(&self) -> Connecting<'_> {
        Pool::connect(self, Purpose::default())
    }

    fn connect(&self, _: Purpose) -> Connecting<'_> {
        let remote = Remote::connect(self).map(|remote| Box::new(remote) as _);
        Box::pin(async { remote })
    }

    fn address(&self) -> String {
        self.to_string()
    }
}
