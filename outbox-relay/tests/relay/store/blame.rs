use surehop_outbox_relay::*;
use surehop_producer::{Exchange, Limiter, Message, Queue, Topology};
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    a_row_stays_with_its_reason_until_its_route_exists,
    poison_rows_are_parked_and_cost_their_neighbours_nothing,
    a_full_queue_costs_no_attempt_and_holds_back_no_other,
    a_limited_destination_holds_back_no_other,
);

async fn a_row_stays_with_its_reason_until_its_route_exists(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (late_exchange, mut tap) = (f.sandbox.name("late"), f.tap().await);
    let unheard = f.unroutable("nobody listens").mandatory(false);
    f.db.enqueue([f.unroutable("typo"), f.message("early").to(&late_exchange, "k"), unheard]).await;
    let _relay = start(f.relay().max_attempts(10_000));

    f.db.until_count("attempts > 1 AND last_error LIKE 'unroutable%unbound%'", 1).await;
    f.db.until_count("attempts > 1 AND last_error LIKE 'exchange not found%'", 1).await;
    f.db.until_count("1 = 1", 2).await;
    f.bind("unbound").await;
    assert_eq!(tap.texts(1).await, ["typo"]);
    f.sandbox
        .declare(Topology::new().exchange(Exchange::fanout(&late_exchange)).bind(
            &late_exchange,
            "",
            &f.queue,
        ))
        .await;
    assert_eq!(tap.texts(1).await, ["early"]);
    f.db.until_empty().await;
}

async fn poison_rows_are_parked_and_cost_their_neighbours_nothing(engine: Engine) {
    let f = Fixture::new(engine).await;
    let missing = f.sandbox.name("missing");
    let mut impostor = f.message("impostor");
    impostor.properties.user_id = Some("someone else".into());
    let bad = [
        f.message("x").id("garbled"),
        f.message("x").to(&missing, "k"),
        f.message("x".repeat(2 << 20)),
        impostor,
    ];
    f.db.enqueue(
        bad.iter()
            .cycle()
            .take(12)
            .enumerate()
            .map(|(n, bad)| bad.clone().ordering_key(format!("bad-{n}"))),
    )
    .await;
    f.db.execute("UPDATE surehop_outbox SET headers = '{oops' WHERE message_id = 'garbled'").await;
    f.db.enqueue(f.numbered(0..100, 50)).await;
    let _relay =
        start(f.relay().max_in_flight(10).max_attempts(1).max_body(1000).history(millis(1)));

    let mut tap = f.tap().await;
    assert_in_key_order(&tap.take_distinct(100).await.0);
    let parked = f.until_parked(12).await;
    for (row, reason) in parked
        .iter()
        .zip(["invalid headers", "exchange not found", "over the limit", "user_id"].iter().cycle())
    {
        assert!(row.reason.contains(reason), "{row:?}");
    }
    f.db.until_count("1 = 1", 12).await;
    let counts = f.admin().counts().await.unwrap();
    assert_eq!((counts.parked, counts.backlog(), counts.active_relay.is_some()), (12, 0, true));
    let mut filter = RowFilter::default();
    filter.reason = Some("OVER THE LIMIT".into());
    assert_eq!(f.admin().list(RowState::Parked, &filter, 1).await.unwrap(), [parked[2].clone()]);

    f.sandbox
        .declare(Topology::new().exchange(Exchange::fanout(&missing)).bind(&missing, "", &f.queue))
        .await;
    assert_eq!(f.admin().retry(&[parked[1].id, parked[5].id, -1]).await.unwrap(), 2);
    f.db.until_count("1 = 1", 10).await;
    assert_eq!(tap.rest().await.iter().filter(|arrival| arrival.exchange == missing).count(), 2);
}

async fn a_full_queue_costs_no_attempt_and_holds_back_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    let full = f.sandbox.queue_with("full", |name| Queue::classic(name).max_length(5)).await;
    // More than the relay keeps in memory, half of them in order within many keys.
    let row = |n: u32| {
        Message::bytes(n.to_string()).to_queue(&full).ordering_key(if n.is_multiple_of(2) {
            n % 5000
        } else {
            n
        })
    };
    f.db.enqueue((0..12_000).map(row).chain([f.message("not held back")])).await;
    let relay = start(f.relay().max_attempts(1));

    assert_eq!(f.tap().await.texts(1).await, ["not held back"]);
    f.db.until_count("1 = 1", 12_000 - 5).await;
    let counts = f.admin().counts().await.unwrap();
    assert_eq!((counts.backlog(), counts.parked), (12_000 - 5, 0));
    assert!(counts.deferred > 0 && !counts.backlog_age.is_zero(), "{counts:?}");

    // Another relay finds them again, once the queue has room.
    relay.stop().await;
    let mut arrivals = f.sandbox.tap(&full).await.take(5).await;
    f.sandbox.delete_queue(&full).await;
    f.sandbox.declare(Topology::new().queue(Queue::classic(&full))).await;
    let _relay = start(f.relay().max_attempts(1));
    arrivals.extend(f.sandbox.tap(&full).await.take_distinct(12_000 - 5).await.0);
    assert_in_key_order(&arrivals);
    f.db.until_empty().await;
}

async fn a_limited_destination_holds_back_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    let slow = f.sandbox.queue("slow").await;
    f.db.enqueue(
        (0..12_000)
            .map(|n| Message::bytes(n.to_string()).to_queue(&slow))
            .chain([f.message("urgent")]),
    )
    .await;
    let (mut slow_tap, started) = (f.sandbox.tap(&slow).await, tokio::time::Instant::now());
    let relay = start(f.relay().limit(DestinationLimit::route(
        "",
        &slow,
        Limiter::window("5/1s".parse().unwrap()),
    )));

    assert_eq!(f.tap().await.texts(1).await, ["urgent"]);
    for (arrival, n) in slow_tap.take(15).await.iter().zip(0..) {
        assert!(arrival.text() == n.to_string() && arrival.at >= started + seconds(n / 5));
    }
    relay.stop().await;
    let _relay = start(
        f.relay()
            .limit(DestinationLimit::exchange("", Limiter::window("3000/500ms".parse().unwrap()))),
    );
    f.db.until_empty().await;
    assert_eq!(slow_tap.rest().await.len(), 12_000 - 15);
}
