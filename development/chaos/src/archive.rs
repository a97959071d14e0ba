//! A table whose rows are older than its capture. Their backfill runs slowly through the faults, and
//! each must have its effect once.

use anyhow::Result;
use surehop_ledger::Written;
use surehop_outbox_relay::{Backfill, BackfillState, LogAdmin, Table};
use surehop_testkit::{Fragments, TestDatabase, eventually};

const ROWS: u32 = 2000;
const ROWS_A_SECOND: u32 = 5;

/// Its ids are negative, to keep clear of the writers'.
pub async fn create(database: &TestDatabase) {
    for statement in [
        "CREATE TABLE archive (id BIGINT PRIMARY KEY)",
        &format!("INSERT INTO archive SELECT -1 - n FROM {}", TestDatabase::numbers(ROWS)),
        database.engine.pick("ALTER TABLE archive REPLICA IDENTITY FULL", "DO 0", ""),
    ] {
        database.execute(statement).await;
    }
}

pub async fn start_backfill(database: &TestDatabase) -> Result<()> {
    Ok(log(database).backfill(&Backfill::new("archive").rate(ROWS_A_SECOND)).await?)
}

/// Reads the rest at full speed, and gives the ledger's entries for all rows.
pub async fn finish_backfill(database: &TestDatabase) -> Result<Vec<(i64, Written)>> {
    let log = log(database);
    let read = log.backfills().await?[0].read;
    // Asking again for one that is about to end could start a second.
    if read + 10 * u64::from(ROWS_A_SECOND) < ROWS.into() {
        log.backfill(&Backfill::new("archive")).await?;
    }
    let is_done =
        async || log.backfills().await.is_ok_and(|all| all[0].state == BackfillState::Done);
    eventually("the backfill is done", is_done).await;
    println!("backfill:     {read} of {ROWS} rows read during the faults");
    let entry = |n| (-i64::from(n), Written { committed: true, ..Written::default() });
    Ok((1..=ROWS).map(entry).collect())
}

fn log(database: &TestDatabase) -> LogAdmin {
    LogAdmin::new(&database.database, Table::default())
}
