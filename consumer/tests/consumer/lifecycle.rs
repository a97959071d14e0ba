use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn consumers_come_back_after_restarts_a_kill_and_a_silent_link() {
    let servers = Servers::take_turn().await;
    let mut rabbit = servers.start("rabbitmq", &[]).await;
    rabbit.rabbitmqctl(&["add_vhost", "second"]).await;
    rabbit.rabbitmqctl(&["set_permissions", "-p", "second", "guest", ".*", ".*", ".*"]).await;
    let (runs, mut group, mut sides) = (Runs::default(), ConsumerGroup::new(), Vec::new());
    for vhost in ["%2f", "second"] {
        let sandbox = Sandbox::on(&format!("{}/{vhost}", rabbit.url())).await;
        let queue = sandbox.queue("work").await;
        let (consumer, proxy) = consumer_behind_proxy(&sandbox, &queue).await;
        group = group.with(consumer.prefetch(5).tag("billing"), runs.succeeding());
        sides.push((sandbox, queue, proxy));
    }
    let (ready, stop) = (group.readiness(), tokio_util::sync::CancellationToken::new());
    let running = tokio::spawn(group.run(stop.clone().cancelled_owned()));
    let not_ready = async || eventually("health shows the loss", async || !ready()).await;

    for event in 1..=4 {
        eventually("both are subscribed", async || ready()).await;
        match event {
            1 => rabbit.stop().await,
            2 | 3 => rabbit.kill().await,
            _ => sides.iter().for_each(|(.., proxy)| proxy.set(Link::Swallowing)),
        }
        not_ready().await;
        if event == 3 {
            rabbit.start().await;
            rabbit.kill().await;
        }
        if event < 4 {
            rabbit.start().await
        } else {
            sides.iter().for_each(|(.., proxy)| proxy.restore())
        }

        for ((sandbox, queue, _), vhost) in sides.iter().zip(["/", "second"]) {
            sandbox.send((0..10).map(|n| message(queue, format!("{event}-{vhost}-{n}")))).await;
            eventually("the queue has exactly one consumer", async || {
                let listing = [
                    "list_consumers",
                    "-p",
                    vhost,
                    "--no-table-headers",
                    "consumer_tag",
                    "prefetch_count",
                ];
                rabbit.rabbitmqctl(&listing).await == "billing.1\t5\n"
            })
            .await;
        }
        runs.until("all are handled", |record| record.distinct_done() == 20 * event).await;
    }
    stop.cancel();
    soon("the group to stop", running).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_deleted_queue_is_declared_and_bound_again() {
    let sandbox = Sandbox::new().await;
    let ((exchange, queue), runs) = (sandbox.route("key").await, Runs::default());
    let running = start(consumer(&sandbox, &queue), runs.succeeding());
    running.until(ConsumerStatus::Consuming).await;
    tokio::join!(running.until(ConsumerStatus::Connecting), sandbox.delete_queue(&queue));
    running.until(ConsumerStatus::Consuming).await;
    sandbox.send([Message::bytes("x").to(&exchange, "key")]).await;
    runs.until_done(1).await;

    sandbox.broker.close().await;
    assert!(matches!(running.result().await, Err(ConsumeError::Closed)));
}

#[tokio::test]
async fn one_consumer_that_cannot_start_stops_its_group() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let (good, bad) = (
        consumer(&sandbox, sandbox.name("good")),
        consumer(&sandbox, Queue::existing(sandbox.name("missing"))),
    );
    let control = good.control();
    let group = ConsumerGroup::new().with(good, runs.succeeding()).with(bad, runs.succeeding());
    assert!(matches!(
        soon("the group", group.run(std::future::pending())).await,
        Err(ConsumeError::Topology(_))
    ));
    assert_eq!(control.status(), ConsumerStatus::Stopped);
}

#[tokio::test]
async fn a_stop_finishes_what_runs_starts_nothing_and_dead_letters_nothing() {
    let sandbox = Sandbox::new().await;
    for (grace, finishing) in [(PATIENCE, 5), (millis(200), 0)] {
        let (queue, runs) = (sandbox.queue(&unique("work")).await, Runs::default());
        sandbox.send((0..100).map(|n| message(&queue, n))).await;
        let strict = || consumer(&sandbox, &queue).retry(Retry::none()).prefetch(20).concurrency(5);
        let (handler, gate) = runs.gated();
        let running = start(strict().grace(grace), handler);
        runs.until_started(5).await;

        running.control.stop();
        gate.add_permits(finishing * 20);
        running.result().await.unwrap();
        assert_eq!((runs.now().started.len(), runs.now().done.len()), (5, finishing));
        sandbox.until_depth(&queue, 100 - finishing as u32).await;

        let next = start(strict(), runs.succeeding());
        let record = runs.until_done(100).await;
        next.stop().await;
        assert!(
            record.distinct_done() == 100
                && record.started.iter().all(|(run, _)| run.retry_count() == 0)
        );
        assert_drained(&sandbox, &queue).await;
    }
}

