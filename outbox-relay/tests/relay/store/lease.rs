use surehop_outbox_relay::*;
use surehop_producer::Limiter;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    a_clean_stop_hands_over_without_waiting_for_the_lease,
    a_slow_batch_outlives_the_lease_time_without_duplicates,
    a_relay_that_is_killed_mid_batch_loses_nothing,
);
on_database_servers!(
    a_frozen_relay_is_fenced_out,
    rows_that_are_set_aside_during_a_renewal_still_hold_their_keys,
    a_takeover_that_a_failover_has_lost_does_not_give_its_token_out_again,
    a_relay_whose_lease_went_early_keeps_a_failed_row_ahead_of_its_key,
    a_row_that_gets_the_id_of_a_lost_commit_is_not_taken_for_that,
    rows_written_while_the_database_is_out_of_reach_arrive
);

async fn a_clean_stop_hands_over_without_waiting_for_the_lease(engine: Engine) {
    let f = Fixture::new(engine).await;
    let mut first = active_worker(&mut f.worker("run --lease 1h")).await;
    let (second, mut tap) = (start(f.relay()), f.tap().await);
    f.db.enqueue(f.numbered(0..3000, 30)).await;
    let mut arrivals = tap.take(100).await;
    assert!(!second.handle.status().active);

    assert!(first.end(Signal::SIGTERM).await.success());
    arrivals.extend(tap.take(2900).await);
    assert_in_key_order(&arrivals);
    second.until_active().await.stop().await;
    tap.assert_empty().await;
}

async fn a_slow_batch_outlives_the_lease_time_without_duplicates(engine: Engine) {
    let f = Fixture::new(engine).await;
    let limit =
        || DestinationLimit::exchange(&f.exchange, Limiter::window("25/1s".parse().unwrap()));
    let _relays =
        [(); 2].map(|()| start(f.relay().lease(seconds(3)).max_in_flight(100).limit(limit())));
    f.db.enqueue(f.numbered(0..200, 200)).await;
    f.db.until_empty().await;
    assert_eq!(f.tap().await.rest().await.len(), 200);
}

async fn a_relay_that_is_killed_mid_batch_loses_nothing(engine: Engine) {
    let (f, proxy) = (Fixture::new(engine).await, Proxy::to(&amqp_url()).await);
    let mut first = active_worker(f.worker("run --lease 2s").env("AMQP_URL", &proxy.url)).await;
    let (messages, mut tap) = (f.numbered(0..200, 20), f.tap().await);
    f.db.enqueue(messages[..1].to_vec()).await;
    f.db.until_empty().await;
    proxy.set(Link::Swallowing);
    f.db.enqueue(messages[1..].to_vec()).await;
    eventually("a batch is on the wire", async || proxy.count_sent(&messages[19].id) > 0).await;

    first.end(Signal::SIGKILL).await;
    assert_eq!(f.db.count("1 = 1").await, 199);
    let _second = start(f.relay());
    let (arrivals, _) = tap.take_distinct(200).await;
    assert_in_key_order(&arrivals);
    assert!(
        arrivals
            .iter()
            .all(|arrival| arrival.id == messages[arrival.text().parse::<usize>().unwrap()].id)
    );
}

/// Not on SQLite, where a process that freezes in a write holds the whole file.
async fn a_frozen_relay_is_fenced_out(engine: Engine) {
    let (f, proxy) = (Fixture::new(engine).await, Proxy::to(&amqp_url()).await);
    let first = active_worker(
        f.worker("run --lease 2s --max-in-flight 100 --max-attempts 1").env("AMQP_URL", &proxy.url),
    )
    .await;
    let mut tap = f.tap().await;
    f.db.enqueue([f.message(0)]).await;
    f.db.until_empty().await;
    proxy.set(Link::Stalled);
    let rows = f.numbered(1..300, 300);
    f.db.enqueue([f.unroutable("failing")].into_iter().chain(rows.clone())).await;
    eventually("a batch is on the wire", async || proxy.count_sent(&rows[98].id) > 0).await;
    first.signal(Signal::SIGSTOP);
    proxy.restore();

    let second = start(f.relay().max_attempts(10_000).backoff(Backoff::fixed(PATIENCE * 10)));
    f.db.until_count("1 = 1", 1).await;
    f.db.until_count("state = 'retrying'", 1).await;
    first.signal(Signal::SIGCONT);
    first.until_output("another relay has taken over").await;

    // Its own verdict on the failing row would have parked that.
    assert_eq!((f.db.count("1 = 1").await, f.db.count("state = 'retrying'").await), (1, 1));
    assert!((300..=400).contains(&tap.rest().await.len()));
    assert!(second.handle.status().active);
}

