use surehop_outbox_relay::*;
use surehop_producer::Outbox;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    a_failing_row_holds_its_own_key_and_no_other,
    retrying_or_discarding_a_parked_row_releases_its_key,
    a_stuck_key_with_a_long_backlog_lets_other_keys_pass,
    a_busy_key_lets_other_keys_pass,
    three_relays_neither_duplicate_nor_reorder,
);
on_database_servers!(
    a_late_commit_is_sent_and_a_rollback_stalls_nothing,
    overlapping_writers_keep_each_keys_order
);

async fn a_failing_row_holds_its_own_key_and_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    let seven = [f.unroutable(1), f.message(2), f.message(3)]
        .map(|message| message.ordering_key("order-7"));
    f.db.enqueue(seven.into_iter().chain([f.message("other").ordering_key("order-8")])).await;
    let (_relay, mut tap) =
        (start(f.relay().max_in_flight(100).max_attempts(10_000)), f.tap().await);

    assert_eq!(tap.texts(1).await, ["other"]);
    f.db.until_count("attempts >= 3", 1).await;
    tap.assert_empty().await;
    f.bind("unbound").await;
    assert_eq!(tap.texts(3).await, ["1", "2", "3"]);
}

async fn retrying_or_discarding_a_parked_row_releases_its_key(engine: Engine) {
    let f = Fixture::new(engine).await;
    for key in ["a", "b"] {
        f.db.enqueue(
            [f.unroutable(format!("{key}1")), f.message(format!("{key}2"))]
                .map(|m| m.ordering_key(key)),
        )
        .await;
    }
    let (_relay, mut tap, admin) = (start(f.relay().max_attempts(2)), f.tap().await, f.admin());
    let parked = f.until_parked(2).await;
    assert_eq!((parked[0].ordering_key.as_deref(), parked[0].attempts), (Some("a"), 2));
    f.db.enqueue([f.message("b3").ordering_key("b")]).await;
    eventually("three are behind", async || admin.counts().await.unwrap().held == 3).await;

    assert_eq!(
        admin.discard(&[parked[1].id, parked[1].id + 1]).await.unwrap(),
        1,
        "only parked rows go"
    );
    assert_eq!(tap.texts(2).await, ["b2", "b3"]);
    f.bind("unbound").await;
    assert_eq!(admin.retry(&[parked[0].id]).await.unwrap(), 1);
    assert_eq!(tap.texts(2).await, ["a1", "a2"]);
    f.db.until_empty().await;
}

async fn a_stuck_key_with_a_long_backlog_lets_other_keys_pass(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.enqueue([f.unroutable("head").ordering_key("stuck")]).await;
    let (exchange, numbers) = (&f.exchange, TestDatabase::numbers(50_000));
    let columns = "surehop_outbox (exchange, routing_key, body, ordering_key)";
    f.db.execute(&format!(
        "INSERT INTO {columns} SELECT '{exchange}', 'good', 'behind', 'stuck' FROM {numbers}"
    ))
    .await;
    let mut tap = f.tap().await;
    for round in 0..2 {
        f.db.enqueue(f.numbered(round * 100..round * 100 + 100, 10)).await;
        let relay = start(f.relay().max_attempts(10_000));
        assert_in_key_order(&tap.take(100).await);
        f.db.until_count("state = 'held'", 50_000).await;
        relay.stop().await;
    }
    tap.assert_empty().await;
}

async fn a_busy_key_lets_other_keys_pass(engine: Engine) {
    let f = Fixture::new(engine).await;
    let proxy = Proxy::to(&amqp_url()).await;
    let broker = Broker::connect(&proxy.url).await.unwrap();
    // At this pace, the busy key alone would take far longer than the test may.
    proxy.set(Link::Open(millis(20)));
    f.db.enqueue(
        f.numbered(0..20_000, 1).into_iter().chain([f.message("other").ordering_key("other")]),
    )
    .await;
    let (_relay, mut tap) = (start(f.relay_on(&broker)), f.tap().await);

    let mut busy = Vec::new();
    soon("the other key", async {
        while let arrival = tap.next().await
            && arrival.text() != "other"
        {
            busy.push(arrival);
        }
    })
    .await;
    proxy.restore();
    busy.extend(tap.take(400).await);
    assert!(busy.iter().enumerate().all(|(n, arrival)| arrival.text() == n.to_string()));
}

async fn three_relays_neither_duplicate_nor_reorder(engine: Engine) {
    let f = Fixture::new(engine).await;
    let proxy = Proxy::to(&amqp_url()).await;
    let slow = Broker::connect(&proxy.url).await.unwrap();
    proxy.set(Link::Open(millis(100)));
    let first = start(f.relay_on(&slow).max_in_flight(5)).until_active().await;
    let (_others, mut tap) = ([(); 2].map(|()| start(f.relay().max_in_flight(5))), f.tap().await);
    for n in (0..3000).step_by(100) {
        f.db.enqueue(f.numbered(n..n + 100, 10)).await;
    }

    let mut arrivals = tap.take(30).await;
    first.stop().await;
    arrivals.extend(tap.take(2970).await);
    assert_in_key_order(&arrivals);
    f.db.until_empty().await;
    tap.assert_empty().await;
}

async fn a_late_commit_is_sent_and_a_rollback_stalls_nothing(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (relay, mut tap) = (start(f.relay()).until_active().await, f.tap().await);
    let (mut first, mut third) = (f.db.begin().await, f.db.begin().await);
    first.execute("SAVEPOINT part").await;
    Outbox::new().enqueue(&mut first, f.message("m1")).await.unwrap();
    f.db.enqueue([f.message("m2")]).await;
    Outbox::new().enqueue(&mut third, f.message("m3")).await.unwrap();
    third.rollback().await;
    assert_eq!(tap.texts(1).await, ["m2"]);

    relay.stop().await;
    let _relay = start(f.relay());
    f.db.enqueue([f.message("m4")]).await;
    assert_eq!(tap.texts(1).await, ["m4"]);
    f.db.until_empty().await;
    first.commit().await;
    assert_eq!(tap.texts(1).await, ["m1"]);
    f.db.until_empty().await;
    tap.assert_empty().await;
}

async fn overlapping_writers_keep_each_keys_order(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    let writers = (0..12).map(async |writer| {
        let mut rng = fastrand::Rng::with_seed(writer);
        for n in (0..60).step_by(2) {
            let mut transaction = f.db.begin().await;
            for number in [n, n + 1] {
                Outbox::new()
                    .enqueue(&mut transaction, f.message(number).ordering_key(writer))
                    .await
                    .unwrap();
                tokio::time::sleep(millis(rng.u64(..15))).await;
            }
            transaction.commit().await;
        }
    });
    futures_util::future::join_all(writers).await;
    assert_in_key_order(&tap.take(12 * 60).await);
}

#[tokio::test]
async fn rows_restored_from_another_postgres_cluster_drain() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.enqueue(f.numbered(0..10, 1)).await;
    f.db.execute("UPDATE surehop_outbox SET xid = '99999999999' WHERE id % 2 = 0").await;
    let _relay = start(f.relay());
    assert_in_key_order(&f.tap().await.take(10).await);
}
