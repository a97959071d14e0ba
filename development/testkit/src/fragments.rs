//! Pieces of SQL from which a test makes its own statements for any database.

use std::fmt::Display;

use crate::Engine;

/// What differs between the databases in a test's SQL.
pub trait Fragments: Copy {
    /// The one of three that is meant for this database.
    fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T;

    /// A time so many microseconds from now, as the relay's own columns hold it.
    fn time_in(self, micros: impl Display) -> String {
        let sqlite_now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000";
        self.pick(
            format!("(statement_timestamp() + ({micros}) * interval '1 microsecond')"),
            format!("(UTC_TIMESTAMP(6) + INTERVAL ({micros}) MICROSECOND)"),
            format!("({sqlite_now} + ({micros}))"),
        )
    }

    /// The same, as the outbox's `deliver_at` holds it.
    fn due_in(self, micros: impl Display) -> String {
        let time = self.time_in(micros);
        let text = format!("strftime('%Y-%m-%d %H:%M:%f', {time} / 1e6, 'unixepoch')");
        self.pick(time.clone(), time, text)
    }

    /// Statements as one transaction in one round trip.
    fn atomically(self, statements: &[String]) -> String {
        let begin = self.pick("", "START TRANSACTION; ", "BEGIN IMMEDIATE; ");
        format!("{begin}{}{}", statements.join("; "), self.pick("", "; COMMIT", "; COMMIT"))
    }
}

impl Fragments for Engine {
    fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
            Self::Sqlite => sqlite,
        }
    }
}
