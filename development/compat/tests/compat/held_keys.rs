use surehop_consumer::*;
use surehop_testkit::*;

use crate::databases::{dumped, restored};
use crate::{assert_is_rich, handled};

#[tokio::test]
async fn a_stored_key_still_holds_and_replays_in_order() {
    // The rows name the vhost "/".
    let broker = ManagedBroker::start(&[]).await;
    let sqlite = TestDatabase::migrated(Engine::Sqlite).await;
    sqlite.execute("DROP TABLE surehop_inbox_held").await;
    sqlite.execute(include_str!("../../stored/2/held-sqlite.sql")).await;
    holds_and_replays(&sqlite, &broker.sandbox).await;
    for engine in [Engine::Postgres, Engine::MySql] {
        holds_and_replays(&restored(engine, "2/later-").await, &broker.sandbox).await;
    }
}

#[tokio::test]
async fn a_stored_token_is_recognised_and_a_body_in_parts_comes_whole() {
    let db = dumped(TestDatabase::empty(Engine::MySql).await, "3/").await;
    db.execute(include_str!("../../../../migrations/mysql/0011_held_queues.sql")).await;
    db.execute(include_str!("../../stored/3/held-mysql.sql")).await;
    let db = db.migrate().await;
    let broker = ManagedBroker::start(&[]).await;
    let stamp = Exchange::fanout("stored.ledger.keys")
        .alternate("stored.ledger.keys.held-in-0898e800fa41a441");
    broker.sandbox.declare(Topology::new().exchange(stamp)).await;

    let held = HeldKeys::new(&db.database);
    let parked = held.list(&HeldFilter::new().parked(), 1).await.unwrap();
    assert!(held.replay(parked[0].id).await.unwrap());
    let queue = Queue::new("stored.ledger").single_active_consumer();
    let deliveries = handled(Consumer::new(&broker.sandbox.broker, queue).hold_key(held), 2).await;
    let bodies = Vec::from_iter(deliveries.iter().map(|delivery| &delivery.message().body));
    assert_eq!(bodies, ["aabbccddee", "x"]);
}

async fn holds_and_replays(db: &TestDatabase, sandbox: &Sandbox) {
    let queue = Queue::new("stored.ledger").single_active_consumer();
    let held = HeldKeys::new(&db.database);
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    sandbox.send([Message::bytes("").id("new").to_queue(queue.name()).ordering_key("é")]).await;

    let replay = async {
        let is_behind = async || held.counts().await.unwrap()[0].messages == 3;
        eventually("the new one waits behind the stored ones", is_behind).await;
        let parked = held.list(&HeldFilter::new().parked(), 1).await.unwrap();
        assert!(held.replay(parked[0].id).await.unwrap());
    };
    let consumer = Consumer::new(&sandbox.broker, queue).hold_key(held.clone());
    let (deliveries, ()) = tokio::join!(handled(consumer, 3), replay);
    let ids = Vec::from_iter(deliveries.iter().map(|delivery| &delivery.message().id));
    assert_eq!(ids, ["rich", "behind", "new"]);
    assert_is_rich(deliveries[0].message());
    // The next database has the same queue.
    eventually("the consumer has gone", async || sandbox.stats("stored.ledger").await.1 == 0).await;
    QueueAdmin::new(&sandbox.broker).forget_held_keys("stored.ledger").await.unwrap();
}
