//! What comes back to an ordered queue keeps its order, and does not pay for having waited.

use futures_util::StreamExt;
use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

async fn filled(sandbox: &Sandbox, queue: Queue, count: u32) -> String {
    let name = queue.name().to_owned();
    sandbox.declare(Topology::new().queue(queue)).await;
    sandbox.send((0..count).map(|number| keyed(&name, "a", number))).await;
    name
}

fn ordered(sandbox: &Sandbox) -> Queue {
    Queue::new(sandbox.name("ledger")).single_active_consumer()
}

async fn until_nobody_consumes(sandbox: &Sandbox, queue: &str) {
    eventually("nobody consumes", async || sandbox.stats(queue).await.1 == 0).await;
}

/// As any other client would.
async fn take_and_give_back(sandbox: &Sandbox, queue: &str, count: u16) {
    let channel = sandbox.broker.links().consuming().channel().await.unwrap();
    channel.set_prefetch(count).await.unwrap();
    let deliveries = channel.consume(queue, "", &Headers::default()).await.unwrap();
    assert_eq!(deliveries.stream.take(count.into()).count().await, usize::from(count));
    channel.close().await.unwrap();
    until_nobody_consumes(sandbox, queue).await;
}

async fn assert_all_run_in_order(consumer: Consumer, runs: &Runs, count: usize) {
    let running = start(consumer, runs.succeeding());
    assert_in_key_order(&runs.until("all are done", |all| all.distinct_done() == count).await);
    running.stop().await;
}

#[tokio::test]
async fn order_holds_through_stops_and_crashes_of_instances_with_unequal_settings() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = filled(&sandbox, ordered(&sandbox).delivery_limit(100), 300).await;
    let instance = || consumer(&sandbox, &*queue).skip_dead_letters().grace(millis(10));
    for (round, prefetch) in [256, 16, 40, 290, 1, 8, 8].into_iter().enumerate() {
        let (handler, gate) = runs.gated();
        let running = start(instance().prefetch(prefetch), handler);
        gate.add_permits(3);
        runs.until_done(3 * (round + 1)).await;
        if round % 2 == 0 {
            running.stop().await
        } else {
            drop(running)
        }
        until_nobody_consumes(&sandbox, &queue).await;
    }
    assert_all_run_in_order(instance(), &runs, 300).await;
}

#[tokio::test]
async fn returns_that_another_client_has_shuffled_are_put_in_order() {
    for takes in [&[100, 7][..], &[100, 7, 150, 3]] {
        let sandbox = Sandbox::new().await;
        let queue = filled(&sandbox, ordered(&sandbox).delivery_limit(100), 200).await;
        for &count in takes {
            take_and_give_back(&sandbox, &queue, count).await;
        }
        let small = consumer(&sandbox, &*queue).skip_dead_letters().prefetch(40);
        assert_all_run_in_order(small, &Runs::default(), 200).await;
    }
}

#[tokio::test]
async fn no_number_of_crashes_lets_a_held_key_go_on() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    for queue in [ordered(&sandbox), sandbox.partitioned("partitioned", 2)] {
        let name = filled(&sandbox, queue.clone(), 30).await;
        for _ in 0..25 {
            take_and_give_back(&sandbox, &name, 10).await;
        }
        let holding = consumer(&sandbox, queue).hold_key(&db.database);
        assert_all_run_in_order(holding, &Runs::default(), 30).await;
        assert_eq!(sandbox.depth(&dlq(&name)).await, 0);
    }
}

#[tokio::test]
async fn an_ordered_consumer_keeps_the_delivery_limit_for_a_message_with_no_key() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let queue = filled(&sandbox, ordered(&sandbox).delivery_limit(4), 0).await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    for _ in 0..6 {
        take_and_give_back(&sandbox, &queue, 1).await;
    }
    let holding = consumer(&sandbox, &*queue).hold_key(&db.database);
    let running = start(holding, Runs::default().succeeding());
    let dead = sandbox.tap(&dlq(&queue)).await.next().await;
    assert_eq!(dead.headers.text("surehop-dead-cause"), Some("delivery_limit"));
    running.stop().await;
}

#[tokio::test]
async fn order_holds_when_slow_handlers_lower_the_prefetch_before_a_restart() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue =
        sandbox.queue_with("ledger", |name| Queue::new(name).single_active_consumer()).await;
    sandbox
        .send(
            (0..5)
                .flat_map(|number| (0..12).map(move |key| (key, number)))
                .map(|(key, number)| keyed(&queue, key, number)),
        )
        .await;
    let instance =
        || consumer(&sandbox, &*queue).skip_dead_letters().concurrency(1).ack_timeout(seconds(3));
    let slow = start(
        instance(),
        runs.of(async |_| {
            sleep(millis(150)).await;
            Ok(())
        }),
    );
    runs.until_done(10).await;
    slow.stop().await;
    assert_all_run_in_order(instance(), &runs, 60).await;
}

