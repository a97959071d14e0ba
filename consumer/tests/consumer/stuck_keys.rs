//! No key goes on past its dead letter unless someone has said that it may.

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

async fn refusal(consumer: Consumer) -> String {
    start(consumer, Runs::default().succeeding()).result().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_consumer_of_an_ordered_queue_must_say_what_becomes_of_a_stuck_key() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::empty(Engine::Sqlite).await);
    let queue =
        sandbox.queue_with("ledger", |name| Queue::new(name).single_active_consumer()).await;
    sandbox.send([keyed(&queue, "a", 0)]).await;
    let knows_nothing = Broker::connect(&sandbox.url).await.unwrap();
    for undecided in [
        consumer(&sandbox, &*queue),
        consumer(&sandbox, sandbox.name("new")).ordered(),
        consumer(&sandbox, sandbox.partitioned("partitioned", 2)),
        Consumer::new(&knows_nothing, &*queue),
        Consumer::new(&knows_nothing, Queue::existing(&*queue)),
    ] {
        let error = refusal(undecided).await;
        assert!(error.contains("hold_key") && error.contains("skip_dead_letters"), "{error}");
    }
    let both = consumer(&sandbox, &*queue).hold_key(&db.database).skip_dead_letters();
    assert!(refusal(both).await.contains("cannot both"));
    let unordered = Queue::existing(sandbox.queue("plain").await);
    assert!(
        refusal(consumer(&sandbox, unordered).skip_dead_letters()).await.contains("keeps no order")
    );
    assert_eq!(sandbox.depth(&queue).await, 1);
}

#[tokio::test]
async fn of_a_holding_and_a_skipping_consumer_that_start_together_one_refuses() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    for round in 0..6 {
        let instance = || consumer(&sandbox, Queue::new(sandbox.name(&format!("round-{round}"))));
        let reason = tokio::select! {
            reason = refusal(instance().skip_dead_letters()) => reason,
            reason = refusal(instance().hold_key(&db.database)) => reason,
        };
        assert!(reason.contains("surehop held forget"), "{reason}");
    }
}

#[tokio::test]
async fn an_ordered_queue_that_was_declared_with_other_settings_is_consumed_in_order() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let other = |name| Queue::new(name).single_active_consumer().max_length(500);
    let queue = sandbox.queue_with("ledger", other).await;
    sandbox.send((0..50).map(|number| keyed(&queue, "a", number))).await;
    let knows_nothing = Broker::connect(&sandbox.url).await.unwrap();
    let consumer = Consumer::new(&knows_nothing, &*queue).skip_dead_letters();
    let running = start(consumer, runs.succeeding());
    assert_in_key_order(&runs.until_done(50).await);
    running.stop().await;
}

#[tokio::test]
async fn of_a_plain_and_a_partitioned_consumer_that_start_together_the_plain_one_never_follows() {
    let sandbox = Sandbox::new().await;
    for round in 0..4 {
        let partitioned = sandbox.partitioned(&format!("round-{round}"), 2);
        let plain = Queue::new(partitioned.name());
        let [plain, partitioned] = [plain, partitioned].map(|queue| {
            start(consumer(&sandbox, queue).skip_dead_letters(), Runs::default().succeeding())
        });
        let status = |running: &Running| running.control.status();
        let has_decided = |running: &Running| status(running) != ConsumerStatus::Connecting;
        eventually("both have decided", async || has_decided(&plain) && has_decided(&partitioned))
            .await;
        assert_ne!(status(&plain), ConsumerStatus::Standby);
    }
}

#[tokio::test]
async fn a_message_that_the_intake_cannot_pass_on_holds_its_key() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let (queue, runs) = (sandbox.partitioned("ledger", 2), Runs::default());
    let name = queue.name().to_owned();
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    sandbox.send([keyed(&name, "a", 0)]).await;
    let filler = "x".repeat(130_930);
    let headers = Headers::from_iter([("surehop-ordering-key", "a"), ("filler", &filler)]);
    let full_frame = lapin::BasicProperties::default()
        .with_message_id("odd".into())
        .with_headers(surehop_core::internal::wire::table(&headers));
    let channel = sandbox.channel().await;
    let (exchange, options) = ("".into(), Default::default());
    channel.basic_publish(exchange, name.as_str().into(), options, b"", full_frame).await.unwrap();
    sandbox.until_depth(&name, 2).await;
    sandbox.send([keyed(&name, "a", 1)]).await;

    let running = start(consumer(&sandbox, queue).hold_key(&db.database), runs.succeeding());
    let held = HeldKeys::new(&db.database);
    let parked = async || held.list(&HeldFilter::new().parked(), 1).await.unwrap();
    let is_behind = async || parked().await.first().is_some_and(|key| key.messages == 2);
    eventually("the later message waits behind a stand-in", is_behind).await;
    assert_eq!(sandbox.tap(&dlq(&name)).await.next().await.id, "odd");
    assert_eq!(runs.until_done(1).await.distinct_done(), 1);

    assert!(held.discard(parked().await[0].id).await.unwrap());
    assert_in_key_order(&runs.until_done(2).await);
    running.stop().await;
}

#[tokio::test]
async fn a_queue_remembers_whether_keys_are_held_and_in_which_database() {
    let sandbox = Sandbox::new().await;
    let (db, other) = tokio::join!(
        TestDatabase::migrated(Engine::Sqlite),
        TestDatabase::migrated(Engine::Sqlite)
    );
    let admin = QueueAdmin::new(&sandbox.broker);
    for queue in [Queue::new(sandbox.name("plain")), sandbox.partitioned("partitioned", 2)] {
        let instance = || consumer(&sandbox, queue.clone());
        let run = async |consumer| {
            let running = start(consumer, Runs::default().succeeding());
            running.until(ConsumerStatus::Consuming).await;
            running
        };
        let stop = async |running: Running| {
            running.stop().await;
            eventually("it has gone", async || sandbox.stats(queue.name()).await.1 == 0).await;
        };
        let skipping = run(instance().skip_dead_letters()).await;
        stop(skipping).await;
        assert!(refusal(instance().hold_key(&db.database)).await.contains("skip dead letters"));

        admin.forget_held_keys(queue.name()).await.unwrap();
        let holding = run(instance().hold_key(&db.database)).await;
        assert!(admin.forget_held_keys(queue.name()).await.is_err());
        stop(holding).await;
        assert!(refusal(instance().skip_dead_letters()).await.contains("its consumers hold keys"));
        assert!(refusal(instance().hold_key(&other.database)).await.contains("another database"));

        admin.forget_held_keys(queue.name()).await.unwrap();
        stop(run(instance().hold_key(&other.database)).await).await;
    }
}
