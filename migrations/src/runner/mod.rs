//! Brings a database to this release's schema, and checks that a program can work with the one it has.
//!
//! `steps` lists the SQL files, and `version` reads how far a database has come. The `migrator`
//! applies what is missing. It leaves `routines` to the file of that name, and on MySQL that
//! needs `replacement`.

mod error;
mod lease;
mod migrator;
mod replacement;
mod routines;
mod steps;
mod version;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::database::Session;
use crate::report::Fault;
use crate::statement::{Dialect, Statement};
use crate::{Database, DatabaseError, Table};
use error::Elsewhere;
use migrator::{LOCK_TIMEOUT, Migrator};

pub use error::SchemaError;
pub use lease::restore_lease;
pub use steps::{MigrationStep, SCHEMA_VERSION, migration_files};

const USUAL_LEASE: Duration = Duration::from_secs(6);

/// What [`migrate`] did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migrated {
    /// The schema's version now. It is above [`SCHEMA_VERSION`] if a later release has migrated.
    pub version: i64,
    /// The steps that this call applied, in order.
    pub steps: Vec<MigrationStep>,
}

/// Creates or upgrades the outbox `table` and all that belongs to it: the table's schema, the other
/// tables, and the SQL routines. It leaves a newer schema as it is, if that is compatible.
///
/// Any number of processes may call it at once. With nothing to do, it takes no lock, and needs only
/// `SELECT` on the table of versions. If it fails or is dropped, the next call does what is left.
///
/// ```no_run
/// # use surehop_migrations::{Database, Table, migrate};
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let database = Database::from_url("postgres://localhost/shop")?;
/// let migrated = migrate(&database, &Table::default()).await?;
/// for step in &migrated.steps {
///     println!("applied {step}");
/// }
/// println!("the schema is at version {}", migrated.version);
/// # Ok(()) }
/// ```
pub async fn migrate(
    database: impl Into<Database>,
    table: &Table,
) -> Result<Migrated, SchemaError> {
    let database = database.into().creating_its_file();
    let mut session = session_for(&database, table)?.timeout(2 * LOCK_TIMEOUT);
    if database.dialect() == Dialect::Sqlite {
        use_wal(&mut session).await?;
    }

    let version = version::read(&mut session, table).await?;
    if version == 0
        && let Some(Elsewhere { schema, .. }) = Elsewhere::find(&mut session, table).await
    {
        warn!(%table, schema, "another schema has an outbox of this name; this makes a second one");
    }
    if version < SCHEMA_VERSION {
        return Migrator::new(session, table, version).run().await;
    }

    let lacks_routines =
        version == SCHEMA_VERSION && routines::need_restoring(&mut session, table).await?;
    // An application that migrates at its start may have no right to the lease.
    let _ = restore_lease(&mut session, table, USUAL_LEASE).await;
    if lacks_routines {
        return Migrator::new(session, table, version).run().await;
    }
    Ok(Migrated { version, steps: Vec::new() })
}

/// Fails unless this release can work with the schema of `table`: its own, or a newer one that is
/// compatible. It changes nothing, so it suits an application that leaves [`migrate`] to its deployment.
///
/// ```no_run
/// # use surehop_migrations::{Database, SCHEMA_VERSION, SchemaError, Table, check_schema};
/// # async fn run(database: Database) -> Result<(), SchemaError> {
/// match check_schema(&database, &Table::default()).await {
///     Err(SchemaError::TooOld { found, .. }) => println!("migrate from {found} to {SCHEMA_VERSION}"),
///     other => other?,
/// }
/// # Ok(()) }
/// ```
pub async fn check_schema(database: impl Into<Database>, table: &Table) -> Result<(), SchemaError> {
    usable_version(&database.into(), table).await.map(drop)
}

/// Like [`check_schema`], and gives the version that it found.
pub async fn usable_version(database: &Database, table: &Table) -> Result<i64, SchemaError> {
    let mut session = session_for(database, table)?;
    let found = version::read(&mut session, table).await?;
    if found >= SCHEMA_VERSION {
        return Ok(found);
    }
    let elsewhere = if found == 0 { Elsewhere::find(&mut session, table).await } else { None };
    Err(SchemaError::TooOld { table: table.clone(), found, elsewhere })
}

fn session_for(database: &Database, table: &Table) -> Result<Session, SchemaError> {
    if database.dialect() == Dialect::Sqlite && table.schema().is_some() {
        return Err(SchemaError::NoSchemas);
    }
    Ok(database.session())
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
