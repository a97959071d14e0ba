//! Partitions, the wide ladder, the lane for high priorities, and a postponed message.

use std::collections::{BTreeMap, BTreeSet};

use surehop_consumer::*;
use surehop_testkit::*;

use crate::declare_queues;

#[tokio::test]
async fn partitions_and_wait_queues_keep_their_names_and_arguments() {
    let own = ManagedBroker::vhost().await;
    let sandbox = &own.sandbox;
    let queues: BTreeMap<String, Headers> =
        serde_json::from_str(include_str!("../../stored/2/queues.json")).unwrap();
    declare_queues(sandbox, &queues).await;

    let topology = Topology::new().queue(Queue::new("ledger").partitions(2));
    assert_eq!(sandbox.broker.declare(&topology).await.unwrap(), []);
    // It would be an error if a wait queue had other arguments.
    let delayed = || Message::bytes("").to_queue("ledger").delay(millis(10));
    Producer::new(&sandbox.broker).publish(delayed().priority(9)).await.unwrap();
    let wide = Producer::builder(&sandbox.broker).ladder(Ladder::default().wide()).build();
    wide.publish(delayed()).await.unwrap();
    sandbox.until_depth("ledger", 2).await;

    let listed = own.rabbitmqctl(&["list_queues", "--silent", "name"]).await;
    assert_eq!(BTreeSet::from_iter(listed.lines()), queues.keys().map(String::as_str).collect());
}

#[tokio::test]
async fn a_postponed_message_keeps_the_time_of_its_first_postponement() {
    let own = ManagedBroker::vhost().await;
    let (sandbox, broker) = (&own.sandbox, &own.sandbox.broker);
    broker.declare(&Topology::new().queue("mail".into())).await.unwrap();
    // An import would leave those headers out, so it goes as the ladder would deliver it.
    let stored: serde_json::Value = include_str!("../../stored/2/postponed.jsonl").parse().unwrap();
    let mut postponed = Message::bytes("").to_queue("mail");
    postponed.headers = serde_json::from_value(stored["headers"].clone()).unwrap();
    sandbox.send([postponed]).await;

    // Counted from now, its time would allow this wait.
    let postpone = async |_: Delivery<Raw>| Err(Failure::postpone(seconds(300), "busy"));
    let consumer = Consumer::new(broker, "mail").max_postponement(seconds(400));
    consumer.run(postpone, sandbox.until_depth("mail.dlq", 1)).await.unwrap();
    let letter = sandbox.tap("mail.dlq").await.next().await;
    assert_eq!(letter.headers.text("surehop-dead-cause"), Some("postponed_too_long"));
}
