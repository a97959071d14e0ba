use tokio::time::Instant;

use super::*;
use crate::store::rows::send_odd_messages;

on_database_servers!(
    an_idle_relay_asks_for_no_rows_and_still_hears_of_them,
    timers_retries_and_an_operators_changes_keep_working,
    a_late_commit_is_sent_and_a_rollback_is_not,
    any_body_and_header_arrives_exactly,
    rows_written_while_a_link_is_cut_arrive,
    switching_the_source_loses_nothing,
);

/// Returns once the relay has saved its position three times and read nothing meanwhile.
async fn until_at_rest(f: &Fixture, proxy: &Proxy) {
    let saves = async || f.db.texts("SELECT CONCAT(read_up_to, '') FROM surehop_outbox_log").await;
    eventually("the relay has stopped asking", async || {
        let before = proxy.traffic_beside("state = 'pending'");
        for _ in 0..3 {
            let last = saves().await;
            eventually("a save", async || saves().await != last).await;
        }
        before > 0 && proxy.traffic_beside("state = 'pending'") == before
    })
    .await;
}

async fn an_idle_relay_asks_for_no_rows_and_still_hears_of_them(engine: Engine) {
    let f = Fixture::with_log(engine).await;
    let proxy = Proxy::to(&f.db.url_without_tls()).await;
    let relay = Relay::new(Database::from_url(&proxy.url).unwrap(), &f.sandbox.broker);
    let (_relay, mut tap) = (following(relay).await, f.tap().await);
    until_at_rest(&f, &proxy).await;
    f.db.enqueue([f.message("heard")]).await;
    assert_eq!(tap.texts(1).await, ["heard"]);
}

async fn timers_retries_and_an_operators_changes_keep_working(engine: Engine) {
    let f = Fixture::with_log(engine).await;
    let (_relay, mut tap) = (following(f.relay().max_attempts(2)).await, f.tap().await);
    let enqueued = Instant::now();
    f.db.enqueue([f.message("timer").delay(seconds(4))]).await;
    assert_eq!(tap.texts(1).await, ["timer"]);
    assert!(enqueued.elapsed() >= seconds(4));

    let key = |key: &str| {
        [f.unroutable(format!("{key}1")), f.message(format!("{key}2"))].map(|m| m.ordering_key(key))
    };
    f.db.enqueue([key("a"), key("b")].concat()).await;
    let parked = f.until_parked(2).await;
    f.admin().discard(&[parked[0].id]).await.unwrap();
    assert_eq!(tap.texts(1).await, ["a2"]);
    f.bind("unbound").await;
    f.admin().retry(&[parked[1].id]).await.unwrap();
    assert_eq!(tap.texts(2).await, ["b1", "b2"]);
    f.db.until_empty().await;
}

async fn a_late_commit_is_sent_and_a_rollback_is_not(engine: Engine) {
    let f = Fixture::with_log(engine).await;
    let (relay, mut tap) = (following(f.relay()).await, f.tap().await);
    let (mut late, mut undone, outbox) =
        (f.db.begin().await, f.db.begin().await, surehop_producer::Outbox::new());
    outbox.enqueue(&mut late, f.message("m1")).await.unwrap();
    f.db.enqueue([f.message("m2")]).await;
    outbox.enqueue(&mut undone, f.message("m3")).await.unwrap();
    drop(undone);
    assert_eq!(tap.texts(1).await, ["m2"]);
    relay.stop().await;

    let _relay = following(f.relay()).await;
    late.commit().await;
    assert_eq!(tap.texts(1).await, ["m1"]);
    f.db.until_empty().await;
    tap.assert_empty().await;
}

async fn any_body_and_header_arrives_exactly(engine: Engine) {
    let f = Fixture::with_log(engine).await;
    let _relay = following(f.relay().max_attempts(1)).await;
    send_odd_messages(&f).await;
}

async fn rows_written_while_a_link_is_cut_arrive(engine: Engine) {
    let f = Fixture::capturing(engine, ITEMS).await;
    let (to_broker, to_database) = (Proxy::to(&amqp_url()).await, Proxy::to(&f.db.url).await);
    let broker = Broker::connect(&to_broker.url).await.unwrap();
    let relay =
        Relay::new(Database::from_url(&to_database.url).unwrap(), &broker).capture(f.items());
    let (mut relay, mut tap) = (start(relay), f.tap().await);
    for (id, proxy) in [to_broker, to_database].iter().enumerate() {
        relay = relay.until_log(LogState::Following).await;
        proxy.set(Link::Cut);
        eventually("the relay notices", async || !relay.handle.status().is_ready()).await;
        f.db.enqueue(f.numbered(0..20, 2)).await;
        f.db.execute(&format!("INSERT INTO items (id) VALUES ({id})")).await;
        proxy.restore();
        let (changes, rows): (Vec<_>, Vec<_>) =
            tap.take(21).await.into_iter().partition(|a| change(a).is_object());
        assert_in_key_order(&rows);
        assert_eq!(change(&changes[0])["after"]["id"], id);
        f.db.until_empty().await;
        tap.assert_empty().await;
    }
}

async fn switching_the_source_loses_nothing(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.enqueue(f.numbered(0..10, 3)).await;
    f.log().set_up(&[]).await.unwrap();
    for (round, log) in (1..).zip([true, false, true]) {
        let relay =
            if log { following(f.relay()).await } else { start(f.relay()).until_active().await };
        f.db.enqueue(f.numbered(20 * round - 10..20 * round, 3)).await;
        relay.stop().await;
        f.db.enqueue(f.numbered(20 * round..20 * round + 10, 3)).await;
    }
    f.log().remove().await.unwrap();
    let _relay = start(f.relay());
    assert_in_key_order(&f.tap().await.take(70).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_slot_keeps_up_and_that_costs_no_message() {
    let (f, other) =
        (Fixture::with_log(Engine::Postgres).await, TestDatabase::empty(Engine::Postgres).await);
    let to_broker = Proxy::to(&amqp_url()).await;
    let run = format!("run --source log --lease 20s --amqp-url {}", to_broker.url);
    let mut relay = active_worker(&mut f.worker(&run)).await;
    let write_elsewhere_until_the_slot_has_passed = async |table: &str| {
        for db in [&f.db, &other] {
            db.execute(&format!(
                "CREATE TABLE {table} AS SELECT md5(n::text) FROM generate_series(1, 100000) n"
            ))
            .await;
        }
        let head = &f.db.texts("SELECT pg_current_wal_lsn()::text").await[0];
        let passed = format!(
            "SELECT COUNT(*) FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= '{head}'"
        );
        eventually("the slot has passed", async || f.db.integers(&passed).await == [1]).await;
    };
    write_elsewhere_until_the_slot_has_passed("first").await;

    to_broker.set(Link::Cut);
    f.db.enqueue(f.numbered(0..10, 2)).await;
    write_elsewhere_until_the_slot_has_passed("second").await;
    relay.end(Signal::SIGKILL).await;
    f.db.execute("UPDATE surehop_outbox_lease SET expires_at = '2001-01-01'").await;
    let _relay = start(f.relay().follow_log());
    assert_in_key_order(&f.tap().await.take(10).await);
}
