use surehop_outbox_relay::*;
use surehop_producer::Outbox;
use surehop_testkit::*;
use tokio::time::Instant;

use crate::fixture::*;

on_every_database!(a_nudge_wakes_an_idle_relay);

/// A relay counts as idle after a second without work, and renews its lease once a second.
async fn until_idle(f: &Fixture) {
    let text = f.db.engine.pick("TEXT", "CHAR", "TEXT");
    let query = format!("SELECT CAST(expires_at AS {text}) FROM surehop_outbox_lease");
    for _ in 0..2 {
        let before = f.db.texts(&query).await;
        eventually("the lease is renewed", async || f.db.texts(&query).await != before).await;
    }
}

/// Enqueues rows until the relay leaves one lying, which shows that it sleeps.
async fn until_asleep_over_a_row(f: &Fixture) {
    eventually("the relay leaves a row lying", async || {
        until_idle(f).await;
        f.db.enqueue([f.message("x")]).await;
        until_idle(f).await;
        f.db.count("1 = 1").await == 1
    })
    .await;
}

async fn a_nudge_wakes_an_idle_relay(engine: Engine) {
    let f = Fixture::new(engine).await;
    let relay = start(f.relay().idle_poll(seconds(3600))).until_active().await;
    until_asleep_over_a_row(&f).await;
    relay.handle.nudge();
    f.db.until_empty().await;
    assert_eq!(f.tap().await.texts(1).await, ["x"]);
}

#[tokio::test]
async fn notify_wakes_an_idle_relay() {
    let f = Fixture::new(Engine::Postgres).await;
    let _relay = start(f.relay().idle_poll(seconds(3600)).notify()).until_active().await;
    until_asleep_over_a_row(&f).await;
    let mut transaction = f.db.begin().await;
    Outbox::new().notify().enqueue(&mut transaction, f.message("x")).await.unwrap();
    transaction.commit().await;
    assert_eq!(f.tap().await.texts(2).await, ["x", "x"]);
    f.db.until_empty().await;
}

#[tokio::test]
async fn an_idle_relay_polls_at_most_twenty_times_a_second() {
    let f = Fixture::new(Engine::Postgres).await;
    let proxy = Proxy::to(&f.db.url_without_tls()).await;
    let _relay = start(Relay::new(Database::from_url(&proxy.url).unwrap(), &f.sandbox.broker))
        .until_active()
        .await;
    until_idle(&f).await;

    let statements = || proxy.count_sent("S\0\0\0\x04") as f64;
    let (start, before) = (Instant::now(), statements());
    eventually("sixty statements have run", async || statements() >= before + 60.0).await;
    // Each second also has one renewal of the lease and two looks for stranded rows.
    assert!(statements() - before <= 23.0 * start.elapsed().as_secs_f64() + 4.0);
}
