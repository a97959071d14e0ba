use futures_util::future::join_all;
use surehop_producer::*;
use surehop_testkit::*;

#[tokio::test]
async fn a_message_arrives_with_all_that_it_was_given() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    let mut message = Message::json(&[1, 2]).unwrap().to(&exchange, "created").ordering_key(7);
    message = message
        .header("n", 1u8)
        .header("bytes", vec![0, 255])
        .correlation_id("c")
        .message_type("T");
    message = message.expires_after(PATIENCE);
    (message.properties.timestamp, message.properties.reply_to) =
        (Some(1_700_000_000), Some("replies".into()));

    sandbox.producer().publish(message.clone()).await.unwrap();
    let mut arrived = sandbox.tap(&queue).await.next().await.message;
    arrived.headers.remove("x-delivery-count");
    assert!(arrived.headers.remove("surehop-expires-at").is_some());
    assert!(arrived.headers.remove("surehop-sent-at").is_some());
    assert_eq!(arrived, message);
    assert_eq!(&message.id[14..15], "7", "the id is a UUIDv7");
}

#[tokio::test]
async fn an_unroutable_message_is_an_error_that_names_its_route() {
    let sandbox = Sandbox::new().await;
    let (exchange, _) = sandbox.route("created").await;
    let (producer, typo) = (sandbox.producer(), Message::bytes("x").to(&exchange, "creatd"));

    let error = producer.publish(typo.clone()).await.unwrap_err();
    assert!(matches!(error, PublishError::Unroutable { .. }));
    assert!(
        error.to_string().contains(&exchange) && error.to_string().contains("creatd"),
        "{error}"
    );
    producer.publish(typo.mandatory(false)).await.unwrap();
}

/// 200 good publishes with `bad` in their midst, all at once.
async fn among_good_ones(producer: &Producer, good: &Message, bad: Message) -> PublishError {
    let mut messages: Vec<_> = (0..200).map(|n| good.clone().id(n)).collect();
    messages.insert(100, bad);
    let mut verdicts =
        join_all(messages.into_iter().map(|message| producer.publish(message))).await;
    let error = verdicts.remove(100).unwrap_err();
    verdicts.into_iter().for_each(Result::unwrap);
    producer.publish(good.clone().id("last")).await.unwrap();
    error
}

#[tokio::test]
async fn a_missing_exchange_fails_only_its_own_publish_and_duplicates_nothing() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    let (good, bad) = (
        Message::bytes("x").to(&exchange, "created"),
        Message::bytes("x").to(sandbox.name("none"), "k"),
    );

    let error = among_good_ones(&sandbox.producer(), &good, bad).await;
    assert!(matches!(error, PublishError::ExchangeNotFound { .. }), "{error}");
    sandbox.until_depth(&queue, 201).await;
}

#[tokio::test]
async fn a_publish_that_closes_the_channel_is_told_from_its_neighbours() {
    let sandbox = Sandbox::new().await;
    let (queue, doomed, producer) =
        (sandbox.queue("queue").await, sandbox.name("doomed"), sandbox.producer());
    let good = Message::bytes("x").to_queue(&queue);
    let mut impostor = good.clone();
    impostor.properties.user_id = Some("someone else".into());
    let error = among_good_ones(&producer, &good, impostor).await;
    assert!(
        matches!(&error, PublishError::Forbidden { reason, .. } if reason.contains("user_id")),
        "{error}"
    );
    sandbox.tap(&queue).await.take_distinct(201).await;

    sandbox.declare(Topology::new().exchange(Exchange::fanout(&doomed))).await;
    let to_doomed = Message::bytes("x").to(&doomed, "").mandatory(false);
    producer.publish(to_doomed.clone()).await.unwrap();
    sandbox.channel().await.exchange_delete(doomed.into(), Default::default()).await.unwrap();
    let error = among_good_ones(&producer, &good, to_doomed).await;
    assert!(matches!(error, PublishError::ExchangeNotFound { .. }), "{error}");
}