#[tokio::test]
async fn a_handler_that_gives_up_for_the_shutdown_uses_no_retry() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    sandbox.send([message(&queue, "long job")]).await;
    let handler = runs.of(async |delivery| {
        delivery.shutdown_requested().await;
        Err("interrupted".into())
    });
    let running = start(consumer(&sandbox, &queue).retry(Retry::none()).grace(FOREVER), handler);
    runs.until_started(1).await;
    running.stop().await;
    sandbox.until_depth(&queue, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ack_from_before_a_reconnect_settles_nothing_on_the_new_channel() {
    let sandbox = Sandbox::new().await;
    for with_dedupe in [false, true] {
        let (queue, runs) = (sandbox.queue(&unique("work")).await, Runs::default());
        let (mut consumer, proxy) = consumer_behind_proxy(&sandbox, &queue).await;
        if with_dedupe {
            consumer = consumer.dedupe(Dedupe::new(&redis().await).retention(PATIENCE));
        }
        let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
        let opened = gate.clone();
        let handler = runs.of(move |delivery| {
            let opened = opened.clone();
            async move {
                if delivery.0.starts_with(b"bad") {
                    Err("it failed".into())
                } else {
                    pass(opened).await
                }
            }
        });
        let running = start(consumer.concurrency(10).retry(Retry::none()), handler);
        sandbox.send((0..10).map(|n| message(&queue, n))).await;
        runs.until_started(10).await;

        proxy.set(Link::Cut);
        running.until(ConsumerStatus::Connecting).await;
        sandbox.send((0..10).map(|n| message(&queue, format!("bad-{n}")))).await;
        proxy.restore();
        running.until(ConsumerStatus::Consuming).await;
        sandbox.until_depth(&queue, 0).await;
        gate.add_permits(100);

        assert!(
            dead_letters(&sandbox, &queue, 10)
                .await
                .iter()
                .all(|letter| letter.0.starts_with(b"bad"))
        );
        let completions = if with_dedupe { 10 } else { 20 };
        runs.until_done(completions).await;
        running.stop().await;
        assert_eq!((runs.now().done.len(), runs.now().most_at_once), (completions, 10));
        // An ack with an unknown tag would have closed the channel, and cost a third subscription.
        assert_eq!(proxy.count_sent(&format!("-{}.1", std::process::id())), 2);
    }
}

#[tokio::test]
async fn a_worn_connection_is_replaced_without_a_break_for_its_consumers() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let broker = Broker::connect(&format!("{}?channel_max=8", sandbox.url)).await.unwrap();
    let (handler, gate) = runs.gated();
    let running = start(Consumer::new(&broker, &queue), handler);
    sandbox.send([message(&queue, 1)]).await;
    runs.until_started(1).await;

    let admin = QueueAdmin::new(&broker);
    for _ in 0..100 {
        assert_eq!(admin.stats(&format!("{queue}.missing")).await.unwrap(), None);
    }
    let mut more_than_fit = Vec::new();
    for _ in 0..20 {
        more_than_fit.push(broker.links().consuming().channel().await.unwrap());
    }
    gate.add_permits(10);
    sandbox.send([message(&queue, 2)]).await;
    runs.until_done(2).await;
    running.stop().await;
    assert_eq!(runs.now().started.len(), 2);
}

#[tokio::test]
async fn a_few_refusals_do_not_cost_an_exclusive_queue_its_messages() {
    let sandbox = Sandbox::new().await;
    let broker = Broker::connect(&format!("{}?channel_max=16", sandbox.url)).await.unwrap();
    let own = Queue::per_instance(&sandbox.name("own"));
    broker.declare(&Topology::new().queue(own.clone())).await.unwrap();
    sandbox.send([message(own.name(), 1)]).await;

    let admin = QueueAdmin::new(&broker);
    assert_eq!(admin.stats(&sandbox.name("missing")).await.unwrap(), None);
    for _ in 0..100 {
        assert_eq!(admin.stats(own.name()).await.unwrap().unwrap().messages, 1);
    }
}

/// The first message is given up, so each of the others needs an ack of its own.
#[tokio::test]
async fn a_stop_straight_after_many_acks_hands_back_none_of_their_messages() {
    let (sandbox, mut depths) = (Sandbox::new().await, Vec::new());
    for round in 0..15 {
        let (queue, runs) = (sandbox.queue(&format!("work{round}")).await, Runs::default());
        sandbox.send((0..50).map(|n| message(&queue, n))).await;
        let at_the_stop = runs.of(async |delivery| {
            delivery.shutdown_requested().await;
            if delivery.message().id == "0" { Err("given up".into()) } else { Ok(()) }
        });
        let running = start(consumer(&sandbox, &*queue).concurrency(50), at_the_stop);
        runs.until_started(50).await;
        running.stop().await;
        eventually("the first is back", async || sandbox.depth(&queue).await > 0).await;
        depths.push(sandbox.depth(&queue).await);
    }
    // A broker that stalls just then may still hand some back.
    assert!(depths.iter().filter(|&&depth| depth > 1).count() <= 2, "{depths:?}");
}
