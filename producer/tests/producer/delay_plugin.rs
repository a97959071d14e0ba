use surehop_producer::*;
use surehop_testkit::*;

use crate::delay::Timetable;

const PLUGIN_TYPE: &[u8] = b"\x11x-delayed-message";
const BASIC_PUBLISH: &[u8] = &[0, 60, 0, 40, 0, 0];

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Lets a broker without the plugin take the declaration, as that of a plain headers exchange.
fn without_plugin(mut frame: Vec<u8>) -> Vec<u8> {
    if let Some(at) = find(&frame, PLUGIN_TYPE) {
        frame.splice(at..at + PLUGIN_TYPE.len(), *b"\x07headers");
        let size = u32::from_be_bytes(frame[3..7].try_into().unwrap()) - 10;
        frame[3..7].copy_from_slice(&size.to_be_bytes());
    }
    frame
}

#[tokio::test]
async fn the_wire_carries_x_delay_to_a_plugin_exchange_without_the_mandatory_flag() {
    let (sandbox, proxy) =
        (Sandbox::new().await, Proxy::rewriting(&amqp_url(), without_plugin).await);
    let (exchange, queue) = sandbox.route("due").await;
    let broker = Broker::connect(&proxy.url).await.unwrap();
    // The message expires, so it must keep out of the tier.
    let producer = Producer::builder(&broker)
        .ladder(sandbox.ladder.clone())
        .delay_plugin()
        .tier(seconds(3600))
        .build();
    let message = Message::bytes("x").to(&exchange, "due").expires_after(PATIENCE);
    producer.publish(message.clone().delay(seconds(3600))).await.unwrap();

    let (arrival, wire) = (sandbox.tap(&queue).await.next().await, proxy.sent());
    assert!((3_500_000..=3_600_001).contains(&arrival.headers.integer("x-delay").unwrap()));
    assert!(find(&wire, PLUGIN_TYPE).is_some() && proxy.count_sent("x-delayed-type") == 1);
    let plugin = format!("{}.plugin", sandbox.prefix);
    let not_mandatory =
        [BASIC_PUBLISH, &[plugin.len() as u8], plugin.as_bytes(), b"\x03due\x00"].concat();
    assert!(find(&wire, &not_mandatory).is_some());

    let error = producer.publish(message.delay(seconds(50 * 86_400))).await.unwrap_err();
    assert!(error.to_string().contains("limit of 49 days"), "{error}");
}

#[tokio::test]
async fn a_broker_without_the_plugin_gives_a_clear_error_and_stays_usable() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) =
        (sandbox.queue("queue").await, sandbox.producer_builder().delay_plugin().build());
    for _ in 0..2 {
        let error = producer
            .publish(Message::bytes("x").to_queue(&queue).delay(seconds(2)))
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("lacks the rabbitmq_delayed_message_exchange plugin"),
            "{error}"
        );
        producer.publish(Message::bytes("plain").to_queue(&queue)).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs SUREHOP_TEST_AMQP_URL to name a broker with the x-delay plugin"]
async fn the_real_plugin_delivers_each_message_once_and_not_early() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("due").await;
    let (producer, mut timetable) =
        (sandbox.producer_builder().delay_plugin().build(), Timetable::default());
    let mut tap = sandbox.tap(&queue).await;
    timetable
        .send(&producer, Message::bytes("to the exchange").to(&exchange, "due"), seconds(2))
        .await;
    timetable.send(&producer, Message::bytes("to the queue").to_queue(&queue), seconds(1)).await;
    timetable
        .send(&producer, Message::bytes("after any second copy").to_queue(&queue), seconds(5))
        .await;

    let texts: Vec<_> = tap
        .take(3)
        .await
        .iter()
        .inspect(|arrival| timetable.check(arrival))
        .map(Arrival::text)
        .collect();
    assert_eq!(texts, ["to the queue", "to the exchange", "after any second copy"]);
    tap.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs a broker with the x-delay plugin"]
async fn a_message_that_the_plugin_stores_and_returns_counts_as_sent() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = (sandbox.name("own"), sandbox.queue("queue").await);
    let mut arguments = lapin::types::FieldTable::default();
    arguments.insert("x-delayed-type".into(), lapin::types::AMQPValue::LongString("direct".into()));
    let kind = lapin::ExchangeKind::Custom("x-delayed-message".into());
    let durable = lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
    sandbox
        .channel()
        .await
        .exchange_declare(exchange.as_str().into(), kind, durable, arguments)
        .await
        .unwrap();
    sandbox.declare(Topology::new().bind(&exchange, "due", &queue)).await;

    let (producer, mut tap) = (sandbox.producer(), sandbox.tap(&queue).await);
    let message = Message::bytes("x").to(&exchange, "due");
    producer.publish(message.clone().header("x-delay", 100)).await.unwrap();
    assert_eq!(tap.texts(1).await, ["x"]);
    for unroutable in [
        message.clone().to(&exchange, "unbound"),
        message.to("amq.direct", &queue).header("x-delay", 100),
    ] {
        assert!(matches!(producer.publish(unroutable).await, Err(PublishError::Unroutable { .. })));
    }
}
