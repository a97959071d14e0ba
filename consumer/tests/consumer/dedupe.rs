use std::io::{Read, Write};

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

fn dedupe(redis: &Redis) -> Dedupe {
    Dedupe::new(redis).lease(seconds(1)).retention(PATIENCE * 2)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_or_a_failure_does_not_mark_a_message_as_done() {
    let sandbox = Sandbox::new().await;
    let (queue, runs, redis) = (sandbox.queue("work").await, Runs::default(), redis().await);
    let crashing = start(consumer(&sandbox, &queue).dedupe(dedupe(&redis)), runs.gated().0);
    sandbox.send([message(&queue, "pay-1")]).await;
    runs.until_started(1).await;

    let handler = runs.of(async |pay| {
        if pay.0 == "pay-2" && pay.retry_count() == 0 { Err("once".into()) } else { Ok(()) }
    });
    let survivor = start(consumer(&sandbox, &queue).dedupe(dedupe(&redis)), handler);
    drop(crashing);
    runs.until_done(1).await;
    sandbox.send([message(&queue, "pay-2")]).await;
    runs.until_done(2).await;
    survivor.stop().await;

    sandbox.send(["pay-1", "pay-2", "last"].map(|id| message(&queue, id))).await;
    let _next =
        start(consumer(&sandbox, &queue).dedupe(dedupe(&redis)).concurrency(1), runs.succeeding());
    let record = runs.until_done(3).await;
    assert_eq!(record.done, ["pay-1", "pay-2", "last"]);
    assert_eq!([record.retry_counts("pay-1"), record.retry_counts("pay-2")], [[0, 0], [0, 1]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_meets_a_live_claim_is_put_off_and_runs_if_the_first_fails() {
    let sandbox = Sandbox::new().await;
    let (queue, runs, redis) = (sandbox.queue("work").await, Runs::default(), redis().await);
    let handler = || {
        runs.of(async |copy| {
            if copy.0 == "second" {
                return Ok(());
            }
            sleep(seconds(3)).await; // Three leases.
            Err(Failure::discard("it did not work"))
        })
    };
    let both = [(); 2].map(|()| {
        start(consumer(&sandbox, &queue).retry(Retry::none()).dedupe(dedupe(&redis)), handler())
    });
    sandbox.send([message(&queue, "first").id("pay-3")]).await;
    runs.until_started(1).await;
    sandbox.send([message(&queue, "second").id("pay-3")]).await;

    let record = runs.until_done(1).await;
    assert_eq!((record.retry_counts("pay-3"), record.most_at_once), (vec![0, 0], 1));
    for running in both {
        running.stop().await;
    }
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn a_business_key_tells_duplicates_within_one_queue_until_it_is_forgotten() {
    let sandbox = Sandbox::new().await;
    let (billing, audit, redis) =
        (sandbox.queue("billing").await, sandbox.queue("audit").await, redis().await);
    let by_order = dedupe(&redis).key(|order: &Delivery<(String, u32)>| order.0.clone());
    let handle = async |queue: &str, dedupe: &Dedupe, orders: &[&str]| {
        let runs = Runs::default();
        let last = unique("last");
        let orders = orders.iter().copied().chain([&*last]);
        let orders = orders.map(|order| Message::json(&(order, 1)).unwrap().to_queue(queue));
        sandbox.send(orders.enumerate().map(|(n, message)| message.id(n))).await;
        let running =
            start(consumer(&sandbox, queue).dedupe(dedupe.clone()).prefetch(1), runs.succeeding());
        runs.until("the last", |record| {
            record
                .started
                .iter()
                .any(|(run, _)| run.0.as_ref().windows(4).any(|word| word == b"last"))
        })
        .await;
        running.stop().await;
        runs.now().started.len() - 1
    };
    assert_eq!(handle(&billing, &by_order, &["7", "8", "7"]).await, 2);
    assert_eq!(handle(&audit, &by_order, &["7"]).await, 1);

    let brief = by_order.retention(millis(100));
    assert_eq!(handle(&billing, &brief, &["9"]).await, 1);
    sleep(millis(101)).await;
    assert_eq!(handle(&billing, &brief, &["9", "8"]).await, 1);
}

fn has_other_clients(redis: &Server) -> bool {
    let mut link = std::net::TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
    link.write_all(b"INFO clients\r\nQUIT\r\n").unwrap();
    let mut info = String::new();
    link.read_to_string(&mut info).unwrap();
    !info.contains("connected_clients:1\r")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redis_outage_uses_no_retries_and_is_never_read_as_a_duplicate() {
    let (servers, sandbox) = (Servers::take_turn().await, Sandbox::new().await);
    let mut server = servers.start("redis", &["--timeout", "1"]).await;
    let redis = Redis::connect(&server.url()).await.unwrap().timeout(millis(300));
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let (handler, gate) = runs.gated();
    let running =
        start(consumer(&sandbox, &queue).retry(Retry::none()).dedupe(dedupe(&redis)), handler);
    let send =
        async |round| sandbox.send((0..100).map(|n| message(&queue, format!("{round}-{n}")))).await;
    // An outage lasts for three leases.
    let outage = || sleep(seconds(3));

    // Down between the handlers' success and their marks, and for the claims behind them.
    send(1).await;
    runs.until_started(16).await;
    server.stop().await;
    gate.add_permits(1000);
    outage().await;
    assert_eq!(runs.now().started.len(), 16, "by default, messages wait");
    server.start().await;
    runs.until_done(100).await;

    server.process().signal(Signal::SIGSTOP);
    send(2).await;
    running.until(ConsumerStatus::Waiting).await;
    outage().await;
    assert_eq!(runs.now().started.len(), 100, "a Redis that is silent lets nothing run");
    server.process().signal(Signal::SIGCONT);
    runs.until_done(200).await;

    eventually("Redis has closed the idle connection", async || !has_other_clients(&server)).await;
    send(3).await;
    runs.until_done(300).await;
    running.stop().await;

    server.process().signal(Signal::SIGSTOP);
    let unchecked = start(
        consumer(&sandbox, &queue).dedupe(dedupe(&redis).on_outage(RedisOutage::RunUnchecked)),
        runs.succeeding(),
    );
    send(4).await;
    let record = runs.until_done(400).await;
    unchecked.stop().await;
    assert_eq!((record.started.len(), record.distinct_done()), (400, 400));
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_wait_for_a_full_redis_on_one_connection() {
    let servers = Servers::take_turn().await;
    let (server, sandbox) =
        (servers.start("redis", &["--maxmemory", "1"]).await, Sandbox::new().await);
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let redis = Redis::connect(&server.url()).await.unwrap();
    let count = async |name: &str| -> u32 {
        let info: String = redis.command(::redis::cmd("INFO").arg("stats")).await.unwrap();
        info.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
    };
    let connections = count("total_connections_received:").await;
    sandbox.send((0..10).map(|n| message(&queue, n))).await;
    let running = start(consumer(&sandbox, &*queue).dedupe(&redis), runs.succeeding());
    running.until(ConsumerStatus::Waiting).await;
    eventually("it has tried again", async || count("total_error_replies:").await > 40).await;
    assert_eq!(count("total_connections_received:").await, connections);

    redis.command::<()>(::redis::cmd("CONFIG").arg(&["SET", "maxmemory", "0"])).await.unwrap();
    assert!(runs.until_done(10).await.started.iter().all(|(run, _)| run.retry_count() == 0));
}
