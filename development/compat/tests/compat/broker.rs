use surehop_consumer::*;
use surehop_testkit::*;

use crate::{assert_is_rich, declare_queues, handled, stored};

#[tokio::test]
async fn queues_are_used_as_they_are_and_an_export_is_imported_and_replayed() {
    let own = ManagedBroker::vhost().await;
    let (sandbox, broker) = (&own.sandbox, &own.sandbox.broker);
    declare_queues(sandbox, &serde_json::from_str(&stored("queues.json")).unwrap()).await;
    assert_eq!(broker.declare(&Topology::new().queue("billing".into())).await.unwrap(), []);
    // It would be an error if a wait queue had other arguments.
    let producer = Producer::new(broker);
    producer.publish(Message::bytes("").to_queue("billing").delay(millis(30))).await.unwrap();
    handled(Consumer::new(broker, "billing"), 1).await;

    for line in stored("export.jsonl").lines() {
        let queued = Queued::from_json(line).unwrap();
        let letter = queued.dead_letter().unwrap();
        assert_eq!((letter.cause, &*letter.reason), (Cause::RetriesExhausted, "no such account"));
        assert_eq!((&*letter.queue, letter.retries), ("billing", 1));
        producer.publish(queued.copy_to("billing.dlq")).await.unwrap();
    }
    assert_eq!(QueueAdmin::new(broker).pass("billing.dlq").replay().await.unwrap().done, 2);
    let mut deliveries = handled(Consumer::new(broker, "billing"), 2).await;
    deliveries.sort_by_key(|delivery| delivery.message().id.clone());
    assert_eq!(deliveries[0].0, r#"{"order": 7}"#);
    assert_is_rich(deliveries[1].message());
}
