//! A handler that outlasts the broker's ack timeout, of which the consumer was not told.

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

async fn impatient_broker() -> (Sandbox, Server, Servers) {
    let servers = Servers::take_turn().await;
    let rabbit = servers.start("rabbitmq", &["consumer_timeout = 3000"]).await;
    (Sandbox::on(&rabbit.url()).await, rabbit, servers)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_stopped_and_its_message_is_parked_in_the_end() {
    let (sandbox, _rabbit, _turn) = impatient_broker().await;
    let stuck_then_quick = async |label, tune: fn(Consumer) -> Consumer| {
        let (queue, runs) = (sandbox.queue(label).await, Runs::default());
        sandbox
            .send([message(&queue, "stuck")].into_iter().chain((0..20).map(|n| message(&queue, n))))
            .await;
        let handler = runs
            .of(async |job| if job.0 == "stuck" { std::future::pending().await } else { Ok(()) });
        let running = start(tune(consumer(&sandbox, &queue).concurrency(2)), handler);
        runs.until_done(20).await;
        // RabbitMQ 4.3 can miss a timeout, and sets its timer again only at a queue's next event.
        let keep_busy = async {
            loop {
                sleep(seconds(1)).await;
                sandbox.send([message(&queue, "quick")]).await;
            }
        };
        let parked = tokio::select! {
            mut letters = dead_letters(&sandbox, &queue, 1) => letters.remove(0),
            never = keep_busy => never,
        };
        running.stop().await;
        (parked.dead_letter().unwrap().reason.clone(), runs.now())
    };
    let bounded = |consumer: Consumer| {
        consumer.handler_timeout(millis(500)).retry(Retry::fixed(seconds(6)).max_retries(1))
    };
    let ((reason, record), (bounded_reason, bounded_record)) = tokio::join!(
        stuck_then_quick("unbounded", |consumer| consumer),
        stuck_then_quick("bounded", bounded)
    );

    assert!(reason.contains("ack timeout"), "{reason}");
    assert_eq!((record.retry_counts("stuck"), record.running), (vec![0, 1, 2, 3], 0));
    // A long backoff holds no delivery, so nothing comes again.
    assert!(bounded_reason.contains("timed out"), "{bounded_reason}");
    assert_eq!(bounded_record.retry_counts("stuck"), [0, 1]);
}

/// Both consumers time out in turn, after which RabbitMQ 4.3 may deliver to neither. The key's later
/// messages come later, so that they do not time out together with the first.
#[tokio::test(flavor = "multi_thread")]
async fn a_keys_order_holds_beside_a_standby_and_the_queue_goes_on() {
    let (sandbox, _rabbit, _turn) = impatient_broker().await;
    let run = async |label, ack_timeout| {
        let queue =
            sandbox.queue_with(label, |name| Queue::new(name).single_active_consumer()).await;
        let runs = Runs::default();
        let _both = [(); 2].map(|()| {
            let tuned = consumer(&sandbox, &queue)
                .skip_dead_letters()
                .prefetch(3)
                .retry(Retry::fixed(millis(1)).max_retries(1));
            let handler = runs.of(async |job| {
                sleep(if job.0 == "0" { seconds(8) } else { millis(10) }).await;
                Ok(())
            });
            start(tuned.ack_timeout(ack_timeout).handler_timeout(ack_timeout - millis(1)), handler)
        });
        sandbox.send([message(&queue, 0).ordering_key("k")]).await;
        runs.until_started(1).await;
        sleep(seconds(1)).await;
        sandbox.send((1..10).map(|n| message(&queue, n).ordering_key("k"))).await;

        let record =
            runs.until("the last is done", |record| record.done.contains(&"9".into())).await;
        let is_parked = sandbox.depth(&dlq(&queue)).await == 1;
        let expected = Vec::from_iter((u32::from(is_parked)..10).map(|n| n.to_string()));
        assert_eq!(record.done, expected, "{label}");
    };
    tokio::join!(run("untold", seconds(1800)), run("told", seconds(3)));
}