async fn rows_that_are_set_aside_during_a_renewal_still_hold_their_keys(engine: Engine) {
    let f = Fixture::new(engine).await;
    let _relay = start(f.relay().lease(seconds(3600)).max_body(100)).until_active().await;
    let mut renewal = f.db.begin().await;
    renewal.execute("UPDATE surehop_outbox_lease SET holder = 'renewing'").await;
    f.db.enqueue(f.bad_rows_far_ahead_of_their_followers()).await;
    let marking = engine.pick(
        "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() \
         AND wait_event_type = 'Lock' AND query LIKE 'UPDATE%SET state%'",
        "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() \
         AND info LIKE 'UPDATE%SET state%'",
        "",
    );
    eventually("the marks wait for the lease", async || f.db.integers(marking).await == [1]).await;
    renewal.commit().await;

    f.until_parked(2).await;
    f.db.until_count("state = 'pending'", 0).await;
    assert_eq!(f.db.count("state = 'held'").await, 2);
}

async fn a_takeover_that_a_failover_has_lost_does_not_give_its_token_out_again(engine: Engine) {
    let f = Fixture::new(engine).await;
    let mut tokens = Vec::new();
    for _ in 0..2 {
        f.db.execute("DELETE FROM surehop_outbox_lease").await;
        f.db.execute(&format!(
            "INSERT INTO surehop_outbox_lease VALUES (1, 0, '', {})",
            engine.time_in(-1_000_000)
        ))
        .await;
        let _relay = start(f.relay().lease(seconds(3600))).until_active().await;
        tokens.extend(f.db.integers("SELECT token FROM surehop_outbox_lease").await);
    }
    assert!(tokens[0] > 0 && tokens[1] > 0 && tokens[0] != tokens[1], "{tokens:?}");
}

/// As when the database's clock steps forward: by its own clock, the relay still holds the lease.
async fn a_relay_whose_lease_went_early_keeps_a_failed_row_ahead_of_its_key(engine: Engine) {
    let f = Fixture::new(engine).await;
    let relay = start(f.relay().lease(seconds(3600))).until_active().await;
    f.db.enqueue([f.message("first")]).await;
    f.db.until_empty().await;
    f.db.execute("UPDATE surehop_outbox_lease SET token = token + 1").await;

    f.db.enqueue([f.unroutable("failing").ordering_key("k")]).await;
    eventually("its mark is refused", async || !relay.handle.status().database_ok).await;
    f.db.enqueue([f.message("behind").ordering_key("k"), f.message("free")]).await;
    f.db.until_count("1 = 1", 2).await;
    let texts = Vec::from_iter(f.tap().await.rest().await.iter().map(Arrival::text));
    assert_eq!(texts, ["first", "free"]);
}

/// As after a failover to a replica that was behind.
async fn a_row_that_gets_the_id_of_a_lost_commit_is_not_taken_for_that(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (to_database, to_broker) = (Proxy::to(&f.db.url).await, Proxy::to(&amqp_url()).await);
    let broker = Broker::connect(&to_broker.url).await.unwrap();
    let relay = start(Relay::new(Database::from_url(&to_database.url).unwrap(), &broker));
    let mut tap = f.tap().await;
    f.db.enqueue([f.message("first")]).await;
    f.db.until_empty().await;
    to_broker.set(Link::Stalled);
    f.db.enqueue([f.message("kept"), f.message("lost").id("the lost one")]).await;
    eventually("both are on the wire", async || to_broker.count_sent("the lost one") > 0).await;
    to_database.set(Link::Cut);
    eventually("the relay notices", async || !relay.handle.status().is_ready()).await;
    to_broker.restore();
    assert_eq!(tap.texts(3).await, ["first", "kept", "lost"]);

    let (id, exchange) =
        (f.db.integers("SELECT MAX(id) FROM surehop_outbox").await[0], &f.exchange);
    f.db.execute(&format!(
        "DELETE FROM surehop_outbox WHERE id = {id}; \
         INSERT INTO surehop_outbox (id, exchange, routing_key, body) \
         VALUES ({id}, '{exchange}', 'good', 'new')"
    ))
    .await;
    to_database.restore();
    f.db.until_empty().await;
    assert_eq!(tap.rest().await.iter().map(Arrival::text).collect::<Vec<_>>(), ["new"]);
}

async fn rows_written_while_the_database_is_out_of_reach_arrive(engine: Engine) {
    let f = Fixture::new(engine).await;
    let proxy = Proxy::to(&f.db.url).await;
    let relay =
        Relay::new(Database::from_url(&proxy.url).unwrap(), &f.sandbox.broker).lease(seconds(1));
    let (relay, mut tap) = (start(relay).until_active().await, f.tap().await);

    proxy.set(Link::Cut);
    eventually("the relay notices", async || !relay.handle.status().is_ready()).await;
    f.db.enqueue(f.numbered(0..20, 2)).await;
    f.db.execute("UPDATE surehop_outbox_lease SET expires_at = '2001-01-01'").await;
    proxy.restore();
    assert_in_key_order(&tap.take(20).await);
    f.db.until_empty().await;
    tap.assert_empty().await;
}
