//! The functions and procedures that give other languages the outbox's and the inbox's calls.
//!
//! They record no schema version, as a release without them would refuse a version that it does not
//! know. The catalog says whether they are there, which also holds after a dump that left them out.

use tracing::warn;

use super::begin_migration;
use crate::database::Session;
use crate::statement::{Dialect, Statement};
use crate::{DatabaseError, Table, statement_named as sql};

const ROUTINES: i64 = 5;

/// Whether this login finds them all. SQLite has none to find.
async fn has_routines(session: &mut Session, table: &Table) -> Result<bool, DatabaseError> {
    let dialect = session.dialect();
    if dialect == Dialect::Sqlite {
        return Ok(true);
    }
    let count = sql!("count_routines" in postgres, mysql).draft(dialect, &table.without_schema());
    let count = count.with("schema", table.schema().map(str::to_owned));
    let count = count.with("table", table.to_string()).once();
    Ok(session.integer(count).await? == Some(ROUTINES))
}

pub(super) async fn create(session: &mut Session, table: &Table) -> Result<(), DatabaseError> {
    let script = match session.dialect() {
        Dialect::Postgres => include_str!("../../postgres/0003_routines.sql"),
        Dialect::MySql => include_str!("../../mysql/0003_routines.sql"),
        Dialect::Sqlite => return Ok(()),
    };
    let create = async {
        if !has_routines(session, table).await? {
            let bare = begin_migration(session, table).await?;
            session.execute(Statement::once(bare.put_into(script))).await?;
            session.execute(Statement::once("COMMIT")).await?;
        }
        Ok::<_, DatabaseError>(())
    };
    match create.await {
        Err(DatabaseError::Sql(sqlx::Error::Database(refusal))) => {
            warn!(
                %table,
                error = refusal.message(),
                "this login neither finds the SQL routines for other languages nor can create \
                 them; if you need them, migrate as the tables' owner"
            );
            Ok(())
        }
        other => other,
    }
}