#[tokio::test]
async fn whatever_is_past_a_limit_is_refused_by_name_and_harms_no_other() {
    let sandbox = Sandbox::new().await;
    let longest_key = "é".repeat(127) + "k";
    let (exchange, queue) = sandbox.route("created").await;
    sandbox.declare(Topology::new().bind(&exchange, &longest_key, &queue)).await;
    let (producer, good) = (sandbox.producer(), Message::bytes("x").to(&exchange, &longest_key));
    let nested = (0..100).fold(HeaderValue::Null, |inner, _| vec![inner].into());

    let cases = [
        (good.clone().correlation_id("c".repeat(256)), "correlation id", "255"),
        (good.clone().id("i".repeat(300)), "message id", "255"),
        (good.clone().to(&exchange, "é".repeat(128)), "routing key", "255"),
        (good.clone().to("a\0b", "k"), "exchange", "NUL"),
        (good.clone().header("h".repeat(256), 1), "header name", "255"),
        (good.clone().header("big", "v".repeat(128 << 10)), "headers", "98304"),
        (good.clone().header("deep", nested), "header", "16 levels"),
        (good.clone().header("nan", f64::NAN), "header", "finite"),
        (Message::bytes(vec![0; (16 << 20) + 1]).to_queue(&queue), "body", "16777216"),
        (good.clone().delay(std::time::Duration::MAX), "delay", "490 days"),
        (good.clone().delay(seconds(1)).expires_after(seconds(5)), "expiration", "outbox timer"),
        (good.clone().delay(seconds(1)).timer_key("t"), "timer key", "outbox"),
        (Message::bytes("nowhere"), "destination", "none"),
    ];
    let verdicts = producer
        .publish_batch(cases.iter().flat_map(|(bad, ..)| [bad.clone(), good.clone()]))
        .await;
    for ((_, field, limit), pair) in cases.iter().zip(verdicts.chunks(2)) {
        let [Err(PublishError::Invalid(error)), Ok(())] = pair else { panic!("{field}: {pair:?}") };
        assert!(error.field == *field && error.problem.contains(limit), "{error}");
    }
    sandbox.until_depth(&queue, cases.len() as u32).await;
    producer.publish(good.header("big", "v".repeat(95 << 10))).await.unwrap();
}

#[tokio::test]
async fn a_full_queue_refuses() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) = (
        sandbox.queue_with("full", |name| Queue::classic(name).max_length(5)).await,
        sandbox.producer(),
    );
    for n in 0..8 {
        let verdict = producer.publish(Message::bytes("x").to_queue(&queue)).await;
        assert!(
            if n < 5 { verdict.is_ok() } else { matches!(verdict, Err(PublishError::Refused)) },
            "{n}: {verdict:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_return_fails_its_own_publish_even_among_identical_messages() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("bound").await;
    let producer = sandbox.producer();
    for (run, same_id) in [(1, false), (2, true)] {
        let tasks = (0..32).map(|task| {
            let (producer, exchange) = (producer.clone(), exchange.clone());
            tokio::spawn(async move {
                for n in (task..2000).step_by(32) {
                    let bound = (n + n / 32) % 2 == 0;
                    let message =
                        Message::bytes("x").to(&exchange, if bound { "bound" } else { "unbound" });
                    let verdict =
                        producer.publish(if same_id { message.id("same") } else { message }).await;
                    let right = if bound {
                        verdict.is_ok()
                    } else {
                        matches!(verdict, Err(PublishError::Unroutable { .. }))
                    };
                    assert!(right, "message {n}: {verdict:?}");
                }
            })
        });
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
        sandbox.until_depth(&queue, run * 1000).await;
    }
}

#[tokio::test]
async fn a_batch_keeps_its_order_and_gives_each_message_its_verdict() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("bound").await;
    let producer = sandbox.producer_builder().max_in_flight(50).build();
    let message = |n: usize| {
        Message::bytes(n.to_string())
            .to(&exchange, if n.is_multiple_of(7) { "unbound" } else { "bound" })
    };

    let verdicts = producer.publish_batch((0..700).map(message)).await;
    assert!(verdicts.iter().enumerate().all(|(n, verdict)| verdict.is_ok() == (n % 7 != 0)));
    let expected: Vec<_> = (0..700).filter(|n| n % 7 != 0).map(|n| n.to_string()).collect();
    assert_eq!(sandbox.tap(&queue).await.texts(600).await, expected);
}

#[tokio::test]
async fn a_dropped_verdict_does_not_carry_off_another_publishs_return() {
    let sandbox = Sandbox::new().await;
    let (exchange, _) = sandbox.route("bound").await;
    let producer = sandbox.producer();
    for _ in 0..200 {
        let abandoned =
            producer.pipeline(Message::bytes("x").to(&exchange, "bound")).await.unwrap();
        let unroutable =
            producer.pipeline(Message::bytes("x").to(&exchange, "unbound")).await.unwrap();
        tokio::task::yield_now().await;
        drop(abandoned);
        assert!(matches!(unroutable.await, Err(PublishError::Unroutable { .. })));
    }
}
