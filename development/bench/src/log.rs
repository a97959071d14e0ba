//! The relay with the database's log as its source.

use surehop_outbox_relay::{Capture, LogAdmin, LogState, Relay, Table};
use surehop_testkit::*;
use tokio::time::sleep;

use crate::latency::{COMMITS, commit, direct};
use crate::measure::*;
use crate::outbox::*;
use crate::{drain, worker};

const HUGE: u32 = 1_000_000;

async fn with_log(engine: Engine, captures: &[Capture]) -> TestDatabase {
    let db = TestDatabase::migrated(engine).await;
    db.execute("CREATE TABLE items (id INT PRIMARY KEY, name TEXT)").await;
    if engine == Engine::Postgres {
        db.execute("ALTER TABLE items REPLICA IDENTITY FULL").await;
    }

    LogAdmin::new(&db.database, Table::default()).set_up(captures).await.unwrap();
    db
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        latency(&sandbox, engine, name).await;
    }
}

async fn latency(sandbox: &Sandbox, engine: Engine, name: &str) {
    let (queue, db) = (sandbox.queue(&unique("queue")).await, with_log(engine, &[]).await);
    let mut tap = sandbox.tap(&queue).await;
    direct(sandbox, &queue, &mut tap).await;
    let send = async |n| commit(&db, message(&queue).id(n).ordering_key(n % 100)).await;
    let relay = Relay::new(&db.database, &sandbox.broker).follow_log();
    let handle = relay.handle();
    running(relay, async {
        eventually("it follows the log", async || handle.status().log == LogState::Following).await;
        lateness(&mut tap, 100, millis(5), send).await; // Opens the connections.
        let steady = lateness(&mut tap, COMMITS, millis(5), send).await;
        report_times(&format!("{name}, commit to delivery, 200/s"), steady);
        sleep(seconds(60)).await;
        report_times(
            &format!("{name}, after a quiet minute"),
            lateness(&mut tap, 1, millis(5), send).await,
        );
    })
    .await;
}

pub async fn catch_up(engine: Engine, sandbox: &Sandbox) -> Speed {
    let db = with_log(engine, &[]).await;
    let relay = Relay::new(&db.database, &sandbox.broker).follow_log();
    drain::drain_with(relay, &db, sandbox, drain::USUAL).await
}

/// The worker's memory while one huge transaction passes.
pub async fn huge() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        for (captured, what) in [(false, "outbox rows"), (true, "captured rows")] {
            let measure = async |queue: &str| {
                let mut config = "[[outbox]]\nsource = 'log'\n".to_owned();
                let mut captures = Vec::new();
                if captured {
                    config += &format!(
                        "[[outbox.capture]]\ntable = 'items'\nexchange = ''\nrouting_key = '{queue}'"
                    );
                    captures.push(Capture::new("items", ""));
                }
                let (db, file) =
                    (with_log(engine, &captures).await, tempfile::NamedTempFile::new().unwrap());
                std::fs::write(&file, config).unwrap();
                let worker = Process::spawn(worker::command(&db).arg("--config").arg(file.path()));
                worker.until_output("following the database's log").await;
                let items = format!(
                    "INSERT INTO items SELECT n, REPEAT('x', 100) FROM {}",
                    TestDatabase::numbers(HUGE)
                );
                db.execute(&if captured {
                    items
                } else {
                    insertion(&db, queue, HUGE, 1024, NO_KEYS)
                })
                .await;
                let watch = Stopwatch::start();
                until_filled(&sandbox, queue, HUGE).await;
                let (what, peak) = (
                    format!("{name}, one transaction of 1,000,000 {what}"),
                    memory(worker.id(), "VmHWM").unwrap(),
                );
                report_speed(&what, &[watch.stop(HUGE)]);
                println!("    peak {peak:.0} MiB");
            };
            filling(&sandbox, HUGE, measure).await;
        }
    }
}
