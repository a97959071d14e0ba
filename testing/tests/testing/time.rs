//! Each clock that surehop uses moves with `advance`, and with nothing else.

use std::time::Duration;

use surehop_consumer::*;
use surehop_outbox_relay::{DestinationLimit, Relay};
use surehop_testing::{Harness, Selection};
use surehop_testkit::{millis, seconds};

use crate::{DAY, MINUTE};

pub async fn succeed(_: Delivery<Raw>) -> Result<(), Failure> {
    Ok(())
}

pub fn job(number: u32) -> Message {
    Message::json(&number).unwrap().to_queue("work").id(number)
}

pub async fn send(harness: &Harness, messages: impl IntoIterator<Item = Message>) {
    let verdicts = Producer::new(harness.broker()).publish_batch(messages).await;
    verdicts.into_iter().for_each(Result::unwrap);
}

pub fn consumer(harness: &Harness) -> Consumer {
    Consumer::new(harness.broker(), "work")
}

fn whole_seconds(selection: Selection) -> Vec<u64> {
    selection.iter().map(|record| record.at.as_secs()).collect()
}

#[tokio::test]
async fn each_way_to_delay_is_neither_early_nor_late() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    harness.consume(consumer(&harness), succeed).await;
    let (wait, instant) = (400 * DAY, harness.now() + 400 * DAY);
    send(&harness, [job(1).delay(wait), job(2).deliver_at(instant)]).await;
    let tiered = Producer::builder(harness.broker()).tier(wait).build();
    tiered.publish(job(3).delay(wait)).await.unwrap();
    let timers = [job(4).delay(wait), job(5).deliver_at(instant)];
    Outbox::new().enqueue_all(&mut pool.acquire().await.unwrap(), timers).await.unwrap();

    harness.advance(wait - seconds(1)).await;
    harness.published().assert_none();
    let is_due_then = |due: chrono::DateTime<_>| (due - instant).num_milliseconds().abs() < 10;
    harness.scheduled().queue("work").matching(|one| is_due_then(one.due.unwrap())).assert_count(5);
    harness.advance(seconds(1)).await;
    harness.published().assert_count(5);
    harness.handled().assert_count(5);
    harness.scheduled().assert_none();
}

#[tokio::test]
async fn a_timer_is_cancelled_or_moved_on_the_same_clock() {
    let harness = Harness::new();
    let (pool, outbox) = (harness.sqlite().await, Outbox::new());
    harness.consume(consumer(&harness), succeed).await;
    let mut connection = pool.acquire().await.unwrap();
    let timers = [1, 2, 3].map(|number| job(number).delay(DAY).timer_key(number));
    outbox.enqueue_all(&mut connection, timers).await.unwrap();

    harness.advance(DAY / 2).await;
    assert_eq!(outbox.cancel(&mut connection, Timer::key(1)).await.unwrap(), TimerChange::Done(1));
    let moved = outbox.reschedule(&mut connection, Timer::key(2), DAY).await;
    assert_eq!(moved.unwrap(), TimerChange::Done(1));
    harness.advance(DAY / 2).await;
    assert_eq!(harness.handled().bodies::<u32>(), [3]);
    assert_eq!(harness.scheduled().assert_one().message.timer_key.unwrap(), "2");
    assert_eq!(outbox.cancel(&mut connection, Timer::key(3)).await.unwrap(), TimerChange::TooLate);
    harness.advance(DAY / 2).await;
    assert_eq!(harness.handled().bodies::<u32>(), [3, 2]);
}

#[tokio::test]
async fn retries_keep_their_waits_through_the_ladder_and_in_place() {
    for is_ordered in [false, true] {
        let harness = Harness::new();
        let retrying = consumer(&harness).retry(Retry::steps([seconds(10), 5 * MINUTE]));
        let retrying = if is_ordered { retrying.skip_dead_letters() } else { retrying };
        harness.consume(retrying, async |_: Delivery<u32>| Err("no stock".into())).await;
        send(&harness, [job(1)]).await;

        harness.advance(5 * MINUTE).await;
        harness.dead_lettered().assert_none();
        harness.scheduled().assert_none();
        harness.advance(seconds(10)).await;
        assert_eq!(whole_seconds(harness.failed()), [0, 10, 310]);
        harness.retried().assert_count(2);
        harness.published().assert_one();
        let letter = harness.dead_lettered().queue("work").reason("no stock").assert_one();
        assert_eq!((letter.retry_count, letter.body::<u32>()), (2, 1));
    }
}

