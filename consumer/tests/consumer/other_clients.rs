use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

async fn pika(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/consumer/pika_peer.py");
    Process::succeed(python().args(["-Wignore", script]).arg(amqp_url()).args(arguments)).await
}

#[tokio::test]
async fn whatever_pika_sends_is_handled_retried_and_parked_as_it_came() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    pika(&["send", &queue]).await;
    let by_body = |delivery: &Delivery<Raw>| delivery.0.escape_ascii().to_string();
    let dedupe = Dedupe::new(&redis().await).retention(PATIENCE).key(by_body);
    let running = start(
        consumer(&sandbox, &queue).retry(Retry::fixed(millis(1)).max_retries(1)).dedupe(dedupe),
        runs.failing(),
    );

    let letters = dead_letters(&sandbox, &queue, 5).await;
    let letter = |body: &str| letters.iter().find(|letter| letter.0 == body).unwrap();
    let record = runs.now();
    let runs_of = |body: &str| {
        Vec::from_iter(record.started.iter().filter(|(run, _)| run.0 == body).map(|(run, _)| run))
    };
    assert_eq!(
        ["bare", "typed", "odd counts", "unsendable"].map(|body| runs_of(body).len()),
        [4, 2, 2, 2]
    );
    assert_eq!(letter("bare").message().id, "");

    let typed = runs_of("typed")[0].message();
    assert_eq!(
        typed.headers.get("decimal"),
        Some(&HeaderValue::Decimal { scale: 2, digits: 1999 })
    );
    assert_eq!(
        (typed.headers.integer("long"), typed.ordering_key.as_deref()),
        (Some(1 << 40), Some("42"))
    );
    assert_eq!(letter("typed").message().headers, typed.headers);
    assert_eq!(letter("typed").message().properties.app_id.as_deref(), Some("pika"));
    // No copy of it can be published, so the broker parks it.
    assert_eq!(letter("unsendable").dead_letter().unwrap().cause, Cause::Rejected);
    running.stop().await;
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn pika_reads_what_surehop_sends_as_plain_amqp() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("out", Queue::classic).await;
    let message =
        Message::json(&[1]).unwrap().to_queue(&queue).id("m-1").ordering_key("k").message_type("T");
    sandbox
        .send([message
            .header("n", 7)
            .header("text", "é")
            .header("bytes", vec![255])
            .header("flag", true)])
        .await;
    assert_eq!(
        pika(&["receive", &queue]).await.trim(),
        r"b'[1]' m-1 application/json T 2 {'bytes': b'\xff', 'flag': True, 'n': 7, 'surehop-ordering-key': 'k', 'text': '\xe9'}"
    );
}

#[test]
fn any_x_death_header_is_read_without_a_panic() {
    fn any_value(rng: &mut fastrand::Rng, depth: u32) -> HeaderValue {
        let names = ["reason", "queue", "exchange", "routing-keys", "count", "time"];
        match rng.u8(..if depth == 0 { 4 } else { 8 }) {
            0 | 1 => ["expired", "maxlen", ""][rng.usize(..3)].into(),
            2 => rng.i64(..).into(),
            3 => HeaderValue::Timestamp(rng.u64(..)),
            4 => HeaderValue::Array((0..rng.u8(..3)).map(|_| any_value(rng, depth - 1)).collect()),
            _ => HeaderValue::Table(
                names.into_iter().map(|name| (name, any_value(rng, depth - 1))).collect(),
            ),
        }
    }
    let read = (0..2000).filter(|&seed| {
        let deaths = vec![any_value(&mut fastrand::Rng::with_seed(seed), 2)];
        let delivery = Delivery::<Raw>::new(Message::bytes("").header("x-death", deaths)).unwrap();
        assert_eq!(
            delivery.dead_letter().map(|letter| letter.cause),
            delivery.deaths().first().map(|death| death.cause)
        );
        delivery.dead_letter().is_some()
    });
    assert!(read.count() > 0);
}

#[tokio::test]
async fn a_message_that_no_copy_could_hold_is_parked_with_less_and_the_consumer_goes_on() {
    use lapin::types::{AMQPValue, FieldTable};
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("theirs", Queue::classic).await;
    let channel = sandbox.channel().await;
    for (id, bytes, count) in [("fits", 130_000, 1), ("too large", 130_950, 1), ("many", 115, 1040)]
    {
        let mut headers = FieldTable::default();
        for n in 0..count {
            headers.insert(format!("h{n}").into(), AMQPValue::LongString("x".repeat(bytes).into()));
        }
        let properties =
            lapin::BasicProperties::default().with_message_id(id.into()).with_headers(headers);
        channel
            .basic_publish(
                "".into(),
                queue.as_str().into(),
                Default::default(),
                b"body",
                properties,
            )
            .await
            .unwrap();
    }
    pika(&["send", &queue]).await;

    let tuned = consumer(&sandbox, Queue::existing(&queue)).retry(Retry::none());
    let running = start(tuned, async |_: Delivery<Raw>| Err("e".repeat(4000).into()));
    eventually("the dead-letter queue is declared", async || {
        assert_ne!(running.control.status(), ConsumerStatus::Stopped);
        sandbox
            .broker
            .declarer()
            .has(&Topology::new().queue(Queue::existing(dlq(&queue))))
            .await
            .unwrap()
    })
    .await;
    let letters = sandbox.tap(&dlq(&queue)).await.take(8).await;
    let headers = |id: &str| {
        &letters.iter().find(|letter| letter.id == id && letter.body == "body").unwrap().headers
    };
    assert_eq!(headers("fits").text("h0").map(str::len), Some(130_000));
    assert_eq!(headers("too large").text("surehop-omitted"), Some("h0"));
    assert!(headers("many").iter().len() > 800);
    assert!(
        letters.iter().all(|letter| letter
            .headers
            .text("surehop-dead-reason")
            .unwrap()
            .starts_with("eee"))
    );
    running.stop().await;
}

#[tokio::test]
async fn a_retry_count_of_any_type_is_counted() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let twos = [
        HeaderValue::Decimal { scale: 0, digits: 2 },
        HeaderValue::Decimal { scale: 2, digits: 200 },
        2.0_f32.into(),
        2.0_f64.into(),
        " 2.0".into(),
        b"2"[..].into(),
    ];
    sandbox.send(twos.map(|two| message(&queue, "x").header("x-retry-count", two))).await;
    let _running = start(consumer(&sandbox, &queue), runs.succeeding());
    assert_eq!(runs.until_done(6).await.retry_counts("x"), [2; 6]);
}

#[tokio::test]
async fn amqplib_declares_as_the_docs_say_and_sends_no_message_id() {
    let sandbox = Sandbox::new().await;
    let blocks = include_str!("../../../docs/wire.md").split("```");
    let declarations = blocks.filter_map(|block| block.strip_prefix("js")).last().unwrap();
    let peer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/consumer/amqplib_peer.js");
    for queue in [sandbox.queue("ours").await, sandbox.name("theirs")] {
        Process::succeed(node().args([peer, &sandbox.url, &queue, declarations])).await;
        let topology = Topology::new().queue(Queue::new(&queue));
        assert_eq!(sandbox.broker.declare(&topology).await.unwrap(), []);
        let arrived = sandbox.tap(&queue).await.next().await;
        assert!(arrived.id.is_empty() && arrived.properties.transient, "{arrived:?}");
    }
}
