use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::sql::{Dialect, Session, Statement, is_missing_table};
use crate::table::DEFAULT_NAME;
use crate::{Database, DatabaseError, Table};

/// The schema version that this release creates and works with.
pub const SCHEMA_VERSION: i64 = 2;

const USUAL_LEASE: Duration = Duration::from_secs(6);
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// "surehop" in ASCII.
const ADVISORY_LOCK: i64 = 0x73_7572_6568_6f70;

macro_rules! migrations {
    ($folder:literal) => {
        [
            include_str!(concat!("../", $folder, "/0001_outbox.sql")),
            include_str!(concat!("../", $folder, "/0002_inbox.sql")),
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
    #[error("{table} {}; run `outbox-relay migrate --table {table}`", shortfall(*found))]
    #[non_exhaustive]
    TooOld {
        /// The outbox table.
        table: Table,
        /// The version in the database.
        found: i64,
    },
    /// A later release has migrated the tables.
    #[error(
        "{table} has schema version {found} and this release knows only {SCHEMA_VERSION}; \
         upgrade this program to the release that migrated it"
    )]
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

fn shortfall(found: i64) -> String {
    match found {
        0 => "is not set up in this database".into(),
        _ => format!("has schema version {found} and this release needs {SCHEMA_VERSION}"),
    }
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
    let database = Database { create_file: true, ..database.into() };
    if database.pooler {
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
    lock(&mut session).await?;
    let key = dialect.pick("integer", "INT NOT NULL", "INTEGER");
    let versions = format!("CREATE TABLE IF NOT EXISTS {table}_schema (version {key} PRIMARY KEY)");
    session.execute(Statement::once(versions)).await?;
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
    let find = Statement::once(format!("SELECT token FROM {table}_lease WHERE id = 1"));
    if session.integer(find).await?.is_some() {
        return Ok(false);
    }
    let insert = format!(
        "INSERT {} INTO {table}_lease (id, token, holder, expires_at) VALUES (1, {}, '', {}) {}",
        dialect.pick("", "IGNORE", "OR IGNORE"),
        dialect.micros_between(dialect.epoch(), dialect.now()),
        dialect.plus(dialect.now(), wait.as_micros()),
        dialect.pick("ON CONFLICT DO NOTHING", "", ""),
    );
    Ok(session.execute(Statement::once(insert)).await? > 0)
}

async fn missing(session: &mut Session, table: &Table) -> Result<usize, SchemaError> {
    let query = Statement::once(format!("SELECT COALESCE(MAX(version), 0) FROM {table}_schema"));
    let found = match session.integer(query).await {
        Err(DatabaseError::Sql(error)) if is_missing_table(&error) => 0,
        other => other?.unwrap_or(0).max(0),
    };
    usize::try_from(SCHEMA_VERSION - found)
        .map_err(|_| SchemaError::TooNew { table: table.clone(), found })
}

async fn lock(session: &mut Session) -> Result<(), DatabaseError> {
    let seconds = LOCK_TIMEOUT.as_secs();
    let script = match session.dialect() {
        Dialect::Postgres => format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{seconds}s';
             SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock({ADVISORY_LOCK})"
        ),
        Dialect::Sqlite => format!("PRAGMA busy_timeout = {seconds}000; BEGIN IMMEDIATE"),
        Dialect::MySql => {
            session
                .execute(Statement::once(format!("SET SESSION lock_wait_timeout = {seconds}")))
                .await?;
            let query =
                format!("SELECT GET_LOCK(LEFT(CONCAT('surehop.', DATABASE()), 64), {seconds})");
            return match session.integer(Statement::once(query)).await? {
                Some(1) => Ok(()),
                _ => Err(DatabaseError::TimedOut(LOCK_TIMEOUT)),
            };
        }
    };
    session.execute(Statement::once(script)).await.map(drop)
}

/// The switch needs the file to itself, and fails at once instead of waiting for that.
async fn use_wal(session: &mut Session) -> Result<(), DatabaseError> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match session.execute(Statement::once("PRAGMA journal_mode = WAL")).await {
            Err(error) if error.to_string().contains("locked") && Instant::now() < deadline => {
                sleep(Duration::from_millis(20)).await;
            }
            other => return other.map(drop),
        }
    }
}