#[tokio::test]
async fn a_chain_of_timers_that_handlers_set_runs_within_one_advance() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    let next_day = Inbox::new(&pool, "days").handler(|mut tx, day: Delivery<u32>| async move {
        Ok(Outbox::new().enqueue(&mut tx, job(*day + 1).delay(DAY)).await?)
    });
    harness.consume(consumer(&harness), next_day).await;
    send(&harness, [job(0)]).await;
    harness.advance(30 * DAY + MINUTE).await;
    assert_eq!(harness.handled().bodies::<u32>(), Vec::from_iter(0..=30));
    harness.scheduled().body(&31).assert_one();
}

#[tokio::test]
async fn a_row_that_a_task_writes_during_an_advance_is_sent_by_its_end() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    harness.consume(consumer(&harness), succeed).await;
    let mut session = Database::from(&pool).session();
    let write_later = async move {
        tokio::time::sleep(MINUTE).await;
        Outbox::new().enqueue(&mut session, job(1)).await
    };
    harness.spawn(write_later).await;
    harness.advance(DAY).await;
    harness.handled().assert_one();
}

#[tokio::test]
async fn a_consumers_limit_holds_in_this_process_and_in_redis() {
    for is_shared in [false, true] {
        let (harness, rate) = (Harness::new(), "2/1m".parse().unwrap());
        let shared = Limiter::shared(harness.redis(), "api", rate);
        let limiter = if is_shared { shared } else { Limiter::window(rate) };
        harness.consume(consumer(&harness).limit(limiter), succeed).await;
        send(&harness, (0..7).map(job)).await;
        harness.advance(2 * MINUTE).await;
        assert_eq!(whole_seconds(harness.handled()), [0, 0, 60, 60, 120, 120]);
    }
}

#[tokio::test]
async fn a_shared_stagger_spreads_two_batches() {
    let harness = Harness::new();
    harness.consume(consumer(&harness), succeed).await;
    let stagger = Stagger::every(seconds(10)).shared(harness.redis(), "mail");
    for batch in [[1, 2], [3, 4]] {
        Producer::new(harness.broker()).publish_staggered(batch.map(job), &stagger).await;
    }
    harness.advance(MINUTE).await;
    assert_eq!(whole_seconds(harness.handled()), [0, 10, 20, 30]);
}

#[tokio::test]
async fn a_relays_limit_and_its_attempts_hold() {
    let harness = Harness::new();
    let (pool, table) = (harness.sqlite().await, "mail_outbox".parse::<Table>().unwrap());
    migrate(&Database::from(&pool), &table).await.unwrap();
    let limit = DestinationLimit::route("", "work", Limiter::window("1/1m".parse().unwrap()));
    let relay = Relay::new(&pool, harness.broker()).table(table.clone()).limit(limit);
    harness.consume(consumer(&harness), succeed).await;
    harness.relay(relay.max_attempts(3).backoff(Backoff::fixed(MINUTE))).await;
    let rows = [job(1), job(2), job(3), job(4).to_queue("wrok")];
    Outbox::new().table(table).enqueue_all(&mut pool.acquire().await.unwrap(), rows).await.unwrap();

    harness.advance(MINUTE).await;
    harness.parked().assert_none();
    harness.advance(MINUTE).await;
    assert_eq!(whole_seconds(harness.handled()), [0, 60, 120]);
    harness.parked().body(&4).reason("wrok").assert_one();
}

#[tokio::test]
async fn redis_and_the_inbox_forget_after_their_retention() {
    for uses_redis in [false, true] {
        let harness = Harness::new();
        if uses_redis {
            let dedupe = Dedupe::new(harness.redis()).retention(DAY);
            harness.consume(consumer(&harness).dedupe(dedupe), succeed).await;
        } else {
            let inbox = Inbox::new(&harness.sqlite().await, "work").retention(DAY);
            let handler = inbox.handler(async |_, _: Delivery<u32>| Ok(()));
            harness.consume(consumer(&harness), handler).await;
        }
        for handled in [1, 1, 2] {
            send(&harness, [job(1)]).await;
            harness.advance(DAY * 2 / 3).await;
            harness.handled().assert_count(handled);
        }
    }
}

