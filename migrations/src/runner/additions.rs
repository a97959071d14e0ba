//! What only some users need: the routines that other languages call, and the tables of held keys,
//! sagas, schedules, sent keys and backfills.
//!
//! They record no schema version, as a release without them would refuse a version that it does not
//! know. The database says whether they are there, which also holds after a dump that left them out.

use tracing::warn;

use super::begin_migration;
use crate::database::Session;
use crate::report::Fault;
use crate::statement::{Dialect, Sql, Statement};
use crate::{DatabaseError, Table, statement_named as sql};

const ROUTINE_COUNT: i64 = 8;
const NAME_IS_TAKEN: i64 = -1;
const ROUTINES: Sql = Sql {
    postgres: include_str!("../../postgres/0003_routines.sql"),
    mysql: include_str!("../../mysql/0003_routines.sql"),
    ..Sql::NOWHERE
};
const HELD_KEYS: Sql = Sql {
    postgres: include_str!("../../postgres/0004_held.sql"),
    mysql: include_str!("../../mysql/0004_held.sql"),
    sqlite: include_str!("../../sqlite/0004_held.sql"),
};
const LATER: Sql = Sql {
    postgres: include_str!("../../postgres/0005_later.sql"),
    mysql: include_str!("../../mysql/0005_later.sql"),
    sqlite: include_str!("../../sqlite/0005_later.sql"),
};
const SENT_KEYS: Sql = Sql {
    postgres: include_str!("../../postgres/0006_sent_keys.sql"),
    mysql: include_str!("../../mysql/0006_sent_keys.sql"),
    sqlite: include_str!("../../sqlite/0006_sent_keys.sql"),
};
const BACKFILLS: Sql = Sql {
    postgres: include_str!("../../postgres/0007_backfills.sql"),
    mysql: include_str!("../../mysql/0007_backfills.sql"),
    ..Sql::NOWHERE
};

type Result<T> = std::result::Result<T, DatabaseError>;

pub(super) async fn create(session: &mut Session, table: &Table) -> Result<()> {
    or_warn(create_routines(session, table).await, "the SQL routines for other languages")?;
    let find = "SELECT 1 FROM surehop_inbox_held WHERE 1 = 0";
    or_warn(create_tables(session, table, find, HELD_KEYS).await, "the table for held keys")?;
    let find = "SELECT 1 FROM surehop_outbox_sent_keys WHERE 1 = 0";
    or_warn(create_tables(session, table, find, SENT_KEYS).await, "the table for sent keys")?;
    if session.dialect() != Dialect::Sqlite {
        let find = "SELECT 1 FROM surehop_outbox_backfills WHERE 1 = 0";
        or_warn(create_tables(session, table, find, BACKFILLS).await, "the table for backfills")?;
    }
    let find = "SELECT 1 FROM surehop_outbox_schedules WHERE 1 = 0";
    or_warn(create_tables(session, table, find, LATER).await, "the tables for sagas and schedules")
}

/// An application that migrates at its start may have no right to what it does not use.
fn or_warn(created: Result<()>, what: &str) -> Result<()> {
    let Err(DatabaseError::Sql(sqlx::Error::Database(refusal))) = created else { return created };
    warn!(
        error = refusal.message(),
        "this login can neither find nor create {what}; if you need that, migrate as the tables' owner"
    );
    Ok(())
}

async fn create_routines(session: &mut Session, table: &Table) -> Result<()> {
    let dialect = session.dialect();
    if dialect == Dialect::Sqlite {
        return Ok(());
    }
    let count = sql!("count_routines" in postgres, mysql).draft(dialect, &table.without_schema());
    let count = count.with("schema", table.schema().map(str::to_owned));
    match session.integer(count.with("table", table.to_string()).once()).await? {
        Some(ROUTINE_COUNT) => {}
        Some(NAME_IS_TAKEN) => warn!(
            "the SQL routines for other languages are not created, as a function of your own has a \
             name such as {table}_enqueue; if you need them, rename that and migrate again"
        ),
        _ => apply(session, table, ROUTINES).await?,
    }
    Ok(())
}

/// `find` reads the last table that `script` makes, as MySQL commits each by itself.
async fn create_tables(
    session: &mut Session,
    table: &Table,
    find: &'static str,
    script: Sql,
) -> Result<()> {
    match session.query(Sql::everywhere(find).draft(session.dialect(), table).once()).await {
        Err(error) if error.fault() == Some(Fault::MissingTable) => {
            apply(session, table, script).await
        }
        Err(error) if error.fault() == Some(Fault::Denied) => Ok(()),
        other => other.map(drop),
    }
}

async fn apply(session: &mut Session, table: &Table, script: Sql) -> Result<()> {
    let (dialect, bare) = (session.dialect(), begin_migration(session, table).await?);
    if dialect == Dialect::Postgres {
        let enter = sql!("enter_schema_of_table" in postgres).draft(dialect, table);
        session.execute(enter.once()).await?;
    }
    session.execute(Statement::once(bare.put_into(script.text(dialect)))).await?;
    session.execute(Statement::once("COMMIT")).await.map(drop)
}
