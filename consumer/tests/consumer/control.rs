use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::Instant;

use crate::fixture::*;

#[tokio::test]
async fn concurrency_and_prefetch_change_while_it_runs() {
    let sandbox = Sandbox::new().await;
    for describe in [Queue::new, |name| Queue::classic(name).auto_delete()] {
        let (queue, runs) = (sandbox.queue_with(&unique("work"), describe).await, Runs::default());
        sandbox.send((0..100).map(|n| message(&queue, n))).await;
        let (handler, gate) = runs.gated();
        let running = start(consumer(&sandbox, &queue).concurrency(2).prefetch(10), handler);
        sandbox.until_depth(&queue, 90).await;
        assert_eq!(runs.until_started(2).await.most_at_once, 2);

        running.control.set_concurrency(5).unwrap();
        assert_eq!(runs.until_started(5).await.most_at_once, 5);
        running.control.set_prefetch(30).unwrap();
        gate.add_permits(15);
        runs.until_done(15).await;
        eventually("one consumer has 30", async || {
            sandbox.stats(&queue).await == (100 - 15 - 30, 1)
        })
        .await;

        assert!(
            running.control.set_concurrency(0).is_err() && running.control.set_prefetch(0).is_err()
        );
        gate.add_permits(85);
        let record = runs.until_done(100).await;
        assert_eq!(
            (record.started.len(), record.distinct_done(), record.most_at_once),
            (100, 100, 5)
        );
    }
}

#[tokio::test]
async fn many_changes_of_prefetch_do_not_pile_messages_up() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    sandbox.send((0..200).map(|n| message(&queue, n))).await;
    let (handler, gate) = runs.gated();
    let running = start(consumer(&sandbox, &queue).concurrency(1).prefetch(10), handler);
    sandbox.until_depth(&queue, 200 - 10).await;
    running.control.set_prefetch(11).unwrap();
    sandbox.until_depth(&queue, 200 - 21).await;

    for (prefetch, concurrency) in [10, 11].repeat(8).into_iter().zip(2..) {
        running.control.set_prefetch(prefetch).unwrap();
        // One more run shows that the consumer has seen both changes.
        running.control.set_concurrency(concurrency).unwrap();
        runs.until_started(concurrency).await;
        assert_eq!(sandbox.depth(&queue).await, 200 - 21);
    }
    gate.add_permits(200);
    assert_eq!(runs.until_done(200).await.distinct_done(), 200);
}

#[tokio::test]
async fn slow_handlers_lower_the_prefetch_before_the_ack_timeout() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    sandbox.send((0..200).map(|n| message(&queue, n))).await;
    let handler = runs.of(|_| futures_util::FutureExt::map(tokio::time::sleep(millis(500)), Ok));
    let _running = start(
        consumer(&sandbox, &queue).concurrency(1).prefetch(100).ack_timeout(seconds(6)),
        handler,
    );
    runs.until_done(1).await;
    eventually("most are back in the queue", async || sandbox.depth(&queue).await > 150).await;
    assert_eq!(runs.now().done.len(), runs.now().distinct_done());
}

