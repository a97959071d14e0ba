use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

async fn declared(sandbox: &Sandbox, count: u16) -> Queue {
    let queue = sandbox.partitioned("ledger", count);
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    queue
}

/// On a connection of its own, as another process would be.
async fn instance(sandbox: &Sandbox, queue: &Queue) -> (Consumer, Proxy) {
    let proxy = Proxy::to(&sandbox.url).await;
    let broker = Broker::builder(&proxy.url).heartbeat(seconds(2)).connect_timeout(seconds(2));
    let consumer = Consumer::new(&broker.connect().await.unwrap(), queue.clone());
    let consumer = consumer.skip_dead_letters();
    (consumer.ladder(sandbox.ladder.clone()).retry(Retry::fixed(millis(10))), proxy)
}

async fn until_shared(instances: &[&Running], count: u16) {
    eventually("each partition has one instance, and the shares are even", async || {
        let shares = Vec::from_iter(instances.iter().map(|one| one.control.partitions()));
        let mut all = shares.concat();
        all.sort();
        let least = usize::from(count) / instances.len();
        all == Vec::from_iter(1..=count)
            && shares.iter().all(|share| (least..=least + 1).contains(&share.len()))
    })
    .await;
}

fn round(queue: &Queue, numbers: std::ops::Range<u32>) -> Vec<Message> {
    numbers.flat_map(|number| (0..20).map(move |key| keyed(queue.name(), key, number))).collect()
}