#[tokio::test]
async fn a_queues_ttl_dead_letters() {
    let harness = Harness::new();
    harness.broker().declare(&Topology::new().queue(Queue::new("work").ttl(DAY))).await.unwrap();
    send(&harness, [job(1).delay(MINUTE)]).await;
    harness.advance(DAY).await;
    harness.dead_lettered().assert_none();
    harness.advance(MINUTE).await;
    harness.dead_lettered().queue("work").routing_key("work").reason("expired").assert_one();
}

#[tokio::test]
async fn a_batch_waits_on_the_same_clock() {
    let harness = Harness::new();
    let all = async |batch: Vec<Delivery<u32>>| Ok(vec![Ok(()); batch.len()]);
    harness.spawn(consumer(&harness).run_batches(2, MINUTE, all, std::future::pending())).await;
    // With any patience, only a batch that holds no clock lets this test end.
    harness.set_patience(Duration::MAX);
    send(&harness, (0..3).map(job)).await;
    harness.advance(MINUTE).await;
    assert_eq!(whole_seconds(harness.handled()), [0, 0, 60]);
}

#[tokio::test]
async fn time_stands_still_while_a_handler_waits_for_another_thread() {
    let harness = Harness::new();
    harness.set_patience(Duration::MAX);
    let slow = async |_: Delivery<u32>| {
        let (done, wait) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(millis(50));
            done.send(())
        });
        Ok(wait.await?)
    };
    harness.consume(consumer(&harness).handler_timeout(millis(1)), slow).await;
    send(&harness, [job(1)]).await;
    harness.advance(DAY).await;
    assert_eq!(whole_seconds(harness.handled()), [0]);
    harness.failed().assert_none();
}

#[tokio::test]
async fn a_handler_that_waits_for_the_clock_gets_its_time_or_times_out() {
    let harness = Harness::new();
    harness.set_patience(millis(10));
    let sleeper = async |minutes: Delivery<u32>| {
        tokio::time::sleep(*minutes * MINUTE).await;
        Ok(())
    };
    let impatient = consumer(&harness).handler_timeout(5 * MINUTE).retry(Retry::none());
    harness.consume(impatient, sleeper).await;
    send(&harness, [job(2), job(9)]).await;
    harness.advance(MINUTE).await;
    harness.handled().assert_none();
    harness.advance(DAY).await;
    assert_eq!(whole_seconds(harness.handled()), [120]);
    assert_eq!(whole_seconds(harness.dead_lettered().reason("timed out")), [300]);
}

#[tokio::test]
async fn a_handler_that_hangs_with_sqlites_write_lock_times_out() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    let (entered, mut inside) = tokio::sync::mpsc::unbounded_channel();
    let hang = Inbox::new(&pool, "work").handler(move |tx, _: Delivery<u32>| {
        entered.send(()).unwrap();
        async move {
            let _open = tx;
            std::future::pending().await
        }
    });
    harness.consume(consumer(&harness).handler_timeout(MINUTE).retry(Retry::none()), hang).await;
    let timer = job(2).to_queue("later").mandatory(false).delay(seconds(1));
    Outbox::new().enqueue(&mut pool.acquire().await.unwrap(), timer).await.unwrap();
    send(&harness, [job(1)]).await;
    inside.recv().await;

    // The relay's taking of this timer waits for that lock.
    harness.set_patience(millis(10));
    harness.advance(2 * MINUTE).await;
    harness.dead_lettered().reason("timed out").assert_one();
}

#[tokio::test]
async fn many_handlers_share_the_database() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    let forward = Inbox::new(&pool, "work").handler(|mut tx, job: Delivery<u32>| async move {
        Ok(Outbox::new().enqueue(&mut tx, Message::json(&*job)?.to_queue("next")).await?)
    });
    harness.consume(consumer(&harness), forward).await;
    harness.consume(Consumer::new(harness.broker(), "next"), succeed).await;
    Outbox::new().enqueue_all(&mut pool.acquire().await.unwrap(), (0..500).map(job)).await.unwrap();
    harness.settle().await;
    harness.failed().assert_none();
    harness.handled().queue("next").assert_count(500);
}

#[tokio::test]
async fn the_clock_runs_again_after_the_harness() {
    drop(Harness::new());
    let start = std::time::Instant::now();
    tokio::time::sleep(millis(20)).await;
    assert!(start.elapsed() >= millis(20));
}
