//! The relay under other conditions than the headline's, and the whole path under load.

use std::sync::Mutex;
use std::time::Duration;

use surehop_consumer::{Broker, Consumer, Delivery, Raw};
use surehop_outbox_relay::{Database, Relay};
use surehop_testkit::*;
use tokio::time::Instant;

use crate::bare;
use crate::drain::{Backlog, USUAL, drain_with};
use crate::latency::commit;
use crate::measure::*;
use crate::outbox::*;

pub async fn run() {
    let (postgres, large) = (Engine::Postgres, Backlog { bytes: 64 << 10, count: 5000, ..USUAL });
    for (name, engine, backlog, link_delay) in [
        ("PostgreSQL, 100 B", postgres, Backlog { bytes: 100, ..USUAL }, 0),
        ("PostgreSQL, 64 KiB", postgres, large, 0),
        ("SQLite", Engine::Sqlite, USUAL, 0),
        ("PostgreSQL, 5 ms more on both links", postgres, USUAL, 5),
    ] {
        measure(name, engine, backlog, millis(link_delay)).await;
    }
    for (engine, name) in SERVERS {
        commit_to_handler(engine, name).await;
    }
}

/// The address of the same server with `delay` added to each round trip, while the proxy lives.
async fn further_away(url: &str, delay: Duration) -> (String, Option<Proxy>) {
    if delay.is_zero() {
        return (url.to_owned(), None);
    }
    let proxy = Proxy::forgetful(url).await;
    proxy.set(Link::Open(delay / 2));
    (proxy.url.clone(), Some(proxy))
}

async fn measure(name: &str, engine: Engine, backlog: Backlog, link_delay: Duration) {
    let (url, _proxy) = further_away(&amqp_url(), link_delay).await;
    let (sandbox, far) = (Sandbox::new().await, Sandbox::on(&url).await);
    let body = vec![b'x'; backlog.bytes as usize];
    let publish = async |queue: &str| bare::publish_body(&far, queue, backlog.count, &body).await;
    let drain = async || {
        let db = TestDatabase::migrated(engine).await;
        let (url, _proxy) = further_away(&db.url, link_delay).await;
        let relay = Relay::new(Database::from_url(&url).unwrap(), &far.broker);
        drain_with(relay, &db, &sandbox, backlog).await
    };
    let [lapin, relayed] =
        side_by_side!(ROUNDS => filling(&sandbox, backlog.count, &publish), drain());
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
    let work = async { tokio::join!(write, Consumer::new(&broker, &queue).run(note, all)) };
    let ((committed_at, rate), consumed) = relaying(&db, &sandbox, work).await;
    consumed.unwrap();
    let times = HANDLED.lock().unwrap().drain(..).map(|(n, at)| at - committed_at[n]).collect();
    report_times(&format!("{name}, commit to handler, {rate:.0} commits/s"), times);
}
