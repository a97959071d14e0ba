use std::collections::HashMap;

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

async fn ordered_queue(sandbox: &Sandbox) -> String {
    sandbox.queue_with("work", |name| Queue::new(name).single_active_consumer()).await
}

#[tokio::test]
async fn a_retry_keeps_its_place_other_keys_go_on_and_so_does_its_own_after_a_dead_letter() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (ordered_queue(&sandbox).await, Runs::default());
    sandbox
        .send(["a1", "a2", "a3", "b1", "b2"].map(|id| message(&queue, id).ordering_key(&id[..1])))
        .await;
    let handler =
        runs.of(async |delivery| match (&*delivery.message().id, delivery.retry_count()) {
            ("a1", 0) => Err(Failure::retry_after(seconds(2), "later")),
            ("a2", _) => Err("never".into()),
            _ => Ok(()),
        });
    let running = start(consumer(&sandbox, &queue).skip_dead_letters().concurrency(1), handler);

    let record = runs.until_done(4).await;
    let order: Vec<_> = record.started.iter().map(|(run, _)| run.message().id.as_str()).collect();
    assert_eq!(order, ["a1", "b1", "b2", "a1", "a2", "a2", "a2", "a2", "a3"]);
    assert_eq!(dead_letters(&sandbox, &queue, 1).await[0].dead_letter().unwrap().retries, 3);
    assert!(running.control.set_prefetch(5).is_err());
}

#[tokio::test]
async fn a_handler_that_hangs_is_parked_before_its_retries_reach_the_ack_timeout() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (ordered_queue(&sandbox).await, Runs::default());
    sandbox.send([message(&queue, "a").ordering_key("k")]).await;
    let tuned = consumer(&sandbox, &queue)
        .skip_dead_letters()
        .ack_timeout(seconds(3))
        .retry(Retry::fixed(millis(1)).max_retries(50));
    let _running = start(tuned, runs.gated().0);
    let parked = dead_letters(&sandbox, &queue, 1).await.remove(0);
    assert!(parked.dead_letter().unwrap().reason.contains("ack timeout"));
    // The first slow run lowers the prefetch, which gives the message back once.
    assert!(runs.now().started.len() <= 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_through_failures_pauses_handovers_and_a_lost_link() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (ordered_queue(&sandbox).await, Runs::default());
    sandbox.send((0..1500).map(|n| message(&queue, n).ordering_key(n % 8))).await;
    let handler = || {
        runs.of(async |delivery| {
            let number: u64 = delivery.message().id.parse()?;
            sleep(millis(5 + number % 7)).await;
            if number.is_multiple_of(11) && delivery.retry_count() == 0 {
                Err("once".into())
            } else {
                Ok(())
            }
        })
    };
    let (behind_proxy, proxy) = consumer_behind_proxy(&sandbox, &queue).await;
    let (first, second) = (
        start(consumer(&sandbox, &queue).skip_dead_letters(), handler()),
        behind_proxy.skip_dead_letters(),
    );
    first.until(ConsumerStatus::Consuming).await;
    let second = start(second, handler());

    runs.until_done(200).await;
    first.control.pause();
    runs.until_done(400).await;
    first.control.resume();
    second.control.pause();
    second.until(ConsumerStatus::Paused).await;
    second.control.resume();
    runs.until_done(600).await;
    first.stop().await;
    let clean = runs.until_done(800).await;
    assert_eq!(clean.done.len(), clean.distinct_done(), "pauses and handovers repeat nothing");

    proxy.set(Link::Cut);
    second.until(ConsumerStatus::Connecting).await;
    proxy.restore();
    let record = runs
        .until("all are done", |record| record.done.len() >= 1500 && record.distinct_done() == 1500)
        .await;
    let mut next = HashMap::new();
    for number in record.done.iter().map(|id| id.parse::<u32>().unwrap()) {
        let next = next.entry(number % 8).or_insert(number % 8);
        assert!(number <= *next, "{number} overtook {next}");
        *next = (*next).max(number + 8);
    }
    assert!((2..=8).contains(&record.most_at_once));
}

#[tokio::test]
async fn a_barrier_runs_after_every_earlier_key_and_before_every_later_one() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (ordered_queue(&sandbox).await, Runs::default());
    let keyed = |id| message(&queue, id).ordering_key(id);
    sandbox
        .send([keyed("before"), keyed("barrier").header("surehop-barrier", true), keyed("after")])
        .await;
    let handler =
        runs.of(async |delivery| match (&*delivery.message().id, delivery.retry_count()) {
            ("before", 0..2) | ("barrier", 0) => Err(Failure::retry_after(millis(200), "later")),
            _ => Ok(()),
        });
    let _running = start(consumer(&sandbox, &queue).skip_dead_letters().concurrency(8), handler);
    assert_eq!(runs.until_done(3).await.done, ["before", "barrier", "after"]);
}