#[tokio::test]
async fn a_look_that_is_cut_off_or_meets_a_consumer_reorders_nothing() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = filled(&sandbox, ordered(&sandbox), 600).await;
    let admin = QueueAdmin::new(&sandbox.broker);
    let search = || admin.pass(&*queue).despite_delivery_limit();
    let (seen, mut has_seen) = tokio::sync::watch::channel(0);
    let look = |pass: Pass| {
        pass.look(|_| {
            seen.send_modify(|seen| *seen += 1);
            Ok(())
        })
    };

    assert_eq!(look(search()).await.unwrap().seen, 600);
    tokio::select! {
        _ = look(search().first(300)) => panic!("it was not cut off"),
        _ = has_seen.wait_for(|&seen| seen > 600) => {}
    }
    sandbox.until_depth(&queue, 600).await;
    let before = *seen.borrow();
    let consume = async {
        drop(has_seen.wait_for(|&seen| seen > before).await);
        assert_all_run_in_order(consumer(&sandbox, &*queue).skip_dead_letters(), &runs, 600).await;
    };
    assert_eq!(tokio::join!(look(search()), consume).0.unwrap().seen, 600);
}

#[tokio::test]
async fn a_look_refuses_more_of_an_ordered_queue_than_it_can_keep() {
    let sandbox = Sandbox::new().await;
    let queue = filled(&sandbox, ordered(&sandbox), 10_001).await;
    sandbox.until_depth(&queue, 10_001).await;
    let pass = QueueAdmin::new(&sandbox.broker).pass(&*queue).despite_delivery_limit();
    let error = pass.look(|_| Ok(())).await.unwrap_err().to_string();
    assert!(error.contains("--first 10000"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repartition_keeps_the_order_through_cuts_and_refuses_a_second_one() {
    let sandbox = Sandbox::new().await;
    let (old, new) = (sandbox.partitioned("ledger", 1), sandbox.partitioned("ledger", 3));
    sandbox.declare(Topology::new().queue(old.clone())).await;
    sandbox.broker.forget(&Topology::new().queue(old.clone()));
    let partition = old.partition_for(None);
    sandbox.send((0..3000).map(|number| keyed(&partition, number % 10, number / 10))).await;

    let other = QueueAdmin::new(&Broker::connect(&sandbox.url).await.unwrap());
    for _ in 0..2 {
        let broker = Broker::connect(&sandbox.url).await.unwrap();
        let admin = QueueAdmin::new(&broker);
        let meanwhile = async {
            let is_emptied = async || sandbox.stats(&partition).await.1 > 0;
            eventually("it empties the partition", is_emptied).await;
            for second in [&admin, &other] {
                let error = second.repartition(&new).await.unwrap_err().to_string();
                assert!(error.contains("another change is running"), "{error}");
            }
        };
        tokio::select! {
            biased;
            () = meanwhile => {}
            ended = admin.repartition(&new) => panic!("it was not cut off: {ended:?}"),
        }
        broker.close().await;
        until_nobody_consumes(&sandbox, &partition).await;
    }
    other.repartition(&new).await.unwrap();
    let consumer = consumer(&sandbox, new).skip_dead_letters();
    assert_all_run_in_order(consumer, &Runs::default(), 3000).await;
}

fn down() -> impl Handler<Raw> {
    async |_: Delivery<Raw>| Err(Failure::unavailable("connection refused"))
}

#[tokio::test]
async fn restarts_during_an_outage_park_nothing() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    // An older broker counts every return, so there only a held key can outlast the limit.
    for holds_keys in [true, false].into_iter().take(1 + usize::from(sandbox.is_from_4_3().await)) {
        let name = sandbox.name(&format!("holds-{holds_keys}"));
        let queue = Queue::new(name).single_active_consumer().delivery_limit(6);
        let queue = filled(&sandbox, queue, 30).await;
        let instance = || match consumer(&sandbox, &*queue) {
            instance if holds_keys => instance.hold_key(&db.database),
            instance => instance.skip_dead_letters(),
        };
        for _ in 0..8 {
            let running = start(instance(), down());
            let held = async || db.integers("SELECT COUNT(*) FROM surehop_inbox_held").await[0];
            let has_tried =
                async || running.control.status() == ConsumerStatus::Waiting || held().await == 30;
            eventually("it has tried", has_tried).await;
            running.stop().await;
        }
        assert_all_run_in_order(instance(), &Runs::default(), 30).await;
        assert_eq!(sandbox.depth(&dlq(&queue)).await, 0);
        db.execute("DELETE FROM surehop_inbox_held").await;
    }
}

#[tokio::test]
async fn nothing_is_fetched_again_while_the_table_of_held_keys_is_away() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, runs) = (filled(&sandbox, ordered(&sandbox), 1).await, Runs::default());
    let impatient = consumer(&sandbox, &*queue).hold_key(&db.database).ack_timeout(seconds(2));
    let running = start(impatient, runs.succeeding());
    runs.until_done(1).await;
    db.execute("ALTER TABLE surehop_inbox_held RENAME TO away").await;
    sandbox.send((1..5).map(|number| keyed(&queue, "a", number))).await;
    until_nobody_consumes(&sandbox, &queue).await;
    running.until(ConsumerStatus::Waiting).await;
    assert_eq!(sandbox.stats(&queue).await, (4, 0));

    db.execute("ALTER TABLE away RENAME TO surehop_inbox_held").await;
    assert_in_key_order(&runs.until_done(5).await);
}
