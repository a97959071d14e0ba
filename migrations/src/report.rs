//! Sorts the databases' errors by what has caused them, whichever library reports them.

use std::error::Error;

use crate::adapter::Adapter;

/// A library's error, in terms that all libraries share.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// The database refused the statement. Give each code that the library shows.
    Refused {
        /// The SQLSTATE of PostgreSQL, MySQL or MariaDB.
        sqlstate: Option<String>,
        /// The error number of MySQL or MariaDB, or SQLite's extended result code.
        number: Option<i32>,
        /// The database's own words.
        message: String,
    },
    /// The connection ended, or never began.
    Disconnected,
    /// The pool has no connection to give.
    Unavailable,
}

/// What the library `A` makes of `error`, or of the first of its sources that it knows.
pub fn report_in<A: Adapter>(error: &(dyn Error + 'static)) -> Option<Report> {
    std::iter::successors(Some(error), |&error| error.source()).take(16).find_map(A::report)
}

/// The error of a statement on one of surehop's tables, with the fix if that is known.
/// `privileges` are those that the caller needs, as a `GRANT` names them.
pub fn explained<A: Adapter>(error: &(dyn Error + 'static), privileges: &str) -> String {
    let report = report_in::<A>(error);
    let Some(refusal @ Report::Refused { message, .. }) = &report else {
        return error.to_string();
    };
    match refusal.fault() {
        Some(Fault::MissingTable) => format!(
            "{message}; if the table is in another schema, name it as SCHEMA.TABLE or mend the \
             login's search_path and USAGE, and otherwise create it with `outbox-relay migrate`"
        ),
        Some(Fault::Denied) => {
            format!(
                "{message}; GRANT {privileges} to this login, and USAGE on any schema of its own"
            )
        }
        _ => message.clone(),
    }
}

/// The most exact code that a refusal has.
enum Code<'a> {
    Sqlstate(&'a str),
    MySql(i32, &'a str),
    Sqlite(i32),
    None,
}

impl Report {
    #[doc(hidden)]
    pub fn cause(&self) -> Cause {
        match (self, self.code()) {
            (Self::Disconnected, _) => Cause::Connection,
            (Self::Unavailable, _) => Cause::Database,
            (_, Code::Sqlstate(state)) => Cause::of_sqlstate(state, self.message()),
            (_, Code::MySql(number, state)) => Cause::of_mysql(number, state),
            (_, Code::Sqlite(code)) => Cause::of_sqlite(code),
            (_, Code::None) => Cause::Other,
        }
    }

    #[doc(hidden)]
    pub fn fault(&self) -> Option<Fault> {
        match self.code() {
            // Access is denied to a database, a table, a column or a routine.
            Code::MySql(1044 | 1045 | 1142 | 1143 | 1227 | 1370, _) => Some(Fault::Denied),
            // OPTION_PREVENTS_STATEMENT and READ_ONLY_MODE.
            Code::MySql(1290 | 1836, _) => Some(Fault::ReadOnly),
            // NO_DEFAULT_FOR_FIELD.
            Code::MySql(1364, _) => Some(Fault::MissingValue),
            // BAD_DB_ERROR, for a table that is named with its database.
            Code::MySql(1049, _) => Some(Fault::MissingSchema),
            // ERROR, which covers any mistake in a statement.
            Code::Sqlite(1) if self.message().starts_with("no such table") => {
                Some(Fault::MissingTable)
            }
            // CONSTRAINT_NOTNULL.
            Code::Sqlite(1299) => Some(Fault::MissingValue),
            // BUSY and LOCKED, with the extended codes that a wait can end.
            Code::Sqlite(5 | 6 | 261 | 262 | 517) => Some(Fault::FileLocked),
            Code::Sqlite(_) | Code::None => None,
            Code::Sqlstate(state) | Code::MySql(_, state) => match state {
                // undefined_table, as PostgreSQL and MySQL number it.
                "42P01" | "42S02" => Some(Fault::MissingTable),
                // insufficient_privilege, unless a row-level policy is behind it.
                "42501" if self.cause() == Cause::Database => Some(Fault::Denied),
                // read_only_sql_transaction.
                "25006" => Some(Fault::ReadOnly),
                // not_null_violation.
                "23502" => Some(Fault::MissingValue),
                // The two codes with which PostgreSQL refuses to write to a published table.
                "55000" | "42P10" => Some(Fault::ReplicaIdentity),
                _ => None,
            },
        }
    }

    /// Empty unless the database answered.
    pub(crate) fn message(&self) -> &str {
        if let Self::Refused { message, .. } = self { message } else { "" }
    }

    fn code(&self) -> Code<'_> {
        let Self::Refused { sqlstate, number, message } = self else { return Code::None };
        let by_words = |known: &[Words]| {
            known.iter().find_map(|&(start, end, number)| {
                (message.starts_with(start) && message.ends_with(end)).then_some(number)
            })
        };
        match (sqlstate.as_deref(), *number) {
            (Some(state), Some(number)) => Code::MySql(number, state),
            (None, Some(code)) => Code::Sqlite(code),
            (Some(state @ ("HY000" | "42000")), None) => {
                Code::MySql(by_words(&MYSQL_WORDS).unwrap_or_default(), state)
            }
            (Some(state), None) => Code::Sqlstate(state),
            (None, None) => by_words(&SQLITE_WORDS).map_or(Code::None, Code::Sqlite),
        }
    }
}

/// How a server's message starts and ends, and its number. Its middle may quote a user's values.
type Words = (&'static str, &'static str, i32);

/// Diesel hides the numbers, and the SQLSTATE of these says only "an error".
const MYSQL_WORDS: [Words; 21] = [
    ("SELECT command denied", "", 1142),
    ("INSERT command denied", "", 1142),
    ("UPDATE command denied", "", 1142),
    ("DELETE command denied", "", 1142),
    ("execute command denied", "", 1370),
    ("Access denied", "", 1044),
    ("The M", "so it cannot execute this statement", 1290),
    ("Running in read-only mode", "", 1836),
    ("The table '", "' is full", 1114),
    ("Disk full", "", 1021),
    ("Got error ", "", 1030),
    ("Lock wait timeout exceeded", "", 1205),
    ("User '", ")", 1226),
    ("Error on observer while running replication hook", "", 3100),
    ("Plugin instructed the server to rollback", "", 3101),
    ("The client was disconnected by the server", "", 4031),
    ("Connection was killed", "", 1927),
    ("Server has gone away", "", 2006),
    ("MySQL server has gone away", "", 2006),
    ("Lost connection to ", "", 2013),
    ("TLS/SSL error", "", 2013),
];

/// SQLite's own texts for its result codes, which are never translated.
const SQLITE_WORDS: [Words; 7] = [
    ("no such table", "", 1),
    ("database is locked", "", 5),
    ("database table is locked", "", 6),
    ("attempt to write a readonly database", "", 8),
    ("disk I/O error", "", 10),
    ("database or disk is full", "", 13),
    ("unable to open database file", "", 14),
];

/// What a failed statement says about the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The values in it: too long, malformed, against a constraint.
    Data,
    /// The database would fail a like statement with any values: it is read-only, full, busy or
    /// going down, or the login lacks a privilege.
    Database,
    /// The connection ended or never began, which a huge value can bring about too.
    Connection,
    /// Anything else, such as a deadlock, a missing column or an error that a trigger raised.
    Other,
}

impl Cause {
    /// By the SQLSTATE, which PostgreSQL always fills in.
    fn of_sqlstate(state: &str, message: &str) -> Self {
        match state {
            // A row that a policy refuses is refused for its values.
            "42501" if message.contains("row-level security") => Self::Data,
            "42501" | "25006" | "3D000" | "55P03" => Self::Database,
            // A limit on one statement, such as `temp_file_limit`.
            "53400" => Self::Data,
            "25P03" | "25P04" => Self::Connection,
            _ if state.starts_with("57P") => Self::Database,
            _ => match state.get(..2).unwrap_or_default() {
                "22" | "23" | "54" => Self::Data,
                "28" | "53" | "58" => Self::Database,
                "08" => Self::Connection,
                _ => Self::Other,
            },
        }
    }

    /// MySQL gives most of these the SQLSTATE "general error".
    fn of_mysql(number: i32, state: &str) -> Self {
        match number {
            // Read-only.
            1036 | 1223 | 1290 | 1792 | 1836 | 1874
            // Out of disk, memory, files or undo space; the binlog or the engine fails.
            | 3 | 1021 | 1030 | 1037 | 1041 | 1114 | 1598 | 1637
            // Too many connections or prepared statements.
            | 1040 | 1203 | 1226 | 1461
            // The login.
            | 1044 | 1045 | 1049 | 1129 | 1130 | 1142 | 1143 | 1227 | 1370 | 1820 | 1862 | 3118 | 4151
            // Locks, and a server or a cluster node that is not ready.
            | 1047 | 1053 | 1205 | 3032 | 3100 | 3101 => Self::Database,
            1927 | 2006 | 2013 | 4031 => Self::Connection,
            // Too large a packet or transaction.
            1153 | 1197 => Self::Data,
            _ => Self::of_sqlstate(state, ""),
        }
    }

    /// The low byte of a result code is its kind.
    fn of_sqlite(code: i32) -> Self {
        match code & 0xff {
            // PERM, BUSY, LOCKED, NOMEM, READONLY, IOERR, CORRUPT, FULL, CANTOPEN, PROTOCOL, NOTADB.
            3 | 5..=8 | 10 | 11 | 13..=15 | 26 => Self::Database,
            // TOOBIG, CONSTRAINT, MISMATCH.
            18..=20 => Self::Data,
            _ => Self::Other,
        }
    }
}

/// The failures for which surehop has a remedy of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The table does not exist.
    MissingTable,
    /// MySQL has no such database.
    MissingSchema,
    /// The login lacks a privilege.
    Denied,
    /// A column that is `NOT NULL` got no value.
    MissingValue,
    /// PostgreSQL cannot publish the change, given the table's replica identity.
    ReplicaIdentity,
    /// Another connection has the SQLite file locked.
    FileLocked,
    /// The server takes no writes, as a primary does that has been replaced.
    ReadOnly,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_a_server_quotes_is_not_taken_for_an_outage() {
        let cause = |message: &str| {
            let sqlstate = Some("HY000".into());
            Report::Refused { sqlstate, number: None, message: message.into() }.cause()
        };
        assert_eq!(cause("Access denied for user 'a' to database 'b'"), Cause::Database);
        assert_eq!(cause("Incorrect integer value: 'Access denied' for column 'n'"), Cause::Other);
    }
}
