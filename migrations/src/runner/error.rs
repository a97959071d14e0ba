//! What a [`SchemaError`] has found, and its fix.

use std::fmt;

use super::migrator::LOCK_TIMEOUT;
use super::{MigrationStep, SCHEMA_VERSION};
use crate::adapter::{Adapter, Report};
use crate::database::{Session, Sqlx};
use crate::report::Fault;
use crate::statement::Dialect;
use crate::{DatabaseError, Table, statement_named as sql};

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
    /// A later release has migrated the tables, in a way that this one cannot work with.
    #[error("{}", too_new(table, *found, *needs).join("; "))]
    #[non_exhaustive]
    TooNew {
        /// The outbox table.
        table: Table,
        /// The version in the database.
        found: i64,
        /// The version that a program must know.
        needs: i64,
    },
    /// A step of the migration failed. The next migration goes on from there.
    #[error("the migration failed at {step}: {cause}")]
    #[non_exhaustive]
    StepFailed {
        /// The step.
        step: MigrationStep,
        #[doc(hidden)]
        cause: StepFailure,
    },
    /// Another process's migration did not end in time.
    #[error(
        "another process has been migrating this database for over {LOCK_TIMEOUT:?}, as it may \
         while it builds an index; migrate again when it has ended"
    )]
    Busy,
    /// The table is named with a schema, which SQLite does not have.
    #[error("SQLite has no schemas; name the table without one")]
    NoSchemas,
    /// A statement failed.
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl SchemaError {
    /// For a schema of the wrong version: what was found, and what to do.
    #[doc(hidden)]
    pub fn finding_and_fix(&self) -> Option<[String; 2]> {
        match self {
            Self::TooOld { table, found, elsewhere } => Some(too_old(table, *found, elsewhere)),
            Self::TooNew { table, found, needs } => Some(too_new(table, *found, *needs)),
            _ => None,
        }
    }

    pub(super) fn is_lock_timeout(&self) -> bool {
        matches!(self, Self::StepFailed { cause: StepFailure::Locked(_), .. })
    }
}

/// Why a step failed. It prints as the cause and the way out.
#[derive(Debug)]
pub enum StepFailure {
    /// Other transactions kept it from a table.
    Locked(String),
    /// The login lacks a privilege.
    Denied(String),
    /// An index takes too long to be built inside a transaction.
    NeedsDirectConnection,
    /// The user has a routine of this name.
    NameTaken(String),
    /// These procedures must be replaced, and the login cannot see who may call them.
    GrantsUnreadable(Vec<String>),
    Other(DatabaseError),
}

impl From<DatabaseError> for StepFailure {
    fn from(error: DatabaseError) -> Self {
        let Some(Report::Refused { sqlstate, number, message }) = Sqlx::report(&error) else {
            return Self::Other(error);
        };
        match (sqlstate.as_deref(), number) {
            // A lock's timeout and a deadlock, as PostgreSQL and MySQL number them.
            (Some("55P03" | "40P01"), _) | (Some(_), Some(1205 | 1213)) => Self::Locked(message),
            _ if error.fault() == Some(Fault::Denied) => Self::Denied(message),
            _ => Self::Other(error),
        }
    }
}

impl fmt::Display for StepFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Locked(answer) => write!(
                f,
                "{answer}; it has to wait for a transaction that stays open, so end that one, and \
                 migrate again"
            ),
            Self::Denied(answer) => write!(
                f,
                "{answer}; migrate as the tables' owner, with the privileges that \
                 docs/privileges.md lists"
            ),
            Self::NeedsDirectConnection => f.write_str(
                "through a pooler, the application's writes would have to wait while this index is \
                 built; migrate once on a direct connection",
            ),
            Self::NameTaken(name) => write!(
                f,
                "a routine of your own is called {name}, as one of surehop's is; rename yours, or \
                 give the outbox a schema of its own, and migrate again"
            ),
            Self::GrantsUnreadable(names) => write!(
                f,
                "it replaces the procedures {}, and must read mysql.procs_priv to keep what was \
                 granted on them; migrate once as an administrator, or GRANT SELECT ON \
                 mysql.procs_priv to this login, or drop those procedures if nobody calls them",
                names.join(" and ")
            ),
            Self::Other(error) => write!(f, "{error}; remove the cause, and migrate again"),
        }
    }
}

/// A schema that has an outbox of the wanted name, where the login does not look for it.
#[derive(Debug)]
pub struct Elsewhere {
    pub(super) schema: String,
    may_use: bool,
}

impl Elsewhere {
    /// PostgreSQL says "does not exist" also of a table that is off the `search_path`, or in a schema
    /// that the login may not use. This only improves a message, so its own failure is passed over.
    pub(super) async fn find(session: &mut Session, table: &Table) -> Option<Self> {
        if session.dialect() != Dialect::Postgres || table.schema().is_some() {
            return None;
        }
        let query = sql!("find_elsewhere" in postgres).draft(Dialect::Postgres, table).once();
        let row = session.query(query).await.ok()?.pop()?;
        let schema = row.lossy_text(0).ok().flatten()?;
        let may_use = row.integer(1).ok()? == 1;
        Some(Self { schema, may_use })
    }
}

fn too_old(table: &Table, found: i64, elsewhere: &Option<Elsewhere>) -> [String; 2] {
    let name = table.name();
    let migrate = format!("run `outbox-relay migrate --table {table}`");
    match elsewhere {
        Some(Elsewhere { schema, may_use: true }) => [
            format!("{table} is not found, but the schema {schema} has {name}"),
            format!("name the table {schema}.{name}, or put {schema} in this login's search_path"),
        ],
        Some(Elsewhere { schema, may_use: false }) => [
            format!("{name} is in the schema {schema}, which this login may not use"),
            format!("GRANT USAGE ON SCHEMA {schema} to this login"),
        ],
        None if found == 0 => [
            format!("{table} is not set up in this database"),
            format!("{migrate}, or name the outbox's table if it has another name"),
        ],
        None => [
            format!("{table} has schema version {found} and this release needs {SCHEMA_VERSION}"),
            migrate,
        ],
    }
}

fn too_new(table: &Table, found: i64, needs: i64) -> [String; 2] {
    [
        format!(
            "{table} has schema version {found}, for programs that know version {needs} or later, \
             and this release knows only {SCHEMA_VERSION}"
        ),
        "upgrade this program to the release that migrated it".into(),
    ]
}
