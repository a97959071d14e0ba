//! The same error, more often than the connection has channels.

use surehop_producer::*;
use surehop_testkit::*;

const CHANNEL_OPEN: &str = "\0\x14\0\x0a\0";

async fn with_few_channels(sandbox: &Sandbox, url: &str) -> (Broker, Producer) {
    let broker = Broker::connect(&format!("{url}?channel_max=8")).await.unwrap();
    let producer = Producer::builder(&broker).ladder(sandbox.ladder.clone()).timeout(seconds(10));
    (broker, producer.build())
}

#[tokio::test]
async fn good_messages_flow_on_through_any_number_of_channel_errors() {
    let sandbox = Sandbox::new().await;
    let (queue, (broker, producer)) =
        (sandbox.queue("queue").await, with_few_channels(&sandbox, &amqp_url()).await);
    let bystander = Producer::new(&broker);
    for n in 0..60 {
        let good = || Message::bytes("x").to_queue(&queue);
        let (mut foreign, missing) =
            (good(), good().to(format!("{}.missing-{n}", sandbox.prefix), ""));
        foreign.properties.user_id = Some("someone else".into());
        let verdicts = [
            producer.publish(missing.clone()).await,
            producer.publish(missing.delay(millis(10))).await,
            producer.publish(foreign).await,
            producer.publish(good()).await,
            bystander.publish(good()).await,
        ];
        use PublishError::*;
        let is_right = matches!(
            verdicts,
            [
                Err(ExchangeNotFound { .. }),
                Err(ExchangeNotFound { .. }),
                Err(Forbidden { .. }),
                Ok(()),
                Ok(())
            ]
        );
        assert!(is_right && broker.is_connected(), "round {n}: {verdicts:?}");
    }
    assert_eq!(sandbox.depth(&queue).await, 120);
    soon("every connection to close", broker.close()).await;
}

#[tokio::test]
async fn a_refusal_that_has_come_before_makes_no_neighbour_go_twice() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let (queue, (_broker, producer)) =
        (sandbox.queue("queue").await, with_few_channels(&sandbox, &proxy.url).await);
    let message = |n: u32| {
        let is_foreign = n.is_multiple_of(100);
        let mut message = Message::bytes(if is_foreign { "foreign" } else { "neighbour" });
        message.properties.user_id = is_foreign.then(|| "someone else".into());
        message.to_queue(&queue)
    };
    producer.publish(message(0)).await.unwrap_err();

    for (verdict, n) in producer.publish_batch((1..=1000).map(message)).await.iter().zip(1_u32..) {
        let is_forbidden = matches!(verdict, Err(PublishError::Forbidden { .. }));
        assert!(if n.is_multiple_of(100) { is_forbidden } else { verdict.is_ok() }, "{verdict:?}");
    }
    assert_eq!(proxy.count_sent("neighbour"), 990);
    assert_eq!(sandbox.depth(&queue).await, 990);
}

#[tokio::test]
async fn a_missing_destination_costs_no_channel_for_each_message_and_is_seen_once_declared() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let (broker, producer) = with_few_channels(&sandbox, &proxy.url).await;
    let (exchange, queue) = (sandbox.name("exchange"), sandbox.name("queue"));
    let plain = Message::bytes("x").to(&exchange, "");
    let delayed = Message::bytes("x").to_queue(&queue).delay(millis(10));
    for _ in 0..5000 {
        assert!(matches!(
            producer.publish(plain.clone()).await,
            Err(PublishError::ExchangeNotFound { .. })
        ));
        assert!(matches!(
            producer.publish(delayed.clone()).await,
            Err(PublishError::Unroutable { .. })
        ));
    }
    assert!(proxy.count_sent(CHANNEL_OPEN) < 500, "{}", proxy.count_sent(CHANNEL_OPEN));

    let topology = Topology::new().exchange(Exchange::fanout(&exchange)).queue(Queue::new(&queue));
    broker.declare(&topology.bind(&exchange, "", &queue)).await.unwrap();
    producer.publish(plain).await.unwrap();
    producer.publish(delayed).await.unwrap();
}
