use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test]
async fn each_outcome_takes_its_own_way_on_a_quorum_queue() {
    each_outcome_takes_its_own_way(Queue::new).await;
}

#[tokio::test]
async fn each_outcome_takes_its_own_way_on_a_classic_queue() {
    each_outcome_takes_its_own_way(Queue::classic).await;
}

async fn each_outcome_takes_its_own_way(describe: fn(String) -> Queue) {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue_with("work", describe).await, Runs::default());
    let handler = runs.of(async |delivery| match &*delivery.message().id {
        "error" => "ten".parse::<u32>().map(drop).map_err(Failure::from),
        "panic" => panic!("boom"),
        "hang" => std::future::pending().await,
        "fatal" => Err(Failure::fatal("x".repeat(1 << 20))),
        "discard" => Err(Failure::discard("spam")),
        "requeue" => Err(Failure::requeue("again")),
        "later" if delivery.retry_count() == 0 => Err(Failure::retry_after(seconds(1), "429")),
        _ => Ok(()),
    });
    let ids = ["error", "panic", "hang", "fatal", "discard", "requeue", "later", "done"];
    sandbox.send(ids.map(|id| message(&queue, id))).await;
    let running = start(consumer(&sandbox, &queue).handler_timeout(millis(100)), handler);

    let mut letters = dead_letters(&sandbox, &queue, 5).await;
    let record = runs.until_done(2).await;
    running.stop().await;
    assert_eq!(ids.map(|id| record.retry_counts(id).len()), [4, 4, 4, 1, 1, 4, 2, 1]);
    let later: Vec<_> =
        record.started.iter().filter(|(run, _)| run.message().id == "later").collect();
    assert!(later[1].1 - later[0].1 >= seconds(1));

    letters.sort_by_key(|letter| letter.message().id.clone());
    let exhausted = Cause::RetriesExhausted;
    let expected = [
        (exhausted, "invalid digit"),
        (Cause::Fatal, "xxx"),
        (exhausted, "timed out"),
        (exhausted, "boom"),
        (exhausted, "again"),
    ];
    for (letter, (cause, reason)) in
        letters.iter().map(|letter| letter.dead_letter().unwrap()).zip(expected)
    {
        assert!(
            letter.cause == cause && letter.reason.contains(reason) && letter.queue == queue,
            "{letter:?}"
        );
    }
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn waits_follow_the_steps_and_the_header_counts_them() {
    let sandbox = Sandbox::new().await;
    let (queue, runs, steps) =
        (sandbox.queue("work").await, Runs::default(), [millis(300), millis(0), millis(700)]);
    sandbox.send([message(&queue, "a")]).await;
    let _running = start(consumer(&sandbox, &queue).retry(Retry::steps(steps)), runs.failing());

    let dead = sandbox.tap(&dlq(&queue)).await.next().await;
    let record = runs.now();
    assert_eq!(
        (record.retry_counts("a"), dead.headers.integer("x-retry-count")),
        (vec![0, 1, 2, 3], Some(3))
    );
    assert!(record.started.windows(2).zip(steps).all(|(pair, wait)| pair[1].1 - pair[0].1 >= wait));
    assert_eq!(dead.headers.text("surehop-dead-reason"), Some("it failed"));
    assert_eq!(dead.headers.text("surehop-origin-routing-key"), Some(&*queue));
}

