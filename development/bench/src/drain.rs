use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::bare;
use crate::measure::*;
use crate::outbox::*;

/// Each burdened table takes minutes to fill and drain.
const BURDENED_ROUNDS: usize = 3;

#[derive(Clone, Copy)]
pub struct Backlog {
    pub count: u32,
    pub bytes: u32,
    pub keys: (&'static str, &'static str),
}

pub const USUAL: Backlog = Backlog { count: MESSAGES, bytes: 1024, keys: NO_KEYS };

/// From the relay's start until it has deleted the last row and stopped.
pub async fn drain_with(
    relay: Relay,
    db: &TestDatabase,
    sandbox: &Sandbox,
    Backlog { count, bytes, keys }: Backlog,
) -> Speed {
    filling(sandbox, count, async |queue| {
        insert(db, queue, count, bytes, keys).await;
        settle(db).await;
        let watch = Stopwatch::start();
        running(relay, until_filled(sandbox, queue, count)).await;
        watch.stop(count)
    })
    .await
}

async fn drain(db: &TestDatabase, sandbox: &Sandbox, backlog: Backlog) -> Speed {
    drain_with(Relay::new(&db.database, &sandbox.broker), db, sandbox, backlog).await
}

/// From the commit of the backlog, for a relay that runs already.
async fn drain_running(db: &TestDatabase, sandbox: &Sandbox) -> Speed {
    let measure = async |queue: &str| {
        insert(db, queue, 1, 1024, NO_KEYS).await;
        until_filled(sandbox, queue, 1).await;
        let mut backlog = db.begin().await;
        backlog.execute(&insertion(db, queue, MESSAGES - 1, 1024, NO_KEYS)).await;
        db.execute("CHECKPOINT").await;
        backlog.commit().await;
        let watch = Stopwatch::start();
        until_filled(sandbox, queue, MESSAGES).await;
        watch.stop(MESSAGES)
    };
    relaying(db, sandbox, filling(sandbox, MESSAGES, measure)).await
}

pub async fn drain_fresh(engine: Engine, sandbox: &Sandbox, backlog: Backlog) -> Speed {
    drain(&TestDatabase::migrated(engine).await, sandbox, backlog).await
}

async fn drain_running_fresh(engine: Engine, sandbox: &Sandbox) -> Speed {
    drain_running(&TestDatabase::migrated(engine).await, sandbox).await
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let [lapin, plain, keyed, from_log] = side_by_side!(MANY_ROUNDS =>
            bare::publish(&sandbox),
            drain_fresh(engine, &sandbox, USUAL),
            drain_fresh(engine, &sandbox, Backlog { keys: ("ordering_key", "n % 1000"), ..USUAL }),
            crate::log::catch_up(engine, &sandbox),
        );
        report_speed("bare lapin", &lapin);
        report_ratio(&format!("{name}, no keys"), &plain, "bare lapin", &lapin);
        report_ratio(&format!("{name}, 1,000 keys"), &keyed, "bare lapin", &lapin);
        report_ratio(&format!("{name}, with the log"), &from_log, "bare lapin", &lapin);
    }
}

/// The drain rate when the table holds more than the backlog.
pub async fn burdened() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let db = TestDatabase::migrated(engine).await;
        insert_timers(&db, 1_000_000).await;
        insert(&db, "parked", 10_000, 1024, ("state", "'parked'")).await;
        let [clean, burdened] = side_by_side!(BURDENED_ROUNDS =>
            drain_fresh(engine, &sandbox, USUAL),
            drain(&db, &sandbox, USUAL),
        );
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
        let large = drain(&db, &sandbox, Backlog { count: 10 * MESSAGES, ..USUAL }).await;
        report_ratio(
            &format!("{name}, a backlog of 1,000,000"),
            &[large; BURDENED_ROUNDS],
            "its own rate",
            &clean,
        );
        let lapin = filling(&sandbox, 10 * MESSAGES, async |queue| {
            bare::publish_to(&sandbox, queue, 10 * MESSAGES).await
        })
        .await;
        report_ratio(&format!("{name}, the same"), &[large], "bare lapin with 1,000,000", &[lapin]);
        if engine == Engine::Postgres {
            let [clean, behind_snapshot] = side_by_side!(BURDENED_ROUNDS =>
                drain_running_fresh(engine, &sandbox),
                drain_running(&db, &sandbox),
            );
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
