//! What a [`DatabaseError`] says, and what it means.

use std::error::Error;
use std::fmt;

use super::{DatabaseError, Sqlx, sqlx_drivers};
use crate::adapter::{Adapter, Report};
use crate::report::{Cause, Fault};

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidUrl(problem) => write!(f, "invalid database URL: {problem}"),
            Self::TimedOut(limit) => write!(f, "the database did not answer in {limit:?}"),
            Self::Pooler(error) => write!(
                f,
                "{}; this looks like a pooler that shares the server's sessions, so set `pooler`",
                in_words(error)
            ),
            Self::Sql(error) => f.write_str(&in_words(error)),
        }
    }
}

impl Error for DatabaseError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            // The text holds the server's answer, and a chain of sources would bury the fix.
            Self::Sql(error) if error.as_database_error().is_none() => error.source(),
            _ => None,
        }
    }
}

impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let from_pooler = error.as_database_error().is_some_and(|error| {
            // A prepared statement that exists twice, or not at all.
            matches!(error.code().as_deref(), Some("42P05" | "26000"))
        });
        if from_pooler { Self::Pooler(error) } else { Self::Sql(error) }
    }
}

impl DatabaseError {
    /// Its text, with the server's detail.
    #[doc(hidden)]
    pub fn in_full(&self) -> String {
        if let Self::Sql(error) = self
            && let Some(detail) = sqlx_drivers::detail(error)
        {
            return format!("{self} ({detail})");
        }
        self.to_string()
    }

    #[doc(hidden)]
    pub fn into_sqlx(self) -> sqlx::Error {
        match self {
            Self::Sql(error) | Self::Pooler(error) => error,
            other => std::io::Error::other(other).into(),
        }
    }

    /// Anything but an error of sqlx's counts as a lost connection.
    #[doc(hidden)]
    pub fn cause(&self) -> Cause {
        let Self::Sql(error) = self else { return Cause::Connection };
        Sqlx::report(error).map_or(Cause::Other, |report| report.cause())
    }

    #[doc(hidden)]
    pub fn fault(&self) -> Option<Fault> {
        Sqlx::report(self)?.fault()
    }

    /// Whether the next connection may find another server, or one that has crashed meanwhile.
    #[doc(hidden)]
    pub fn is_connection_loss(&self) -> bool {
        if self.fault() == Some(Fault::ReadOnly) {
            return true;
        }
        let answer = match self {
            Self::Sql(sqlx::Error::Database(answer)) => answer,
            Self::Sql(sqlx::Error::Configuration(_)) => return false,
            _ => return true,
        };
        // The SQLSTATE classes of a broken connection and of a server that stops.
        answer.code().is_some_and(|code| code.starts_with("08") || code.starts_with("57P"))
    }

    /// Whether the server answered with this SQLSTATE.
    #[doc(hidden)]
    pub fn has_code(&self, code: &str) -> bool {
        let Self::Sql(sqlx::Error::Database(answer)) = self else { return false };
        answer.code().as_deref() == Some(code)
    }
}

/// sqlx ends PostgreSQL's answers with a line number of the server's source, which readers take for
/// a line of their own.
fn in_words(error: &sqlx::Error) -> String {
    let Some(refusal @ Report::Refused { .. }) = Sqlx::report(error) else {
        return error.to_string();
    };
    let is_login = match &refusal {
        Report::Refused { sqlstate: Some(state), .. } => state.starts_with("28"),
        _ => false,
    };
    let fix = match refusal.fault() {
        _ if is_login => "; check the user and the password in the database's URL",
        Some(Fault::Denied) if refusal.message().contains("to database") => {
            "; the URL must name a database in which this login has a GRANT, or none"
        }
        Some(Fault::MissingSchema) => {
            "; create it, or leave it out of the URL and name the table as DATABASE.NAME"
        }
        Some(Fault::Denied) => "; GRANT it to this login, as docs/privileges.md lists",
        _ => "",
    };
    format!("error returned from database: {}{fix}", refusal.message())
}
