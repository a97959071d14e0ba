//! The `outbox-relay` process: its memory, and how soon a standby takes over.

use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::measure::*;
use crate::outbox::*;

pub fn command(db: &TestDatabase) -> tokio::process::Command {
    let mut command = Process::command(crate::beside_this_program("outbox-relay"));
    command.arg("run").env("DATABASE_URL", &db.url).env("AMQP_URL", amqp_url());
    command
}

fn start(db: &TestDatabase) -> Process {
    Process::spawn(&mut command(db))
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        for (count, bytes, what) in
            [(200_000, 1024, "200,000 rows of 1 KiB"), (200, 5 << 20, "200 rows of 5 MiB")]
        {
            let db = TestDatabase::migrated(engine).await;
            let peak = filling(&sandbox, count, async |queue| {
                insert(&db, queue, count, bytes, NO_KEYS).await;
                let worker = start(&db);
                until_filled(&sandbox, queue, count).await;
                memory(worker.id(), "VmHWM").unwrap()
            });
            println!("{:<52} peak {:.0} MiB", format!("{name}, {what}"), peak.await);
        }
    }

    let db = TestDatabase::migrated(Engine::Postgres).await;
    let mut active = start(&db);
    active.until_output("now the active one").await;
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let standby = start(&db);
        sleep(seconds(1)).await;
        let signalled = Instant::now();
        active.signal(signal);
        standby.until_output("now the active one").await;
        println!(
            "{:<52} {:.2} s",
            format!("takeover after {signal}"),
            signalled.elapsed().as_secs_f64()
        );
        active = standby;
    }
}
