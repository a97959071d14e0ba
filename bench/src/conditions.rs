//! The relay under other conditions than the headline's, and the whole path under load.

use std::sync::Mutex;

use surehop_consumer::{Broker, Consumer, Delivery, Raw};
use surehop_outbox_relay::{Database, Relay};
use surehop_testkit::*;
use tokio::time::Instant;

use crate::bare;
use crate::latency::commit;
use crate::measure::*;
use crate::outbox::*;

struct Condition {
    name: &'static str,
    engine: Engine,
    bytes: u32,
    count: u32,
    /// Added to each round trip, to the broker and to the database.
    link_delay: u64,
}

const USUAL: Condition =
    Condition { name: "", engine: Engine::Postgres, bytes: 1024, count: MESSAGES, link_delay: 0 };

pub async fn run() {
    for condition in [
        Condition { name: "PostgreSQL, 100 B", bytes: 100, ..USUAL },
        Condition { name: "PostgreSQL, 64 KiB", bytes: 64 << 10, count: 5000, ..USUAL },
        Condition { name: "SQLite", engine: Engine::Sqlite, ..USUAL },
        Condition { name: "PostgreSQL, 5 ms more on both links", link_delay: 5, ..USUAL },
    ] {
        measure(condition).await;
    }
    for (engine, name) in SERVERS {
        commit_to_handler(engine, name).await;
    }
}

async fn measure(Condition { name, engine, bytes, count, link_delay }: Condition) {
    let mut proxies = Vec::new();
    let mut reach = async |url: &str| {
        if link_delay == 0 {
            return url.to_owned();
        }
        let proxy = Proxy::forgetful(url).await;
        proxy.set(Link::Open(millis(link_delay) / 2));
        let url = proxy.url.clone();
        proxies.push(proxy);
        url
    };
    let (sandbox, far) = (Sandbox::new().await, Sandbox::on(&reach(&amqp_url()).await).await);
    let [mut lapin, mut relayed] = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        let body = vec![b'x'; bytes as usize];
        lapin.push(
            filling(&sandbox, count, async |queue| {
                bare::publish_body(&far, queue, count, &body).await
            })
            .await,
        );
        let db = TestDatabase::migrated(engine).await;
        let relay = Relay::new(Database::from_url(&reach(&db.url).await).unwrap(), &far.broker);
        let drain = async |queue: &str| {
            insert(&db, queue, count, bytes, NO_KEYS).await;
            settle(&db).await;
            let start = Instant::now();
            running(relay, until_filled(&sandbox, queue, count)).await;
            rate(count, start)
        };
        relayed.push(filling(&sandbox, count, drain).await);
    }
    report_ratio(&format!("relay, {name}"), &relayed, "bare lapin", &lapin);
}

async fn commit_to_handler(engine: Engine, name: &str) {
    const COMMITS: u32 = 20_000;
    static HANDLED: Mutex<Vec<(usize, Instant)>> = Mutex::new(Vec::new());
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, broker) =
        (sandbox.queue("queue").await, Broker::connect(&amqp_url()).await.unwrap());
    let note = async |delivery: Delivery<Raw>| {
        HANDLED.lock().unwrap().push((delivery.message().id.parse()?, Instant::now()));
        Ok(())
    };
    let all =
        eventually("all are handled", async || HANDLED.lock().unwrap().len() >= COMMITS as usize);
    let (start, send) =
        (Instant::now(), async |n| commit(&db, message(&queue).id(n).ordering_key(n % 1000)).await);
    let write = async { (paced(COMMITS, millis(1) / 2, send).await, rate(COMMITS, start)) };
    let work = async { tokio::join!(write, Consumer::builder(&broker, &queue).run(note, all)) };
    let ((committed_at, rate), consumed) = relaying(&db, &sandbox, work).await;
    consumed.unwrap();
    let times = HANDLED.lock().unwrap().drain(..).map(|(n, at)| at - committed_at[n]).collect();
    report_times(&format!("{name}, commit to handler, {rate:.0} commits/s"), times);
}
