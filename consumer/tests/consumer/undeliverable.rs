//! Messages that the AMQP client cannot read as they are.

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

async fn send_by_pika(sandbox: &Sandbox, what: &str, queue: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/consumer/pika_peer.py");
    Process::succeed(python().args([script, &sandbox.url, what, queue])).await;
}

#[tokio::test]
async fn a_name_that_is_not_utf8_is_parked_and_stops_no_ordered_queue() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue_with("work", |name| Queue::new(name).single_active_consumer()).await;
    send_by_pika(&sandbox, "send-binary", &queue).await;
    sandbox.send((0..40).map(|number| keyed(&queue, "k", number))).await;
    let _running = start(consumer(&sandbox, &queue).skip_dead_letters(), runs.succeeding());

    let record = runs.until_done(40).await;
    assert!(record.started.iter().all(|(run, _)| !run.redelivered()) && record.started.len() == 40);
    for parked in dead_letters(&sandbox, &queue, 3).await {
        assert!(parked.dead_letter().unwrap().reason.contains("not UTF-8"));
        assert_eq!(parked.0, "binary");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_ends_each_connection_reaches_the_delivery_limit_alone() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue_with("work", |name| Queue::new(name).delivery_limit(10)).await;
    let other = sandbox.queue_with("other", |name| Queue::new(name).delivery_limit(10)).await;
    sandbox.send((0..20).map(|number| message(&queue, number))).await;
    send_by_pika(&sandbox, "send-too-deep", &queue).await;
    sandbox
        .send((20..40).map(|number| message(&queue, number)).chain([message(&other, "slow")]))
        .await;

    let broker = Broker::connect(&sandbox.url).await.unwrap();
    let on_one_connection =
        |name: &str| Consumer::new(&broker, Queue::new(name).delivery_limit(10));
    let (slow_runs, _gate) = Runs::default().gated();
    let _neighbour = start(on_one_connection(&other), slow_runs);
    let _running = start(on_one_connection(&queue), runs.succeeding());

    runs.until("all the good ones", |record| record.distinct_done() == 40).await;
    sandbox.until_depth(&dlq(&queue), 1).await;
    assert_eq!(sandbox.depth(&dlq(&other)).await, 0);
}