#[tokio::test]
async fn a_retry_reaches_only_its_own_queue_and_looks_like_the_original() {
    let sandbox = Sandbox::new().await;
    let (exchange, resize, audit) =
        (sandbox.name("pictures"), sandbox.queue("resize").await, sandbox.queue("audit").await);
    let topology = Topology::new().exchange(Exchange::topic(&exchange));
    sandbox
        .declare(topology.bind(&exchange, "picture.#", &resize).bind(
            &exchange,
            "picture.#",
            &audit,
        ))
        .await;
    let sent = Message::bytes("cat")
        .to(&exchange, "picture.uploaded")
        .header("size", 7u16)
        .ordering_key("k")
        .correlation_id("c");
    sandbox.send([sent.clone()]).await;

    let runs = Runs::default();
    let handler = runs.of(
        async |delivery| if delivery.retry_count() < 2 { Err("not yet".into()) } else { Ok(()) },
    );
    let _running = start(consumer(&sandbox, &resize), handler);
    let record = runs.until_done(1).await;
    assert_eq!(record.started.iter().map(|(run, _)| run.message()).collect::<Vec<_>>(), [&sent; 3]);
    assert!(
        record
            .started
            .iter()
            .all(|(run, _)| run.dead_letter().is_none() && run.deaths().is_empty())
    );
    assert_eq!(sandbox.tap(&audit).await.rest().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn old_x_death_headers_and_another_users_id_do_not_stop_retries() {
    let broker = ManagedBroker::vhost().await;
    let login = async |user: &str| Sandbox::on(&broker.login(user, [".*"; 3]).await).await;
    let (sender, worker) = (login("sender").await, login("worker").await);
    let (queue, runs) = (worker.queue("work").await, Runs::default());

    sender.send([message(&queue, "expired").expires_after(millis(1))]).await;
    let expired = worker.tap(&dlq(&queue)).await.next().await.message;
    assert!(expired.headers.get("x-death").is_some());
    let mut signed = message(&queue, "signed")
        .header("CC", vec![HeaderValue::from("nowhere")])
        .expires_after(PATIENCE);
    signed.properties.user_id = Some("sender".into());
    sender
        .send([
            expired.to_queue(&queue),
            message(&queue, "plain"),
            message(&queue, "delayed").delay(millis(200)),
            signed,
        ])
        .await;

    let _running = start(
        consumer(&worker, &queue).retry(Retry::fixed(seconds(1)).max_retries(5)),
        runs.failing(),
    );
    worker.until_depth(&dlq(&queue), 4).await;
    let admin = QueueAdmin::new(&worker.broker);
    assert_eq!(admin.pass(dlq(&queue)).replay().await.unwrap().done, 4);
    runs.until_started(48).await;
    let letters = dead_letters(&worker, &queue, 4).await;
    for id in ["expired", "plain", "delayed", "signed"] {
        assert_eq!(runs.now().retry_counts(id), [0, 1, 2, 3, 4, 5].repeat(2), "{id}");
    }
    assert!(
        letters.iter().all(|letter| letter.dead_letter().unwrap().cause == Cause::RetriesExhausted)
    );
    let signed = letters.iter().find(|letter| letter.message().id == "signed").unwrap();
    assert_eq!(signed.message().headers.text("surehop-origin-user-id"), Some("sender"));
    let log = broker.server.process().output();
    assert!(!log.contains("cycle") && !log.contains("user_id"), "{log}");
}

#[tokio::test]
async fn a_retry_into_a_full_queue_does_not_stop_it_draining() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (
        sandbox.queue_with("work", |name| Queue::classic(name).max_length(1)).await,
        Runs::default(),
    );
    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    let opened = gate.clone();
    let handler = runs.of(move |delivery| {
        let opened = opened.clone();
        async move {
            if delivery.message().id != "first" || delivery.retry_count() > 0 {
                return Ok(());
            }
            opened.notified().await;
            Err(Failure::requeue("again"))
        }
    });
    let _running = start(consumer(&sandbox, &queue).prefetch(1), handler);
    sandbox.send([message(&queue, "first")]).await;
    runs.until_started(1).await;
    sandbox.send([message(&queue, "fills the queue")]).await;
    gate.notify_one();
    // Were the original left unacked until its copy fits, prefetch would keep the queue full for ever.
    assert_eq!(runs.until_done(1).await.done[0], "fills the queue");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delay_that_a_policy_cuts_short_is_not_run_early() {
    let broker = ManagedBroker::vhost().await;
    broker.set_policy(r"\.(level|tier)\.", r#"{"message-ttl": 300}"#).await;
    let (sandbox, runs, wait) = (&broker.sandbox, Runs::default(), millis(5120));
    let (plain, ordered) = (sandbox.name("plain"), sandbox.name("ordered"));
    let running = [consumer(sandbox, &plain), consumer(sandbox, &ordered).skip_dead_letters()]
        .map(|consumer| start(consumer, runs.succeeding()));
    for one in &running {
        one.until(ConsumerStatus::Consuming).await;
    }
    let sent = tokio::time::Instant::now();
    sandbox.send([&plain, &ordered].map(|queue| message(queue, "ladder").delay(wait))).await;
    sandbox.producer_with_tier(wait).publish(message(&plain, "tier").delay(wait)).await.unwrap();
    for (run, at) in runs.until_done(3).await.started {
        // The stamp is in whole milliseconds.
        assert!(at - sent >= wait - millis(1) && run.retry_count() == 0, "{:?}", at - sent);
    }
}

#[tokio::test]
async fn a_senders_wrong_clock_adds_no_more_than_the_delay() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let stamped = message(&queue, "x")
        .header("surehop-delay-due", i64::MAX)
        .header("surehop-delay-length", 1500);
    sandbox.send([stamped]).await;
    let _running = start(consumer(&sandbox, &queue), runs.succeeding());
    assert!(runs.until_done(1).await.started[0].0.message().headers.is_empty());
}
