//! When two messages are the same.

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

/// Sends duplicates, and other messages with their id. `running` must take one message at a time.
async fn duplicates_are_skipped_and_reused_ids_parked(
    sandbox: &Sandbox,
    (exchange, queue): (String, String),
    runs: &Runs,
) {
    let refunds = sandbox.name("refunds");
    let routes = Topology::new().exchange(Exchange::fanout(&refunds)).bind(&refunds, "", &queue);
    sandbox.declare(routes.bind(&exchange, "paid", &queue)).await;
    let created = || Message::bytes("7").id("order-7").to(&exchange, "created");
    let mut other_body = created();
    other_body.body = "8".into();
    let duplicates = [created().header("traceparent", "another"), created().to_queue(&queue)];
    let others = [
        other_body,
        created().to(&exchange, "paid"),
        created().to(&refunds, "created"),
        created().message_type("refund"),
        created().ordering_key(8),
        created().id(""),
    ];
    let last = message(&queue, "last");
    sandbox.send([created()].into_iter().chain(duplicates).chain(others).chain([last])).await;

    assert_eq!(runs.until_done(2).await.done, ["order-7", "last"]);
    let parked = dead_letters(sandbox, &queue, 6).await;
    let reasons = Vec::from_iter(parked.iter().map(|one| &*one.dead_letter().unwrap().reason));
    assert_eq!(reasons.iter().filter(|reason| reason.starts_with("reused id")).count(), 5);
    assert!(reasons.iter().any(|reason| reason.contains("has no id")), "{reasons:?}");
}

#[tokio::test]
async fn redis_tells_a_duplicate_from_a_reused_id() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let route = sandbox.route("created").await;
    let consumer = consumer(&sandbox, &route.1).concurrency(1).prefetch(1);
    let _running = start(consumer.dedupe(redis().await), runs.succeeding());
    duplicates_are_skipped_and_reused_ids_parked(&sandbox, route, &runs).await;
}

#[tokio::test]
async fn the_inbox_tells_a_duplicate_from_a_reused_id() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (db, route) =
        (TestDatabase::migrated(Engine::Postgres).await, sandbox.route("created").await);
    let inbox = Inbox::new(&sqlx::PgPool::connect(&db.url).await.unwrap(), "billing");
    let recording = std::sync::Arc::new(runs.succeeding());
    let handler = inbox.handler(move |_, delivery| {
        let recording = recording.clone();
        async move { recording.handle(delivery).await }
    });
    let _running = start(consumer(&sandbox, &route.1).concurrency(1), handler);
    duplicates_are_skipped_and_reused_ids_parked(&sandbox, route, &runs).await;
}

#[tokio::test]
async fn three_reminders_from_one_message_all_run() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue("mail").await;
    let _running = start(consumer(&sandbox, &queue).dedupe(redis().await), runs.succeeding());
    let reminder = Message::bytes("pay").to_queue(&queue);
    sandbox.send([10, 20, 30].map(|delay| reminder.clone().delay(millis(delay)))).await;
    assert_eq!(runs.until_done(3).await.distinct_done(), 3);
}

#[tokio::test]
async fn a_dead_letter_that_exists_twice_runs_once_however_often_it_is_edited() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue("work").await;
    sandbox.send([message(&dlq(&queue), "broken"), message(&dlq(&queue), "broken")]).await;
    for left in [2, 1] {
        sandbox.until_depth(&dlq(&queue), left).await;
        let pass = QueueAdmin::new(&sandbox.broker).pass(dlq(&queue));
        assert_eq!(pass.replay_edited("mended").await.unwrap().done, 1);
    }
    sandbox.send([message(&queue, "last")]).await;
    let consumer = consumer(&sandbox, &queue).concurrency(1).prefetch(1);
    let _running = start(consumer.dedupe(redis().await), runs.succeeding());
    assert_eq!(runs.until_done(2).await.done[1], "last");
}

#[tokio::test]
async fn a_redis_that_evicts_is_refused_at_the_start() {
    let (sandbox, servers) = (Sandbox::new().await, Servers::take_turn().await);
    let evicting = ["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"];
    let server = servers.start("redis", &evicting).await;
    let (queue, redis) =
        (sandbox.queue("work").await, Redis::connect(&server.url()).await.unwrap());
    let running = start(consumer(&sandbox, &queue).dedupe(redis), Runs::default().succeeding());
    let error = running.result().await.unwrap_err().to_string();
    assert!(error.contains("volatile-lru") && error.contains("noeviction"), "{error}");
}
