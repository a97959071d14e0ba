//! What users stored with an earlier release still opens. The files in `stored` never change.
//!
//! They name their queues and exchanges, so each test has a vhost to itself.

mod backfill;
mod broker;
mod databases;
mod held_keys;
mod later;
mod redis_keys;
mod topology;
mod waiting;

use std::collections::BTreeMap;

use lapin::options::QueueDeclareOptions;
use surehop_consumer::*;
use surehop_core::internal::wire;
use surehop_testkit::*;
use tokio::sync::mpsc;

fn stored(name: &str) -> String {
    std::fs::read_to_string(format!("{}/stored/1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Declares each queue with its arguments, as the broker had listed them.
async fn declare_queues(sandbox: &Sandbox, queues: &BTreeMap<String, Headers>) {
    let channel = sandbox.channel().await;
    for (name, arguments) in queues {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(name.as_str().into(), durable, wire::table(arguments)).await.unwrap();
    }
}

/// The first `count` messages that `consumer` hands to a handler.
async fn handled(consumer: Consumer, count: usize) -> Vec<Delivery<Raw>> {
    let ((sender, mut receiver), mut deliveries) = (mpsc::unbounded_channel(), Vec::new());
    let keep = move |delivery| std::future::ready(sender.send(delivery).map_err(Failure::from));
    let enough = async {
        while deliveries.len() < count {
            deliveries.extend(receiver.recv().await);
        }
    };
    soon("the deliveries", consumer.concurrency(1).run(keep, enough)).await.unwrap();
    deliveries
}

/// The message called `rich`, which each file holds.
fn assert_is_rich(message: &Message) {
    assert_eq!((&*message.id, &message.body[..]), ("rich", &[0, 255, 10][..]));
    assert_eq!((&*message.exchange, &*message.routing_key), ("shop", "good"));
    assert_eq!(message.ordering_key.as_deref(), Some("é"));
    assert_eq!(message.headers.get("small"), Some(&HeaderValue::I16(-7)));
    assert_eq!(message.headers.text("tenant"), Some("Zoë"));
    assert_eq!(message.properties.correlation_id.as_deref(), Some("request-1"));
    assert_eq!(message.properties.content_type.as_deref(), Some("application/octet-stream"));
}
