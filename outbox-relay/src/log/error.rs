use std::fmt;

use surehop_migrations::DatabaseError;

/// The column `stopped` holds a problem as it prints, so this is a part of a stored format.
const BEFORE_FIX: &str = ". Fix: ";

/// Stands for the table's name when a decoder fails, which does not say on which table. It is stored
/// in that column too.
pub(super) const UNKNOWN_TABLE: &str = "TABLE";

pub(super) const SET_UP_FIX: &str =
    "run `outbox-relay migrate --source log` with the relay's settings";

/// Why the database's log cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    /// Things that a person must mend.
    #[error("{}", .0.iter().map(LogProblem::to_string).collect::<Vec<_>>().join("\n"))]
    Problems(Vec<LogProblem>),
    /// The replication connection failed.
    #[error("cannot read the database's log: {0}")]
    Connection(String),
    /// An ordinary database call failed.
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

/// A missing setting or privilege, or something in the log that cannot be followed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogProblem {
    /// What is wrong.
    pub found: String,
    /// The statement or command that mends it.
    pub fix: String,
}

impl LogProblem {
    pub(super) fn new(found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { found: found.into(), fix: fix.into() }
    }

    /// Reads the column `stopped`, which may also hold an error that has no known fix.
    pub(super) fn from_stored(text: &str) -> Self {
        let (found, fix) = text.split_once(BEFORE_FIX).unwrap_or((text, "see the relay's log"));
        Self::new(found, fix)
    }

    pub(super) fn not_set_up() -> Self {
        Self::new("the log is not set up for this outbox", SET_UP_FIX)
    }

    /// The server no longer has the log from the saved position.
    pub(super) fn position_lost(why: &str) -> Self {
        Self::new(
            format!("{why}, so changes to the captured tables may have been missed"),
            "run `outbox-relay recover` with the relay's settings, which captures again and backfills each table",
        )
    }

    /// The relay cannot turn a change into a message. The change stays in the log, so the only fix
    /// is to skip it.
    pub(super) fn unfollowable(table: impl fmt::Display, what: impl fmt::Display) -> Self {
        Self::new(
            format!("a change to {table} cannot be followed: {what}"),
            format!(
                "remove the cause; then run `outbox-relay recover` with the relay's settings, which \
                 skips what cannot be read and backfills the table. To end its capture instead, run \
                 `outbox-relay remove-log --captured {table} --yes`"
            ),
        )
    }

    /// Whether `text`, which has problems as they print, has such a one for this table.
    pub(super) fn has_unfollowable(text: &str, table: impl fmt::Display) -> bool {
        text.contains(&Self::unfollowable(table, "").found)
    }

    pub(super) fn no_primary_key(table: impl fmt::Display) -> Self {
        Self::new(
            format!("{table} has no primary key, so it cannot be backfilled"),
            "give it one, and run `outbox-relay backfill`",
        )
    }

    pub(super) fn unreadable(table: impl fmt::Display, column: &str, why: &str) -> Self {
        Self::new(
            format!("the column {column} of {table} cannot be read exactly: {why}"),
            format!(
                "add {column:?} to the capture's `exclude`, and restart the relay; a column of the primary key must get another type instead"
            ),
        )
    }
}

impl fmt::Display for LogProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{BEFORE_FIX}{}", self.found, self.fix)
    }
}

impl LogError {
    pub(super) fn unless_empty(problems: Vec<LogProblem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self::Problems(problems)) }
    }

    pub(super) fn connection(error: impl fmt::Display) -> Self {
        Self::Connection(error.to_string())
    }
}

#[doc(hidden)]
impl From<LogProblem> for LogError {
    fn from(problem: LogProblem) -> Self {
        Self::Problems(vec![problem])
    }
}

#[doc(hidden)]
impl From<sqlx::Error> for LogError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.into())
    }
}
