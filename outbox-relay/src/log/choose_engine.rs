use surehop_migrations::internal::Dialect;
use surehop_migrations::{Database, Table};

use super::engine::Engine;
use super::{LogProblem, Result};

pub(super) fn engine_for(database: &Database, table: &Table) -> Result<Box<dyn Engine>> {
    surehop_core::internal::install_crypto_provider();
    let problem = match database.dialect() {
        #[cfg(feature = "log-postgres")]
        Dialect::Postgres => return Ok(Box::new(super::postgres::Postgres::new(database, table))),
        #[cfg(feature = "log-mysql")]
        Dialect::MySql => return Ok(Box::new(super::mysql::MySql::new(database, table))),
        Dialect::Sqlite => LogProblem::new("SQLite has no log to read", "use `--source poll`"),
        #[allow(unreachable_patterns)]
        _ => LogProblem::new(
            "this build cannot read this database's log",
            "turn on the cargo feature `log-postgres` or `log-mysql`",
        ),
    };
    Err(problem.into())
}
