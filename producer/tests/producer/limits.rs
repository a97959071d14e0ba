use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use surehop_producer::*;
use surehop_testkit::*;
use tokio::time::{Instant, sleep, timeout};

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

fn assert_within(rate: Rate, mut times: Vec<Instant>) {
    times.sort();
    let count = rate.count() as usize;
    assert!(times.windows(count + 1).all(|span| span[count] - span[0] > rate.window()));
}

#[tokio::test(start_paused = true)]
async fn no_span_holds_more_than_the_limit_wherever_it_starts() {
    for (first, pause, then) in [(0, 0, 500), (1, 1900, 300)] {
        let limiter = Limiter::window(rate("100/2s"));
        let admit = async |_| limiter.acquire().await.map(|()| Instant::now()).unwrap();
        let (start, mut times) = (Instant::now(), join_all((0..first).map(admit)).await);
        sleep(millis(pause)).await;
        times.extend(join_all((0..then).map(admit)).await);
        assert!(
            start.elapsed() < millis(pause) + seconds(2) * (then / 100),
            "the allowance went unused"
        );
        assert_within(limiter.rate(), times);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_and_cancelled_or_refused_ones_use_nothing() {
    for limiter in [Limiter::window(rate("1/1s")), Limiter::paced(rate("10/10s"))] {
        let (start, served) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let waiters = (0..8).map(async |n| {
            let patience = if n % 2 == 1 { millis(500) } else { PATIENCE };
            if timeout(patience, limiter.acquire()).await.is_ok() {
                served.lock().unwrap().push((n, start.elapsed().as_secs()));
            } else {
                let Err(LimitError::Exceeded { retry_after, .. }) = limiter.try_acquire().await
                else {
                    panic!()
                };
                assert!((millis(495)..=millis(505)).contains(&retry_after), "{retry_after:?}");
            }
        });
        join_all(waiters).await;
        assert_eq!(*served.lock().unwrap(), [(0, 0), (2, 1), (4, 2), (6, 3)]);
    }
}

/// Each limiter has a link and a queue of waiters of its own, as a process would.
async fn two_processes(text: &str) -> [Limiter; 2] {
    let name = unique("limit");
    [
        Limiter::shared(&redis().await, &name, rate(text)),
        Limiter::shared(&redis().await, &name, rate(text)),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_from_two_processes_waits_for_the_shared_window() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let (mut tap, start) = (sandbox.tap(&queue).await, Instant::now());
    let producers = two_processes("100/2s")
        .await
        .map(|limiter| sandbox.producer().limited(limiter, OverLimit::Wait));
    let publishes =
        (0..500).map(|n| producers[n % 2].publish(Message::bytes("x").to_queue(&queue)));
    join_all(publishes).await.into_iter().for_each(Result::unwrap);
    assert_not_early(&tap.take(500).await, start, |n| seconds(2) * (n / 100));
}

fn assert_not_early(arrivals: &[Arrival], start: Instant, earliest: impl Fn(u32) -> Duration) {
    for (arrival, n) in arrivals.iter().zip(0..) {
        assert!(
            arrival.at >= start + earliest(n),
            "arrival {n} came after {:?}",
            arrival.at - start
        );
    }
}

#[tokio::test]
async fn over_the_limit_a_send_is_refused_with_the_time_to_come_back_and_keys_count_apart() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let [first, second] = two_processes("3/5m").await;
    let send = async |limiter: Limiter, count| {
        let batch = (0..count).map(|_| Message::bytes("x").to_queue(&queue));
        sandbox.producer().limited(limiter, OverLimit::Refuse).publish_batch(batch).await
    };
    assert!(send(first.for_key("acme"), 2).await.iter().all(Result::is_ok));
    let verdicts = send(second.for_key("acme"), 2).await;
    let [Ok(()), Err(PublishError::Limit(LimitError::Exceeded { retry_after, .. }))] =
        &verdicts[..]
    else {
        panic!("{verdicts:?}")
    };
    assert!((seconds(200)..=seconds(301)).contains(retry_after));
    assert!(send(second.for_key("globex"), 3).await.iter().all(Result::is_ok));
    sandbox.until_depth(&queue, 6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deferred_sends_take_the_fleets_next_slots_and_the_senders_may_leave() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let (mut tap, start) = (sandbox.tap(&queue).await, Instant::now());
    for limiter in two_processes("10/1s").await {
        let producer = sandbox.producer().limited(limiter, OverLimit::Defer);
        let verdicts =
            producer.publish_batch((0..20).map(|_| Message::bytes("x").to_queue(&queue))).await;
        verdicts.into_iter().for_each(Result::unwrap);
        producer.close().await;
    }
    assert_not_early(&tap.take(40).await, start, |n| seconds(1) * (n / 10));

    let daily = sandbox.producer().limited(Limiter::paced(rate("1/1d")), OverLimit::Defer);
    let batch = daily.publish_batch((0..2).map(|_| Message::bytes("x").to_queue(&queue)));
    assert!(soon("a send that is deferred by a day", batch).await.iter().all(Result::is_ok));
    assert_eq!(tap.rest().await.len(), 1);
}

#[tokio::test]
async fn a_delay_counts_from_the_permit() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let (mut tap, start) = (sandbox.tap(&queue).await, Instant::now());
    let producer = sandbox.producer().limited(Limiter::window(rate("1/1s")), OverLimit::Wait);
    producer
        .publish_batch((0..3).map(|_| Message::bytes("x").to_queue(&queue).delay(seconds(2))))
        .await;
    assert_not_early(&tap.take(3).await, start, |n| seconds(2) + seconds(1) * n);
}

#[tokio::test(flavor = "multi_thread")]
async fn staggered_batches_queue_behind_each_other_under_one_name() {
    let sandbox = Sandbox::new().await;
    let (queue, name) = (sandbox.queue("queue").await, unique("stagger"));
    // The tier must not take the messages whose delay happens to match it.
    let (producer, mut tap) = (sandbox.producer_with_tier(seconds(1)), sandbox.tap(&queue).await);
    let batch = || (0..10).map(|_| Message::bytes("x").to_queue(&queue).delay(seconds(1)));
    let (redis, local) = (redis().await, Stagger::every(millis(100)));

    let shared = [Stagger::every(millis(100)), Stagger::over(seconds(1))]
        .map(|stagger| stagger.shared(&redis, &name));
    for staggers in [shared, [local.clone(), local]] {
        let start = Instant::now();
        for stagger in staggers {
            producer
                .publish_staggered(batch(), &stagger)
                .await
                .into_iter()
                .for_each(Result::unwrap);
        }
        assert_not_early(&tap.take(20).await, start, |n| seconds(1) + millis(100) * n);
    }
    let verdicts = producer.publish_staggered(batch(), &Stagger::every(Duration::MAX)).await;
    assert!(
        verdicts.iter().all(
            |verdict| matches!(verdict, Err(PublishError::Invalid(e)) if e.field == "stagger")
        )
    );
}

#[tokio::test]
async fn with_redis_down_a_limit_fails_unless_it_has_a_fallback() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&redis_url()).await);
    let (queue, redis) = (sandbox.queue("queue").await, Redis::connect(&proxy.url).await.unwrap());
    proxy.set(Link::Cut);

    let strict = Limiter::shared(&redis, unique("limit"), rate("100/1s"));
    for over_limit in [OverLimit::Wait, OverLimit::Refuse, OverLimit::Defer] {
        let verdict = sandbox
            .producer()
            .limited(strict.clone(), over_limit)
            .publish(Message::bytes("x").to_queue(&queue))
            .await;
        assert!(
            matches!(verdict, Err(PublishError::Limit(LimitError::Unavailable { .. }))),
            "{verdict:?}"
        );
    }
    assert_eq!(sandbox.depth(&queue).await, 0);

    let lenient = Limiter::shared_or(&redis, unique("limit"), rate("100/1s"), rate("2/1h"));
    let permits =
        join_all((0..4).map(|_| lenient.try_acquire().map(|permit| permit.is_ok()))).await;
    assert_eq!(permits.iter().filter(|granted| **granted).count(), 2);

    proxy.restore();
    strict.acquire().await.unwrap();
}

#[tokio::test]
async fn nothing_lets_a_message_overtake_its_key() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) = (sandbox.queue("ledger").await, sandbox.producer());
    let keyed = |number: u32| Message::bytes(number.to_string()).to_queue(&queue).ordering_key("k");
    let urgent = producer.publish(keyed(0).priority(9)).await;
    let staggered = producer.publish_staggered([keyed(0)], &Stagger::every(millis(5))).await;
    for verdict in staggered.into_iter().chain([urgent]) {
        let error = verdict.unwrap_err().to_string();
        assert!(error.contains("overtake"), "{error}");
    }

    let deferring = producer.limited(Limiter::paced(rate("200/1s")), OverLimit::Defer);
    assert!(deferring.publish_batch((0..200).map(keyed)).await.iter().all(Result::is_ok));
    let arrived = sandbox.tap(&queue).await.texts(200).await;
    assert_eq!(arrived, Vec::from_iter((0..200).map(|number| number.to_string())));
}
