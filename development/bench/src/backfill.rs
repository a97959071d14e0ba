//! A backfill of 1,000,000 rows by the worker: its rate, its memory, and how long live changes wait.

use surehop_migrations::internal::Statement;
use surehop_outbox_relay::{Backfill, Capture, LogAdmin, Table};
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::drain::{USUAL, drain_fresh};
use crate::measure::*;
use crate::outbox::*;
use crate::worker;

const ROWS: u32 = 1_000_000;
/// With its envelope, a row's message has about 1 KiB, as those of a drain have.
const TEXT_BYTES: u32 = 750;
const LIVE_CHANGES: u32 = 1500;

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let before = drain_fresh(engine, &sandbox, USUAL).await;
        let backfill =
            filling(&sandbox, ROWS, async |queue| measure(&sandbox, engine, name, queue).await)
                .await;
        let after = drain_fresh(engine, &sandbox, USUAL).await;
        report_ratio(
            &format!("{name}, backfill"),
            &[backfill; 2],
            "a drain before and after it",
            &[before, after],
        );
    }
}

async fn measure(sandbox: &Sandbox, engine: Engine, name: &str, queue: &str) -> Speed {
    let (db, live) = (TestDatabase::migrated(engine).await, sandbox.queue(&unique("live")).await);
    let mut config = "[[outbox]]\nsource = 'log'\n".to_owned();
    for (table, queue) in [("items", queue), ("live", &live)] {
        db.execute(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, name TEXT)")).await;
        if engine == Engine::Postgres {
            db.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")).await;
        }
        config += &format!(
            "[[outbox.capture]]\ntable = '{table}'\nexchange = ''\nrouting_key = '{queue}'\n"
        );
    }
    db.execute(&format!(
        "INSERT INTO items SELECT n, REPEAT('x', {TEXT_BYTES}) FROM {}",
        TestDatabase::numbers(ROWS)
    ))
    .await;
    db.execute(engine.pick("VACUUM ANALYZE items", "ANALYZE TABLE items", "")).await;
    settle(&db).await;
    let (log, file) =
        (LogAdmin::new(&db.database, Table::default()), tempfile::NamedTempFile::new().unwrap());
    log.set_up(&[Capture::new("items", ""), Capture::new("live", "")]).await.unwrap();
    std::fs::write(&file, config).unwrap();
    let worker = Process::spawn(worker::command(&db).arg("--config").arg(file.path()));
    worker.until_output("following the database's log").await;

    log.backfill(&Backfill::new("items")).await.unwrap();
    until_filled(sandbox, queue, 1).await;
    let (watch, mut tap) = (Stopwatch::start(), sandbox.tap(&live).await);
    let changes = async {
        sleep(seconds(5)).await;
        let mut session = db.database.session();
        let mut began = Vec::new();
        for id in 0..LIVE_CHANGES {
            began.push(Instant::now());
            session
                .execute(Statement::once(format!("INSERT INTO live (id) VALUES ({id})")))
                .await
                .unwrap();
            sleep(millis(20)).await;
        }
        let wait = |arrival: &Arrival| {
            let change: serde_json::Value = arrival.text().parse().unwrap();
            arrival.at - began[change["after"]["id"].as_u64().unwrap() as usize]
        };
        Vec::from_iter(tap.take(LIVE_CHANGES as usize).await.iter().map(wait))
    };
    let filled = async {
        until_filled(sandbox, queue, ROWS).await;
        watch.stop(ROWS)
    };
    let (waits, speed) = tokio::join!(changes, filled);
    report_times(&format!("{name}, live changes meanwhile"), waits);
    println!(
        "{:<52} peak {:.0} MiB",
        format!("{name}, the worker"),
        memory(worker.id(), "VmHWM").unwrap()
    );
    drop(worker);
    log.remove().await.unwrap();
    speed
}
