use futures_util::FutureExt;
use surehop_producer::*;
use surehop_testkit::*;

async fn behind_proxy() -> (Sandbox, String, Proxy, ProducerBuilder) {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let (queue, broker) =
        (sandbox.queue("queue").await, Broker::connect(&proxy.url).await.unwrap());
    (sandbox, queue, proxy, Producer::builder(&broker))
}

/// A full queue stands in for one whose leader was lost. The cluster's chaos run meets the real one.
#[tokio::test]
async fn a_channel_that_was_nacked_is_replaced_and_its_neighbours_keep_their_order() {
    const CONFIRM_SELECT: &str = "\0\x55\0\x0a\0";
    let (sandbox, queue, proxy, builder) = behind_proxy().await;
    let full = sandbox.queue_with("full", |name| Queue::classic(name).max_length(1)).await;
    let (producer, mut sent) = (builder.build(), 0);
    let to = |queue: &str| Message::bytes("x").to_queue(queue);
    producer.publish(to(&full)).await.unwrap();
    eventually("the channel was replaced twice", async || {
        let pairs = (sent..sent + 20).flat_map(|n| [to(&full), to(&queue).id(n)]);
        for pair in producer.publish_batch(pairs).await.chunks(2) {
            assert!(matches!(pair, [Err(PublishError::Refused), Ok(())]), "{pair:?}");
        }
        sent += 20;
        proxy.count_sent(CONFIRM_SELECT) >= 3
    })
    .await;

    let arrivals = sandbox.tap(&queue).await.rest().await;
    let ids: Vec<_> = arrivals.iter().map(|arrival| arrival.id.clone()).collect();
    assert_eq!(ids, (0..sent).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_publish_is_sent_again_after_a_lost_connection_unless_that_is_off() {
    for resend in [true, false] {
        let (sandbox, queue, proxy, builder) = behind_proxy().await;
        let producer = builder.resend(resend).build();
        producer.publish(Message::bytes("first").to_queue(&queue)).await.unwrap();

        proxy.set(Link::Swallowing);
        let verdict = producer
            .pipeline(Message::bytes("swallowed").to_queue(&queue).id("same id"))
            .await
            .unwrap();
        eventually("it is on the wire", async || proxy.count_sent("swallowed") == 1).await;
        proxy.interrupt().await;

        if resend {
            verdict.await.unwrap();
            assert_eq!(sandbox.tap(&queue).await.take(2).await[1].id, "same id");
        } else {
            assert!(matches!(verdict.await, Err(PublishError::Unknown { .. })));
        }
    }
}

#[tokio::test]
async fn callers_wait_while_too_much_is_in_flight() {
    let (_sandbox, queue, proxy, builder) = behind_proxy().await;
    let producer = builder.max_in_flight(10).max_bytes_in_flight(100_000).build();
    for (bytes, fitting) in [(1, 10), (30_000, 3)] {
        proxy.set(Link::Stalled);
        let hand_over =
            || producer.pipeline(Message::bytes(vec![0; bytes]).to_queue(&queue)).now_or_never();
        let verdicts: Vec<_> = std::iter::from_fn(hand_over).take(20).collect();
        assert_eq!(verdicts.len(), fitting);
        proxy.restore();
        for verdict in verdicts {
            verdict.unwrap().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_large_batch_ends_soon_when_the_broker_is_gone() {
    let (_sandbox, queue, proxy, builder) = behind_proxy().await;
    proxy.set(Link::Cut);
    let producer = builder.max_in_flight(2).timeout(seconds(1)).build();
    let batch = producer.publish_batch((0..10_000).map(|_| Message::bytes("x").to_queue(&queue)));
    let verdicts = soon("the batch", batch).await;
    assert!(
        verdicts.iter().all(Result::is_err)
            && matches!(verdicts[9999], Err(PublishError::NotSent { .. }))
    );
}

#[tokio::test]
async fn closing_waits_for_verdicts_and_then_refuses() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) = (sandbox.queue("queue").await, sandbox.producer());
    let verdict = producer.pipeline(Message::bytes("x").to_queue(&queue)).await.unwrap();
    producer.close().await;
    assert!(matches!(verdict.now_or_never(), Some(Ok(()))));
    assert!(matches!(
        producer.publish(Message::bytes("x").to_queue(&queue)).await,
        Err(PublishError::NotSent { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_memory_alarm_publishes_fail_in_time_and_consuming_goes_on() {
    let servers = Servers::take_turn().await;
    let rabbit = servers.start("rabbitmq", &[]).await;
    let (sandbox, second) = (Sandbox::on(&rabbit.url()).await, Sandbox::on(&rabbit.url()).await);
    let (work, other) = (sandbox.queue("work").await, sandbox.queue("other").await);
    sandbox.send((0..100).map(|_| Message::bytes("x").to_queue(&work))).await;
    let (blocked, bystander) =
        (sandbox.producer_builder().timeout(seconds(2)).build(), second.producer());
    for producer in [&blocked, &bystander] {
        producer.publish(Message::bytes("x").to_queue(&other)).await.unwrap();
    }

    rabbit.memory_alarm(true).await;
    let publishes =
        (0..50).map(|_| blocked.publish(Message::bytes(vec![0; 1 << 20]).to_queue(&other)));
    for verdict in soon("the deadlines", futures_util::future::join_all(publishes)).await {
        let error = verdict.unwrap_err().to_string();
        assert!(error.contains("blocked") || error.contains("outcome unknown"), "{error}");
    }
    let channel = sandbox.broker.links().consuming().channel().await.unwrap();
    for _ in 0..100 {
        let delivery = channel.get(&work).await.unwrap().unwrap();
        channel.ack(delivery.tag, false).await.unwrap();
    }
    soon("the close", async { tokio::join!(blocked.close(), sandbox.broker.close()) }).await;

    rabbit.memory_alarm(false).await;
    bystander.publish(Message::bytes("x").to_queue(&other)).await.unwrap();
    assert_eq!(second.depth(&work).await, 0);
}

#[tokio::test]
async fn a_refused_resend_leaves_the_outcome_unknown() {
    let (sandbox, _, proxy, builder) = behind_proxy().await;
    let full = sandbox.queue_with("full", |name| Queue::classic(name).max_length(1)).await;
    let producer = builder.build();
    producer.publish(Message::bytes("fills it").to_queue(&full)).await.unwrap();
    for queue in [full, sandbox.name("missing")] {
        proxy.set(Link::Swallowing);
        let body = unique("in doubt");
        let verdict =
            producer.pipeline(Message::bytes(body.clone()).to_queue(queue)).await.unwrap();
        eventually("it is on the wire", async || proxy.count_sent(&body) == 1).await;
        proxy.interrupt().await;
        let verdict = soon("the verdict", verdict).await;
        assert!(matches!(verdict, Err(PublishError::Unknown { .. })), "{verdict:?}");
        producer.publish(Message::bytes("x").to("amq.fanout", "").mandatory(false)).await.unwrap();
    }
}
