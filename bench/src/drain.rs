use surehop_testkit::*;
use tokio::time::Instant;

use crate::bare;
use crate::cpu::Cpu;
use crate::measure::*;
use crate::outbox::*;

/// From the relay's start until it has deleted the last row and stopped.
async fn drain(db: &TestDatabase, sandbox: &Sandbox, count: u32, keys: (&str, &str)) -> f64 {
    filling(sandbox, count, async |queue| {
        insert(db, queue, count, 1024, keys).await;
        settle(db).await;
        let (start, cpu) = (Instant::now(), Cpu::now());
        relaying(db, sandbox, until_filled(sandbox, queue, count)).await;
        cpu.report("relay", count);
        rate(count, start)
    })
    .await
}

/// From the commit of the backlog, for a relay that runs already.
async fn drain_running(db: &TestDatabase, sandbox: &Sandbox) -> f64 {
    let measure = async |queue: &str| {
        insert(db, queue, 1, 1024, NO_KEYS).await;
        until_filled(sandbox, queue, 1).await;
        let mut backlog = db.begin().await;
        backlog.execute(&insertion(db, queue, MESSAGES - 1, 1024, NO_KEYS)).await;
        db.execute("CHECKPOINT").await;
        backlog.commit().await;
        let start = Instant::now();
        until_filled(sandbox, queue, MESSAGES).await;
        rate(MESSAGES, start)
    };
    relaying(db, sandbox, filling(sandbox, MESSAGES, measure)).await
}

pub async fn drain_fresh(engine: Engine, sandbox: &Sandbox, count: u32, keys: (&str, &str)) -> f64 {
    drain(&TestDatabase::migrated(engine).await, sandbox, count, keys).await
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let [mut lapin, mut plain, mut keyed] = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            lapin.push(bare::publish(&sandbox).await);
            plain.push(drain_fresh(engine, &sandbox, MESSAGES, NO_KEYS).await);
            keyed.push(drain_fresh(engine, &sandbox, MESSAGES, ("ordering_key", "n % 1000")).await);
        }
        report_ratio(&format!("{name}, no keys"), &plain, "bare lapin", &lapin);
        report_ratio(&format!("{name}, 1,000 keys"), &keyed, "bare lapin", &lapin);
    }
}

/// The drain rate when the table holds more than the backlog.
pub async fn burdened() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let db = TestDatabase::migrated(engine).await;
        insert_timers(&db, 1_000_000).await;
        insert(&db, "parked", 10_000, 1024, ("state", "'parked'")).await;
        let [mut clean, mut burdened] = [const { Vec::new() }; 2];
        for _ in 0..ROUNDS {
            clean.push(drain_fresh(engine, &sandbox, MESSAGES, NO_KEYS).await);
            burdened.push(drain(&db, &sandbox, MESSAGES, NO_KEYS).await);
        }
        drop(db);
        report_ratio(
            &format!("{name}, 1,000,000 timers and 10,000 parked rows"),
            &burdened,
            "its own rate",
            &clean,
        );

        // The snapshot is held while the large backlog drains, and so across its 1,000,000 deletes.
        let db = TestDatabase::migrated(engine).await;
        let mut snapshot = db.begin().await;
        if engine == Engine::Postgres {
            snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
        }
        let large = drain(&db, &sandbox, 10 * MESSAGES, NO_KEYS).await;
        report_ratio(
            &format!("{name}, a backlog of 1,000,000"),
            &[large; ROUNDS],
            "its own rate",
            &clean,
        );
        let lapin = filling(&sandbox, 10 * MESSAGES, async |queue| {
            bare::publish_to(&sandbox, queue, 10 * MESSAGES).await
        })
        .await;
        report_ratio(&format!("{name}, the same"), &[large], "bare lapin with 1,000,000", &[lapin]);
        if engine == Engine::Postgres {
            let [mut clean, mut behind_snapshot] = [const { Vec::new() }; 2];
            for _ in 0..ROUNDS {
                clean.push(drain_running(&TestDatabase::migrated(engine).await, &sandbox).await);
                behind_snapshot.push(drain_running(&db, &sandbox).await);
            }
            report_ratio(
                &format!("{name}, a snapshot across 1,000,000 deletes"),
                &behind_snapshot,
                "its own rate",
                &clean,
            );
        }
        snapshot.rollback().await;
    }
}
