//! sqlx 0.9 as an [`Adapter`], so that it shares the outbox's and the inbox's logic with the others.

use std::error::Error;

use crate::adapter::{Adapter, Connection, Dialect, Report, Statement};
use crate::{DatabaseError, SqlConnection};

/// Stands for sqlx 0.9.
#[derive(Debug)]
pub enum Sqlx {}

impl Adapter for Sqlx {
    type Error = sqlx::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        use sqlx::Error::*;
        // A wrapper such as anyhow's can hide sqlx's error, but passes on its source.
        if let Some(answer) = error.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>() {
            return Some(refusal(&**answer));
        }
        if let Some(DatabaseError::Sql(error)) = error.downcast_ref() {
            return Self::report(error);
        }
        match error.downcast_ref()? {
            Database(answer) => Some(refusal(&**answer)),
            Io(_) | Tls(_) | Protocol(_) | WorkerCrashed => Some(Report::Disconnected),
            PoolTimedOut | PoolClosed | Configuration(_) => Some(Report::Unavailable),
            _ => None,
        }
    }
}

fn refusal(answer: &dyn sqlx::error::DatabaseError) -> Report {
    let code = answer.code().map(String::from);
    let message = answer.message().to_owned();
    #[cfg(feature = "mysql")]
    if let Some(error) = answer.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        let sqlstate = Some(code.unwrap_or_default());
        return Report::Refused { sqlstate, number: Some(error.number().into()), message };
    }
    // A SQLSTATE has five characters, and SQLite's result codes have fewer.
    match code {
        Some(code) if code.len() < 5 => {
            Report::Refused { sqlstate: None, number: code.parse().ok(), message }
        }
        sqlstate => Report::Refused { sqlstate, number: None, message },
    }
}

/// Any [`SqlConnection`], as a [`Connection`].
pub struct OnSqlx<'a>(pub &'a mut dyn SqlConnection);

#[doc(hidden)]
impl Connection<Sqlx> for OnSqlx<'_> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn run(&mut self, statement: Statement) -> sqlx::Result<u64> {
        self.0.run_statement(statement).await
    }

    async fn query_ids(&mut self, statement: Statement) -> sqlx::Result<Vec<i64>> {
        self.0.run_query(statement).await?.iter().map(|row| row.integer(0)).collect()
    }

    async fn query_texts(&mut self, statement: Statement) -> sqlx::Result<Vec<String>> {
        let rows = self.0.run_query(statement).await?;
        rows.iter().filter_map(|row| row.lossy_text(0).transpose()).collect()
    }
}

impl std::fmt::Debug for OnSqlx<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("OnSqlx").field(&self.0.dialect()).finish()
    }
}
