//! Creates the tables, and the `additions` to them.

mod additions;
mod error;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::database::Session;
use crate::report::Fault;
use crate::statement::{Dialect, Sql, Statement, Value};
use crate::{Database, DatabaseError, Table, statement_named as sql};
use error::{Elsewhere, too_new, too_old};

/// The schema version that this release creates and works with.
pub const SCHEMA_VERSION: i64 = 2;

const USUAL_LEASE: Duration = Duration::from_secs(6);
/// The statements that take the lock have the same figure.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

macro_rules! migrations {
    ($folder:literal) => {
        [
            include_str!(concat!("../../", $folder, "/0001_outbox.sql")),
            include_str!(concat!("../../", $folder, "/0002_inbox.sql")),
        ]
    };
}

fn migrations(dialect: Dialect) -> [&'static str; SCHEMA_VERSION as usize] {
    match dialect {
        Dialect::Postgres => migrations!("postgres"),
        Dialect::MySql => migrations!("mysql"),
        Dialect::Sqlite => migrations!("sqlite"),
    }
}

/// Why the tables cannot be created or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The tables are missing (version 0) or out of date.
    #[error("{}", too_old(table, *found, elsewhere).join("; "))]
    #[non_exhaustive]
    TooOld {
        /// The outbox table.
        table: Table,
        /// The version in the database.
        found: i64,
        #[doc(hidden)]
        elsewhere: Option<Elsewhere>,
    },
    /// A later release has migrated the tables.
    #[error("{}", too_new(table, *found).join("; "))]
    #[non_exhaustive]
    TooNew {
        /// The outbox table.
        table: Table,
        /// The version in the database.
        found: i64,
    },
    /// The database is set to go through a pooler.
    #[error("migrations need a direct connection to PostgreSQL, not one through a pooler")]
    NeedsDirectConnection,
    /// The table is named with a schema, which SQLite does not have.
    #[error("SQLite has no schemas; name the table without one")]
    NoSchemas,
    /// A statement failed.
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

/// Creates or upgrades the outbox `table` and the inbox, and returns how many migrations ran.
///
/// It also creates the table's schema, the SQL routines for other languages and the tables for
/// held keys, sagas and schedules. Not all need those routines and tables, so they are not counted,
/// and a login that may not create them gets only a warning.
///
/// Any number of processes may call it at once. With nothing to do, it takes no lock. If the future
/// is dropped, the next call does what is left.
///
/// ```no_run
/// # use surehop_migrations::{Database, Table, migrate};
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// migrate(Database::from_url("postgres://localhost/shop")?, &Table::default()).await?;
/// # Ok(()) }
/// ```
pub async fn migrate(database: impl Into<Database>, table: &Table) -> Result<usize, SchemaError> {
    let database = database.into().creating_its_file();
    if database.is_pooled() {
        return Err(SchemaError::NeedsDirectConnection);
    }
    let dialect = database.dialect();
    // A failure drops the session's connection, and with it the lock and the transaction.
    let mut session = database.session().timeout(2 * LOCK_TIMEOUT);
    if dialect == Dialect::Sqlite {
        if table.schema().is_some() {
            return Err(SchemaError::NoSchemas);
        }
        use_wal(&mut session).await?;
    }
    let applied = if missing(&mut session, table).await? == 0 {
        // An application that migrates at its start may have no right to the lease.
        let _ = restore_lease(&mut session, table, USUAL_LEASE).await;
        0
    } else {
        create_tables(&mut session, table).await?
    };
    additions::create(&mut session, table).await?;
    Ok(applied)
}

async fn create_tables(session: &mut Session, table: &Table) -> Result<usize, SchemaError> {
    if let Some(Elsewhere { schema, .. }) = find_elsewhere(session, table).await {
        warn!(%table, schema, "another schema has an outbox of this name; this makes a second one");
    }
    let dialect = session.dialect();
    let bare = begin_migration(session, table).await?;
    session.execute(sql!("create_version_table").draft(dialect, &bare).once()).await?;
    let missing = missing(session, table).await?;
    for script in &migrations(dialect)[SCHEMA_VERSION as usize - missing..] {
        session.execute(Statement::once(bare.put_into(script))).await?;
    }
    session.execute(Statement::once("COMMIT")).await?;
    Ok(missing)
}

