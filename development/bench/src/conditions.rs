//! The relay under other conditions than the headline's.

use std::time::Duration;

use surehop_outbox_relay::{Database, Relay};
use surehop_testkit::*;

use crate::bare;
use crate::drain::{Backlog, USUAL, drain_with};
use crate::measure::*;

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
        side_by_side!(FEW_ROUNDS => filling(&sandbox, backlog.count, &publish), drain());
    report_ratio(&format!("relay, {name}"), &relayed, "bare lapin", &lapin);
}
