//! Errors that repeat, and rows that are far too large.

use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn rows_for_missing_exchanges_never_stop_the_good_ones() {
    let f = Fixture::new(Engine::Postgres).await;
    let broker = Broker::connect(&format!("{}?channel_max=8", amqp_url())).await.unwrap();
    let (relay, mut tap) = (start(f.relay_on(&broker).max_attempts(2)), f.tap().await);
    for round in 0..40 {
        let bad =
            (0..50).map(|_| f.message("bad").to(format!("{}.missing-{round}", f.exchange), ""));
        f.db.enqueue(bad.chain([f.message(round)])).await;
        assert_eq!(tap.texts(1).await, [round.to_string()]);
    }
    f.db.until_count("state = 'parked'", 2000).await;
    assert!(relay.handle.status().is_ready());
}

on_every_database!(
    huge_headers_are_refused_by_their_size,
    a_sent_row_is_deleted_and_marked_only_if_it_is_still_that_row,
);

async fn huge_headers_are_refused_by_their_size(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.enqueue([f.message("x")]).await;
    // Were it parsed, the error would be that it is no JSON.
    let filler =
        engine.pick("repeat('x', 2000000)", "repeat('x', 2000000)", "hex(zeroblob(1000000))");
    let json = engine.pick(
        format!("'{{' || {filler}"),
        format!("CONCAT('{{', {filler})"),
        format!("'{{' || {filler}"),
    );
    f.db.execute(&format!("UPDATE surehop_outbox SET headers = {json}")).await;
    let _relay = start(f.relay());
    let parked = f.until_parked(1).await.remove(0);
    assert!(parked.reason.contains("2000001 bytes is over the limit"), "{parked:?}");
    assert!(
        f.admin().show(parked.id, 0).await.unwrap().unwrap().1.headers.unwrap().len() < 1_100_000
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_name_is_parked_and_cut_short_in_every_list() {
    for (engine, huge) in
        [(Engine::Postgres, "repeat('é', 5000000)"), (Engine::Sqlite, "hex(zeroblob(5000000))")]
    {
        let f = Fixture::new(engine).await;
        let columns = ["message_id", "exchange", "routing_key", "ordering_key", "content_type"];
        for column in columns {
            f.db.enqueue([f.message("x").id(column)]).await;
            f.db.execute(&format!(
                "UPDATE surehop_outbox SET {column} = {huge} WHERE message_id = '{column}'"
            ))
            .await;
        }
        let _relay = start(f.relay());
        let parked = f.until_parked(columns.len()).await;
        assert!(parked[0].message_id.ends_with('…'));
        for row in parked {
            assert!(row.reason.contains("limit of 255 bytes"), "{}", row.reason);
            assert!(format!("{:?}", f.admin().show(row.id, 10).await.unwrap()).len() < 2000);
        }
    }
}

/// No connection breaks, as when a pooler or a proxy hides the failover. The new rows are as old as
/// those that were lost, as on a server whose clock is behind.
async fn a_sent_row_is_deleted_and_marked_only_if_it_is_still_that_row(engine: Engine) {
    let (f, to_broker) = (Fixture::new(engine).await, Proxy::to(&amqp_url()).await);
    let broker = Broker::connect(&to_broker.url).await.unwrap();
    let (_relay, mut tap) = (start(f.relay_on(&broker).max_attempts(1)), f.tap().await);
    f.db.enqueue([f.message("first")]).await;
    f.db.until_empty().await;
    to_broker.set(Link::Stalled);
    f.db.enqueue([f.message("lost"), f.unroutable("lost too").id("the last")]).await;
    eventually("both are on the wire", async || to_broker.count_sent("the last") > 0).await;

    let new_id = engine.pick("'new-' || id", "CONCAT('new-', id)", "'new-' || id");
    f.db.execute(&format!(
        "UPDATE surehop_outbox SET message_id = {new_id}, routing_key = 'good', body = 'new'"
    ))
    .await;
    to_broker.restore();
    assert_eq!(tap.texts(4).await, ["first", "lost", "new", "new"]);
    f.db.until_empty().await;
}