/// Fails unless `table` has exactly the schema that this release works with.
pub async fn check_schema(database: impl Into<Database>, table: &Table) -> Result<(), SchemaError> {
    let mut session = database.into().session();
    if session.dialect() == Dialect::Sqlite && table.schema().is_some() {
        return Err(SchemaError::NoSchemas);
    }
    let found = SCHEMA_VERSION - missing(&mut session, table).await? as i64;
    let elsewhere = match found {
        SCHEMA_VERSION => return Ok(()),
        0 => find_elsewhere(&mut session, table).await,
        _ => None,
    };
    Err(SchemaError::TooOld { table: table.clone(), found, elsewhere })
}

/// PostgreSQL says "does not exist" also of a table that is off the `search_path`, or in a schema
/// that the login may not use. This only improves a message, so its own failure is passed over.
async fn find_elsewhere(session: &mut Session, table: &Table) -> Option<Elsewhere> {
    if session.dialect() != Dialect::Postgres || table.schema().is_some() {
        return None;
    }
    let query = sql!("find_elsewhere" in postgres).draft(Dialect::Postgres, table).once();
    let row = session.query(query).await.ok()?.pop()?;
    Some(Elsewhere { schema: row.lossy_text(0).ok()??, may_use: row.integer(1).ok()? == 1 })
}

/// Puts the lease's row back if someone has deleted it, and says whether it did.
///
/// Nobody holds it for `wait`, so that a relay that still believes in its lease can notice. The
/// token is the time, and so above any that a frozen relay may have.
pub async fn restore_lease(
    session: &mut Session,
    table: &Table,
    wait: Duration,
) -> Result<bool, DatabaseError> {
    let dialect = session.dialect();
    if session.integer(sql!("find_lease").draft(dialect, table).once()).await?.is_some() {
        return Ok(false);
    }
    let insert = sql!("restore_lease").draft(dialect, table);
    Ok(session.execute(insert.with("wait", Value::number(wait.as_micros())).once()).await? > 0)
}

/// How many migrations have yet to run.
async fn missing(session: &mut Session, table: &Table) -> Result<usize, SchemaError> {
    let query = sql!("read_version").draft(session.dialect(), table).once();
    let found = match session.integer(query).await {
        Err(error) if error.fault() == Some(Fault::MissingTable) => 0,
        Err(error) if error.fault() == Some(Fault::MissingSchema) && table.schema().is_some() => 0,
        other => other?.unwrap_or(0).max(0),
    };
    usize::try_from(SCHEMA_VERSION - found)
        .map_err(|_| SchemaError::TooNew { table: table.clone(), found })
}

/// Keeps other processes from migrating until the session commits or ends, and enters the table's
/// schema. Gives the table's name inside that: an index or a routine cannot be named with one.
async fn begin_migration(session: &mut Session, table: &Table) -> Result<Table, DatabaseError> {
    let dialect = session.dialect();
    session.execute(sql!("begin_migration").draft(dialect, table).once()).await?;
    if let Some(schema) = table.schema() {
        let name = || Value::Sql(schema.to_owned(), Vec::new());
        let statement = |sql: Sql| sql.draft(dialect, table).with("schema", name()).once();
        // `IF NOT EXISTS` would need the right to create it even if it does exist.
        let find = sql!("find_schema" in postgres, mysql).draft(dialect, table);
        if session.query(find.with("schema", schema).once()).await?.is_empty() {
            session.execute(statement(sql!("create_schema" in postgres, mysql))).await?;
        }
        session.execute(statement(sql!("enter_schema" in postgres, mysql))).await?;
    }
    if dialect == Dialect::MySql {
        let lock = sql!("take_named_lock" in mysql).draft(dialect, table).once();
        if session.integer(lock).await? != Some(1) {
            return Err(DatabaseError::TimedOut(LOCK_TIMEOUT));
        }
    }
    Ok(table.without_schema())
}

/// The switch needs the file to itself, and fails at once instead of waiting for that.
async fn use_wal(session: &mut Session) -> Result<(), DatabaseError> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match session.execute(Statement::once("PRAGMA journal_mode = WAL")).await {
            Err(error) if error.fault() == Some(Fault::FileLocked) && Instant::now() < deadline => {
                sleep(Duration::from_millis(20)).await;
            }
            other => return other.map(drop),
        }
    }
}
