use surehop_outbox_relay::*;
use surehop_producer::Outbox;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::fixture::*;

on_every_database!(a_nudge_wakes_an_idle_relay);

/// Longer than the second after which a relay counts as idle.
const UNTIL_IDLE: std::time::Duration = millis(1500);

async fn a_nudge_wakes_an_idle_relay(engine: Engine) {
    let f = Fixture::new(engine).await;
    let relay = start(f.relay().idle_poll(seconds(3600))).until_active().await;
    sleep(UNTIL_IDLE).await;
    f.db.enqueue([f.message("x")]).await;
    relay.handle.nudge();
    assert_eq!(f.tap().await.texts(1).await, ["x"]);
}

#[tokio::test]
async fn notify_wakes_an_idle_relay() {
    let f = Fixture::new(Engine::Postgres).await;
    let _relay = start(f.relay().idle_poll(seconds(3600)).notify()).until_active().await;
    sleep(UNTIL_IDLE).await;
    let mut transaction = f.db.begin().await;
    Outbox::new().notify().enqueue(&mut transaction, f.message("x")).await.unwrap();
    transaction.commit().await;
    assert_eq!(f.tap().await.texts(1).await, ["x"]);
}

#[tokio::test]
async fn an_idle_relay_polls_at_most_twenty_times_a_second() {
    let f = Fixture::new(Engine::Postgres).await;
    let proxy = Proxy::to(&f.db.url_without_tls()).await;
    let _relay = start(Relay::new(Database::from_url(&proxy.url).unwrap(), &f.sandbox.broker))
        .until_active()
        .await;
    sleep(UNTIL_IDLE).await;

    let statements = || proxy.count_sent("S\0\0\0\x04") as f64;
    let (start, before) = (Instant::now(), statements());
    eventually("sixty statements have run", async || statements() >= before + 60.0).await;
    // Each second also has one renewal of the lease and two looks for stranded rows.
    assert!(statements() - before <= 23.0 * start.elapsed().as_secs_f64() + 4.0);
}
