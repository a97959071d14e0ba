//! Sorts the databases' errors by what has caused them.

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
    /// Of any error of sqlx's.
    pub fn of(error: &sqlx::Error) -> Self {
        use sqlx::Error::*;
        match error {
            Database(answer) => Self::of_answer(&**answer),
            Io(_) | Tls(_) | Protocol(_) | WorkerCrashed => Self::Connection,
            PoolTimedOut | PoolClosed | Configuration(_) => Self::Database,
            _ => Self::Other,
        }
    }

    /// Of an error that the server sent.
    pub fn of_answer(answer: &dyn sqlx::error::DatabaseError) -> Self {
        #[cfg(feature = "postgres")]
        if let Some(error) = answer.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
            return Self::of_sqlstate(error.code(), error.message());
        }
        #[cfg(feature = "mysql")]
        if let Some(number) = mysql_number(answer) {
            return Self::of_mysql(number, &answer.code().unwrap_or_default());
        }
        sqlite_code(answer).map_or(Self::Other, Self::of_sqlite)
    }

    /// By the SQLSTATE, which PostgreSQL always fills in.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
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
    #[cfg(feature = "mysql")]
    fn of_mysql(number: u16, state: &str) -> Self {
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
            1927 | 4031 => Self::Connection,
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

impl Fault {
    /// `None` for any other failure.
    pub fn of(error: &sqlx::Error) -> Option<Self> {
        let answer = error.as_database_error()?;
        let message = answer.message();
        match mysql_number(answer) {
            // Access is denied to a database, a table, a column or a routine.
            Some(1044 | 1045 | 1142 | 1143 | 1227 | 1370) => return Some(Self::Denied),
            // OPTION_PREVENTS_STATEMENT and READ_ONLY_MODE.
            Some(1290 | 1836) => return Some(Self::ReadOnly),
            // NO_DEFAULT_FOR_FIELD.
            Some(1364) => return Some(Self::MissingValue),
            _ => {}
        }
        match sqlite_code(answer) {
            // ERROR, which covers any mistake in a statement.
            Some(1) if message.starts_with("no such table") => return Some(Self::MissingTable),
            // CONSTRAINT_NOTNULL.
            Some(1299) => return Some(Self::MissingValue),
            // BUSY and LOCKED, with the extended codes that a wait can end.
            Some(5 | 6 | 261 | 262 | 517) => return Some(Self::FileLocked),
            _ => {}
        }
        match &*answer.code()? {
            // undefined_table, as PostgreSQL and MySQL number it.
            "42P01" | "42S02" => Some(Self::MissingTable),
            // insufficient_privilege, unless a row-level policy is behind it.
            "42501" if Cause::of_answer(answer) == Cause::Database => Some(Self::Denied),
            // read_only_sql_transaction.
            "25006" => Some(Self::ReadOnly),
            // not_null_violation.
            "23502" => Some(Self::MissingValue),
            // The two codes with which PostgreSQL refuses to write to a published table.
            "55000" | "42P10" => Some(Self::ReplicaIdentity),
            _ => None,
        }
    }
}

/// A SQLSTATE has five characters, and SQLite's result codes have fewer.
fn sqlite_code(answer: &dyn sqlx::error::DatabaseError) -> Option<i32> {
    answer.code().filter(|code| code.len() < 5)?.parse().ok()
}

#[allow(unused_variables)] // Without the feature.
fn mysql_number(answer: &dyn sqlx::error::DatabaseError) -> Option<u16> {
    #[cfg(feature = "mysql")]
    if let Some(error) = answer.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(error.number());
    }
    None
}

/// The error of a statement on surehop's own tables, with the fix if that is known.
pub fn explained(error: &sqlx::Error) -> String {
    match (Fault::of(error), error.as_database_error()) {
        (Some(Fault::MissingTable), Some(answer)) => {
            format!("{}; create surehop's tables with `outbox-relay migrate`", answer.message())
        }
        _ => error.to_string(),
    }
}
