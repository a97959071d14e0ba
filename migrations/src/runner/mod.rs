use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::database::{Fault, Session};
use crate::statement::{Dialect, Statement, Value};
use crate::table::DEFAULT_NAME;
use crate::{Database, DatabaseError, Table, statement_named as sql};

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
    #[error("{}", too_old(table, *found).join("; "))]
    #[non_exhaustive]
    TooOld {
        /// The outbox table.
        table: Table,
        /// The version in the database.
        found: i64,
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
    /// A statement failed.
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl SchemaError {
    /// For a schema of the wrong version: what was found, and what to do.
    #[doc(hidden)]
    pub fn finding_and_fix(&self) -> Option<[String; 2]> {
        match self {
            Self::TooOld { table, found } => Some(too_old(table, *found)),
            Self::TooNew { table, found } => Some(too_new(table, *found)),
            _ => None,
        }
    }
}

fn too_old(table: &Table, found: i64) -> [String; 2] {
    let finding = match found {
        0 => format!("{table} is not set up in this database"),
        _ => format!("{table} has schema version {found} and this release needs {SCHEMA_VERSION}"),
    };
    [finding, format!("run `outbox-relay migrate --table {table}`")]
}

fn too_new(table: &Table, found: i64) -> [String; 2] {
    [
        format!("{table} has schema version {found} and this release knows only {SCHEMA_VERSION}"),
        "upgrade this program to the release that migrated it".into(),
    ]
}

/// Creates or upgrades the outbox `table` and the inbox, and returns how many migrations ran.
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
        use_wal(&mut session).await?;
    }
    if missing(&mut session, table).await? == 0 {
        // An application that migrates at its start may have no right to the lease.
        let _ = restore_lease(&mut session, table, USUAL_LEASE).await;
        return Ok(0);
    }
    lock(&mut session, table).await?;
    session.execute(sql!("create_version_table").draft(dialect, table).once()).await?;
    let missing = missing(&mut session, table).await?;
    for script in &migrations(dialect)[SCHEMA_VERSION as usize - missing..] {
        session.execute(Statement::once(script.replace(DEFAULT_NAME, &table.to_string()))).await?;
    }
    session.execute(Statement::once("COMMIT")).await?;
    Ok(missing)
}

/// Fails unless `table` has exactly the schema that this release works with.
pub async fn check_schema(database: impl Into<Database>, table: &Table) -> Result<(), SchemaError> {
    match missing(&mut database.into().session(), table).await? {
        0 => Ok(()),
        missing => Err(SchemaError::TooOld {
            table: table.clone(),
            found: SCHEMA_VERSION - missing as i64,
        }),
    }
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
        other => other?.unwrap_or(0).max(0),
    };
    usize::try_from(SCHEMA_VERSION - found)
        .map_err(|_| SchemaError::TooNew { table: table.clone(), found })
}

/// Keeps other processes from migrating until the session commits or ends.
async fn lock(session: &mut Session, table: &Table) -> Result<(), DatabaseError> {
    let dialect = session.dialect();
    session.execute(sql!("begin_migration").draft(dialect, table).once()).await?;
    if dialect == Dialect::MySql {
        let lock = sql!("take_named_lock" in mysql).draft(dialect, table).once();
        if session.integer(lock).await? != Some(1) {
            return Err(DatabaseError::TimedOut(LOCK_TIMEOUT));
        }
    }
    Ok(())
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