async fn until_all_done(runs: &Runs, count: usize) {
    assert_in_key_order(
        &runs.until("all are done", |record| record.distinct_done() == count).await,
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_that_join_and_stop_share_the_keys_and_never_overlap() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (queue, busy) = (declared(&sandbox, 6).await, Arc::new(Mutex::new(HashSet::new())));
    let join = async || {
        let ((consumer, proxy), busy) = (instance(&sandbox, &queue).await, busy.clone());
        let handler = runs.of(move |delivery| {
            let (busy, key) = (busy.clone(), delivery.message().ordering_key.clone());
            async move {
                if !busy.lock().unwrap().insert(key.clone()) {
                    return Err(Failure::fatal("its key runs elsewhere"));
                }
                tokio::time::sleep(millis(2)).await;
                busy.lock().unwrap().remove(&key);
                Ok(())
            }
        });
        (start(consumer.concurrency(4), handler), proxy)
    };
    sandbox.send(round(&queue, 0..20)).await;
    let first = join().await;
    runs.until_done(1).await;
    let (second, third) = (join().await, join().await);
    sandbox.send(round(&queue, 20..40)).await;
    until_shared(&[&first.0, &second.0, &third.0], 6).await;
    sandbox.send(round(&queue, 40..60)).await;
    first.0.stop().await;
    until_shared(&[&second.0, &third.0], 6).await;
    until_all_done(&runs, 1200).await;
    assert_eq!(runs.now().started.len(), 1200, "a clean handover repeats nothing");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_share_of_an_instance_that_dies_or_goes_silent_is_taken_over() {
    for fault in [Link::Cut, Link::Swallowing] {
        let (sandbox, runs) = (Sandbox::new().await, Runs::default());
        let queue = declared(&sandbox, 4).await;
        let ((lost, link), (survivor, _link)) =
            (instance(&sandbox, &queue).await, instance(&sandbox, &queue).await);
        let (lost, survivor) = (start(lost, runs.succeeding()), start(survivor, runs.succeeding()));
        until_shared(&[&lost, &survivor], 4).await;
        sandbox.send(round(&queue, 0..10)).await;
        link.set(fault);
        sandbox.send(round(&queue, 10..20)).await;
        until_all_done(&runs, 400).await;
        until_shared(&[&survivor], 4).await;
        link.restore();
        until_shared(&[&lost, &survivor], 4).await;
    }
}

#[tokio::test]
async fn an_instance_with_nothing_to_do_says_that_it_stands_by() {
    let sandbox = Sandbox::new().await;
    let queue = declared(&sandbox, 1).await;
    let both = [(); 2].map(|()| {
        start(consumer(&sandbox, queue.clone()).skip_dead_letters(), Runs::default().succeeding())
    });
    eventually("one consumes and one stands by", async || {
        let statuses = both.each_ref().map(|one| one.control.status());
        statuses.contains(&ConsumerStatus::Consuming) && statuses.contains(&ConsumerStatus::Standby)
    })
    .await;
    assert!(ConsumerStatus::Standby.is_ready());

    let plain = sandbox.name("plain");
    let first = Runs::default();
    let ordered = || start(consumer(&sandbox, &*plain).skip_dead_letters(), first.succeeding());
    let active = ordered();
    active.until(ConsumerStatus::Consuming).await;
    let spare = ordered();
    assert_eq!(
        soon("the spare is ready", spare.control.until_ready()).await,
        ConsumerStatus::Standby
    );
    sandbox.send([message(&plain, 1)]).await;
    first.until_done(1).await;
    assert_eq!(active.control.status(), ConsumerStatus::Consuming);
    assert_eq!(spare.control.status(), ConsumerStatus::Standby);
    active.stop().await;
    sandbox.send([message(&plain, 2)]).await;
    spare.until(ConsumerStatus::Consuming).await;
}

#[tokio::test]
async fn every_route_finds_the_partition_and_a_dead_letter_replays_to_it() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (queue, exchange) = (declared(&sandbox, 4).await, sandbox.name("exchange"));
    let name = queue.name();
    sandbox
        .declare(
            Topology::new().exchange(Exchange::direct(&exchange)).bind(&exchange, "entry", name),
        )
        .await;
    let routed = |number| keyed(name, "a", number).to(&exchange, "entry");
    sandbox
        .send([
            keyed(name, "a", 0),
            routed(1),
            routed(2).delay(millis(50)),
            message(name, "none-0"),
        ])
        .await;
    let refusing =
        start(consumer(&sandbox, queue.clone()).skip_dead_letters(), async |_: Delivery<Raw>| {
            Err(Failure::fatal("no"))
        });
    sandbox.until_depth(&dlq(name), 4).await;
    refusing.stop().await;

    assert_eq!(QueueAdmin::new(&sandbox.broker).pass(dlq(name)).replay().await.unwrap().done, 4);
    let _running = start(consumer(&sandbox, queue.clone()).skip_dead_letters(), runs.succeeding());
    until_all_done(&runs, 4).await;
    let started = runs.now().started;
    let routed =
        started.iter().map(|(run, _)| run.message()).find(|message| message.id == "a-1").unwrap();
    assert_eq!((&routed.exchange, &*routed.routing_key), (&exchange, "entry"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_queue_gets_partitions_and_their_number_changes_with_keys_in_order() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (three, five) = (sandbox.partitioned("ledger", 3), sandbox.partitioned("ledger", 5));
    let (name, admin) = (three.name(), QueueAdmin::new(&sandbox.broker));
    let refusal = async |consumer: Consumer| {
        start(consumer, runs.succeeding()).result().await.unwrap_err().to_string()
    };
    let plain = start(consumer(&sandbox, name).skip_dead_letters(), runs.succeeding());
    plain.until(ConsumerStatus::Consuming).await;
    sandbox.send(round(&three, 0..5)).await;
    assert!(refusal(instance_of(&sandbox, &three).await).await.contains("stop those first"));
    plain.stop().await;
    eventually("it has gone", async || sandbox.stats(name).await.1 == 0).await;

    // Its handlers never end, so the messages stay in the partitions.
    sandbox.send(round(&three, 5..30)).await;
    let stuck =
        start(instance_of(&sandbox, &three).await.grace(millis(10)), Runs::default().gated().0);
    stuck.until(ConsumerStatus::Consuming).await;
    assert!(admin.repartition(&five).await.unwrap_err().to_string().contains("stop them first"));
    sandbox.until_depth(name, 0).await;
    stuck.control.stop();
    drop(stuck.result().await);
    eventually("they have gone", async || {
        let partitions = admin.partitions(name).await.unwrap();
        partitions.iter().all(|(_, stats)| stats.consumers == 0) && sandbox.stats(name).await.1 == 0
    })
    .await;
    assert!(refusal(instance_of(&sandbox, &five).await).await.contains("queue repartition"));
    assert!(refusal(instance_of(&sandbox, &Queue::new(name)).await).await.contains("partitions"));

    let unordered = Consumer::new(&Broker::connect(&sandbox.url).await.unwrap(), name);
    assert!(refusal(unordered).await.contains("has partitions"));
    let for_a_sender =
        sandbox.broker.declarer().declare_once(&Topology::new().queue(five.clone())).await;
    assert_eq!(for_a_sender.unwrap().len(), 1);

    sandbox.send(round(&three, 30..35)).await;
    assert!(admin.repartition(&five).await.unwrap() > 0);
    assert_eq!(admin.partitions(name).await.unwrap().len(), 5);
    assert!(refusal(instance_of(&sandbox, &three).await).await.contains("queue repartition"));
    let _running = start(instance_of(&sandbox, &five).await, runs.succeeding());
    until_all_done(&runs, 700).await;
}

async fn instance_of(sandbox: &Sandbox, queue: &Queue) -> Consumer {
    Consumer::new(&Broker::connect(&sandbox.url).await.unwrap(), queue.clone())
        .ladder(sandbox.ladder.clone())
        .skip_dead_letters()
}

#[tokio::test]
async fn a_change_that_was_cut_short_stops_consumers_until_it_is_finished() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (old, new) = (declared(&sandbox, 2).await, sandbox.partitioned("ledger", 3));
    let transit = new.repartitioning();
    sandbox.broker.declarer().declare_once(&Topology::new().queue(transit.clone())).await.unwrap();
    let to = |queue: &str, number| keyed(queue, "a", number);
    sandbox
        .send([to(transit.name(), 0), to(&old.partition_for(Some("a")), 1), to(old.name(), 2)])
        .await;
    let refused = start(consumer(&sandbox, old.clone()).skip_dead_letters(), runs.succeeding())
        .result()
        .await;
    assert!(refused.unwrap_err().to_string().contains("being changed"));

    let admin = QueueAdmin::new(&sandbox.broker);
    assert!(
        admin
            .repartition(&old)
            .await
            .unwrap_err()
            .to_string()
            .contains("a change to 3 was cut short")
    );
    assert_eq!(admin.repartition(&new).await.unwrap(), 2);
    let _running = start(instance_of(&sandbox, &new).await, runs.succeeding());
    until_all_done(&runs, 3).await;
}

#[tokio::test]
async fn an_instance_that_was_paused_through_a_change_does_not_resume() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (old, admin) = (declared(&sandbox, 3).await, QueueAdmin::new(&sandbox.broker));
    let paused = start(consumer(&sandbox, old.clone()).skip_dead_letters(), runs.succeeding());
    until_shared(&[&paused], 3).await;
    paused.control.pause();
    paused.until(ConsumerStatus::Paused).await;
    admin.repartition(&old.clone().partitions(2)).await.unwrap();
    paused.control.resume();
    assert!(paused.result().await.unwrap_err().to_string().contains("another number"));
    assert_eq!(admin.partitions(old.name()).await.unwrap().len(), 2);

    admin.repartition(&Queue::new(old.name())).await.unwrap();
    sandbox.send([keyed(old.name(), "a", 0)]).await;
    let _plain = start(instance_of(&sandbox, &Queue::new(old.name())).await, runs.succeeding());
    runs.until_done(1).await;
}
