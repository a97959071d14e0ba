use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test]
async fn a_router_chooses_by_type_then_by_key_and_needs_no_broker() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let note = |label: &'static str| {
        with_state(seen.clone(), move |seen, number: Delivery<u32>| async move {
            seen.lock().unwrap().push((label, *number, number.retry_count()));
            Ok(())
        })
    };
    let router =
        Router::new().routing_key("created", note("key")).message_type("Refund", note("type"));
    let route = async |router: &Router, message| {
        router.handle(Delivery::<Raw>::new(message)?.with_retry_count(2)).await
    };
    let created = Message::json(&1).unwrap().to("orders", "created");

    route(&router, created.clone()).await.unwrap();
    route(&router, created.clone().message_type("Refund")).await.unwrap();
    let unknown = created.to("orders", "other");
    assert_eq!(route(&router, unknown.clone()).await.unwrap_err().kind(), FailureKind::Fatal);
    assert_eq!(
        route(&router, Message::bytes("x").to("orders", "created")).await.unwrap_err().kind(),
        FailureKind::Undecodable
    );
    route(&router.fallback(note("fallback")), unknown).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [("key", 1, 2), ("type", 1, 2), ("fallback", 1, 2)]);
}

#[tokio::test]
async fn a_router_matches_patterns_after_exact_keys() {
    let named =
        |name: &'static str| move |_: Delivery<Raw>| async move { Err(Failure::fatal(name)) };
    let router = Router::new()
        .routing_key("sub.*", named("one word"))
        .routing_key("sub.#", named("any words"))
        .routing_key("sub.ended", named("exact"));
    for (key, name) in [("sub.ended", "exact"), ("sub.paid", "one word"), ("sub.a.b", "any words")]
    {
        let delivery = Delivery::<Raw>::new(Message::bytes("").to("subs", key)).unwrap();
        assert_eq!(router.handle(delivery).await.unwrap_err().to_string(), name);
    }
}

#[test]
#[should_panic(expected = "two handlers for \"created\"")]
fn a_router_refuses_a_second_handler_for_one_key() {
    let handler = async |_: Delivery<Raw>| Ok(());
    drop(Router::new().routing_key("created", handler).routing_key("created", handler));
}

#[test]
fn a_delivery_gives_up_its_decoded_body() {
    let delivery = Delivery::<Vec<u32>>::new(Message::json(&[1, 2]).unwrap()).unwrap();
    assert_eq!(delivery.into_body(), [1, 2]);
}

fn start_batches(
    consumer: Consumer,
    size: usize,
    wait: u64,
    outcome: fn(&[Delivery<u32>]) -> BatchResult,
) -> (Running, Arc<Mutex<Vec<usize>>>) {
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let record = sizes.clone();
    let handler = move |batch: Vec<Delivery<u32>>| {
        record.lock().unwrap().push(batch.len());
        async move { outcome(&batch) }
    };
    (
        Running::new(
            consumer.control(),
            consumer.run_batches(size, millis(wait), handler, std::future::pending()),
        ),
        sizes,
    )
}

#[tokio::test]
async fn a_batch_fills_up_or_times_out_and_each_message_has_its_own_outcome() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..25).map(|n| message(&queue, n)).chain([message(&queue, "garbage")])).await;
    let outcome = |batch: &[Delivery<u32>]| {
        Ok(batch
            .iter()
            .map(|n| if **n == 7 { Err(Failure::fatal("seven")) } else { Ok(()) })
            .collect())
    };
    let (running, sizes) =
        start_batches(consumer(&sandbox, &queue).concurrency(1), 10, 3000, outcome);

    eventually("all are handled", async || sizes.lock().unwrap().iter().sum::<usize>() == 25).await;
    running.stop().await;
    assert_eq!(*sizes.lock().unwrap(), [10, 10, 5]);
    let mut parked: Vec<_> =
        dead_letters(&sandbox, &queue, 2).await.iter().map(|m| m.message().id.clone()).collect();
    parked.sort();
    assert_eq!(parked, ["7", "garbage"]);
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn a_batch_that_panics_or_miscounts_fails_all_its_messages() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let panics: fn(&[Delivery<u32>]) -> BatchResult = |_| panic!("boom");
    for (outcome, reason) in [(panics, "boom"), (|_| Ok(Vec::new()), "gave 0 outcomes")] {
        sandbox.send((0..3).map(|n| message(&queue, n))).await;
        let (running, _) =
            start_batches(consumer(&sandbox, &queue).retry(Retry::none()), 3, 1000, outcome);
        let letters = dead_letters(&sandbox, &queue, 3).await;
        assert!(letters.iter().all(|letter| letter.dead_letter().unwrap().reason.contains(reason)));
        running.stop().await;
    }
}

#[tokio::test]
async fn a_batch_is_timed_from_its_own_start() {
    let sandbox = Sandbox::new().await;
    let (queue, (started, mut starts)) =
        (sandbox.queue("work").await, tokio::sync::mpsc::unbounded_channel());
    let handler = move |batch: Vec<Delivery<u32>>| {
        started.send(batch.len()).unwrap();
        tokio::time::sleep(seconds(2)).map(move |()| Ok(vec![Ok(()); batch.len()]))
    };
    let tuned =
        consumer(&sandbox, &queue).concurrency(1).retry(Retry::none()).handler_timeout(seconds(3));
    let running = Running::new(
        tuned.control(),
        tuned.run_batches(10, millis(1), handler, std::future::pending()),
    );
    for n in 0..3 {
        sandbox.send([message(&queue, n)]).await;
        assert_eq!(soon("a batch", starts.recv()).await, Some(1));
    }
    running.stop().await;
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn every_instance_gets_a_broadcast_and_leaves_no_queue_behind() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let exchange = sandbox.name("news");
    let mut instances = Vec::new();
    for _ in 0..2 {
        let (broker, queue) =
            (Broker::connect(&sandbox.url).await.unwrap(), Queue::per_instance(&sandbox.prefix));
        let topology = Topology::new().exchange(Exchange::fanout(&exchange)).queue(queue.clone());
        broker.declare(&topology.bind(&exchange, "", queue.name())).await.unwrap();
        let handler =
            runs.of(async |news| if news.retry_count() == 0 { Err("once".into()) } else { Ok(()) });
        instances.push((
            start(Consumer::new(&broker, queue.name()).retry(Retry::fixed(millis(1))), handler),
            broker,
            queue,
        ));
    }
    sandbox.send([Message::bytes("x").to(&exchange, "")]).await;
    runs.until_done(2).await;

    for (running, broker, queue) in instances {
        running.stop().await;
        broker.close().await;
        for name in [queue.name(), queue.dead_letter_queue().name()] {
            let probe = Topology::new().queue(Queue::existing(name));
            eventually("it is gone", async || {
                !sandbox.broker.declarer().has(&probe).await.unwrap()
            })
            .await;
        }
    }
}
