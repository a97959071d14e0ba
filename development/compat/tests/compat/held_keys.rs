use surehop_consumer::*;
use surehop_testkit::*;

use crate::{assert_is_rich, handled, own_broker};

#[tokio::test]
async fn a_stored_key_still_holds_and_replays_in_order() {
    let (db, broker) = (TestDatabase::migrated(Engine::Sqlite).await, own_broker().await);
    db.execute("DROP TABLE surehop_inbox_held").await;
    db.execute(include_str!("../../stored/2/held-sqlite.sql")).await;
    let (db, sandbox) = (db.migrate().await, &broker.0);
    let (queue, held) =
        (Queue::new("stored.ledger").single_active_consumer(), HeldKeys::new(&db.database));
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    sandbox.send([Message::bytes("").id("new").to_queue(queue.name()).ordering_key("é")]).await;

    let replay = async {
        let is_behind = async || held.counts().await.unwrap()[0].messages == 3;
        eventually("the new one waits behind the stored ones", is_behind).await;
        assert!(held.replay(1).await.unwrap());
    };
    let consumer = Consumer::new(&sandbox.broker, queue).hold_key(held.clone());
    let (deliveries, ()) = tokio::join!(handled(consumer, 3), replay);
    let ids = Vec::from_iter(deliveries.iter().map(|delivery| &delivery.message().id));
    assert_eq!(ids, ["rich", "behind", "new"]);
    assert_is_rich(deliveries[0].message());
}