#[tokio::test]
async fn a_paused_consumer_holds_nothing_and_many_pauses_dead_letter_nothing() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (sandbox.name("work"), Runs::default());
    let (handler, gate) = runs.gated();
    let describe = Queue::new(&queue).delivery_limit(4);
    let running = start(consumer(&sandbox, describe).concurrency(1).prefetch(50).paused(), handler);
    running.until(ConsumerStatus::Paused).await;
    sandbox.send((0..20).map(|n| message(&queue, n))).await;

    for handled in 0..12 {
        eventually("all wait in the queue", async || {
            sandbox.stats(&queue).await == (20 - handled, 0)
        })
        .await;
        assert!(!running.control.status().is_ready());
        running.control.resume();
        runs.until_started(handled as usize + 1).await;
        running.control.pause();
        running.until(ConsumerStatus::Draining).await;
        gate.add_permits(1);
        running.until(ConsumerStatus::Paused).await;
    }
    running.control.resume();
    gate.add_permits(8);
    assert!(runs.until_done(20).await.started.iter().all(|(run, _)| run.retry_count() == 0));
    running.stop().await;
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn a_shared_limit_holds_across_consumers_fits_the_prefetch_and_can_be_lifted() {
    let sandbox = Sandbox::new().await;
    let (queue, runs, redis, start_time) =
        (sandbox.queue("work").await, Runs::default(), redis().await, Instant::now());
    sandbox.send((0..100).map(|n| message(&queue, n))).await;
    let limited = |limiter| start(consumer(&sandbox, &queue).limit(limiter), runs.succeeding());

    let both = [(); 2].map(|()| limited(Limiter::shared(&redis, &queue, "5/1s".parse().unwrap())));
    for ((_, at), n) in runs.until_done(15).await.started.iter().zip(0..) {
        assert!(*at >= start_time + seconds(n / 5));
    }
    for running in both {
        running.stop().await;
    }

    let handled = runs.now().done.len() as u32;
    let hourly = limited(Limiter::window("1/1h".parse().unwrap()));
    sandbox.until_depth(&queue, 100 - handled - 2).await; // One is handled, and only one more taken.
    hourly.control.set_limit(None);
    assert_eq!(runs.until_done(100).await.distinct_done(), 100);
}

#[tokio::test]
async fn the_breaker_keeps_an_outage_out_of_the_dead_letters() {
    let sandbox = Sandbox::new().await;
    for ordered in [false, true] {
        let (queue, runs, down) =
            (sandbox.name(&unique("work")), Runs::default(), Arc::new(AtomicBool::new(true)));
        let is_down = down.clone();
        let handler = runs.of(move |_| {
            std::future::ready(if is_down.load(SeqCst) { Err("down".into()) } else { Ok(()) })
        });
        let breaker = Breaker::after(3).cool_down(millis(50));
        let tuned = consumer(&sandbox, &queue)
            .retry(Retry::fixed(millis(10)).max_retries(2))
            .breaker(breaker);
        let running = start(if ordered { tuned.skip_dead_letters() } else { tuned }, handler);
        running.until(ConsumerStatus::Consuming).await;
        sandbox.send((0..5).map(|n| message(&queue, n).ordering_key(n))).await;

        running.until(ConsumerStatus::BreakerOpen).await;
        let trials = runs.until_started(40).await.started.split_off(15);
        assert!(trials.windows(2).all(|pair| pair[1].1 - pair[0].1 >= millis(50)));
        down.store(false, SeqCst);
        runs.until_done(5).await;
        running.until(ConsumerStatus::Consuming).await;
        running.stop().await;
        assert_drained(&sandbox, &queue).await;
    }
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_refused_at_the_start() {
    let sandbox = Sandbox::new().await;
    let (plain, fresh) =
        (sandbox.queue("plain").await, || consumer(&sandbox, sandbox.name("work")));
    for (consumer, named) in [
        (fresh().concurrency(0), "concurrency"),
        (fresh().prefetch(0), "prefetch"),
        (fresh().handler_timeout(seconds(3600)), "ack timeout"),
        (fresh().skip_dead_letters().retry(Retry::fixed(seconds(600))), "hold the delivery"),
        (fresh().dedupe(Dedupe::new(&redis().await).lease(millis(0))), "lease"),
        (consumer(&sandbox, &plain).skip_dead_letters(), "single active consumer"),
        (consumer(&sandbox, Queue::new(&plain).partitions(0)).skip_dead_letters(), "partitions"),
        (consumer(&sandbox, "q".repeat(256)), "255"),
        (consumer(&sandbox, Queue::existing(sandbox.name("missing"))), "NOT_FOUND"),
    ] {
        let running = start(consumer, Runs::default().succeeding());
        running.until(ConsumerStatus::Stopped).await;
        let error = running.result().await.unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}
