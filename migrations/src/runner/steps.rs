//! The SQL files, in order. A new one gets a line here, and ends by recording its version.

use std::fmt;

use crate::statement::Dialect;

/// The schema version that this release creates, and the oldest that it works with.
pub const SCHEMA_VERSION: i64 = STEPS[STEPS.len() - 1].version;

pub(super) const FIRST: &Step = &STEPS[0];

/// One of the SQL files in surehop's folder `migrations`. It prints as its name and what it is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MigrationStep(pub(super) &'static Step);

#[derive(PartialEq, Eq)]
pub(super) struct Step {
    pub version: i64,
    pub kind: Kind,
    file: &'static str,
    purpose: &'static str,
    scripts: &'static [(Dialect, &'static str)],
}

/// What a file holds. Each kind takes its own care beside a running application.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Statements that end quickly, and can run twice.
    Statements,
    /// An index on the outbox, which may have many rows.
    Index,
    /// Routines and nothing else. One that an earlier file has too is replaced.
    Routines,
}

macro_rules! step {
    ($version:literal, $file:literal, $kind:ident, $purpose:literal, [$($folder:ident),+]) => {
        Step {
            version: $version,
            kind: Kind::$kind,
            file: $file,
            purpose: $purpose,
            scripts: &[$((
                dialect_of!($folder),
                include_str!(concat!("../../", stringify!($folder), "/", $file)),
            )),+],
        }
    };
}

#[rustfmt::skip]
macro_rules! dialect_of {
    (postgres) => { Dialect::Postgres };
    (mysql) => { Dialect::MySql };
    (sqlite) => { Dialect::Sqlite };
}

#[rustfmt::skip]
const STEPS: &[Step] = &[
    step!(1, "0001_outbox.sql", Statements, "the outbox", [postgres, mysql, sqlite]),
    step!(2, "0002_inbox.sql", Statements, "the inbox", [postgres, mysql, sqlite]),
    step!(3, "0003_routines.sql", Routines, "the SQL routines", [postgres, mysql]),
    step!(4, "0004_held.sql", Statements, "held keys", [postgres, mysql, sqlite]),
    step!(5, "0005_later.sql", Statements, "sagas, schedules and fired timers", [postgres, mysql, sqlite]),
    step!(6, "0006_sent_keys.sql", Statements, "the keys of sent messages", [postgres, mysql, sqlite]),
    step!(7, "0007_backfills.sql", Statements, "backfills", [postgres, mysql]),
    step!(8, "0008_timer_index.sql", Index, "an index for cancelling timers", [postgres, mysql, sqlite]),
    step!(9, "0009_routines.sql", Routines, "the routines for timers and claims", [postgres, mysql]),
    step!(10, "0010_version.sql", Statements, "one version for all of these", [postgres, mysql, sqlite]),
    step!(11, "0011_held_queues.sql", Statements, "the queues and large bodies of held keys", [postgres, mysql, sqlite]),
    step!(12, "0012_identity.sql", Statements, "what tells a duplicate from a reused id", [postgres, mysql, sqlite]),
];

/// The steps that a database of this kind has, each with its SQL.
pub(super) fn of(dialect: Dialect) -> impl Iterator<Item = (&'static Step, &'static str)> {
    STEPS.iter().filter_map(move |step| {
        let (_, script) = step.scripts.iter().find(|(written_for, _)| *written_for == dialect)?;
        Some((step, *script))
    })
}

/// The SQL of each file, in order.
pub fn migration_files(dialect: Dialect) -> Vec<&'static str> {
    of(dialect).map(|(_, script)| script).collect()
}

impl MigrationStep {
    /// The number in the file's name.
    pub fn version(&self) -> i64 {
        self.0.version
    }
}

impl fmt::Display for MigrationStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.0.file, self.0.purpose)
    }
}

impl fmt::Debug for MigrationStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.file)
    }
}
