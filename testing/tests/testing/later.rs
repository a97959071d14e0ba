//! Each way to send a message later, in virtual time.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Timelike, Utc};
use sqlx::SqlitePool;
use surehop_consumer::*;
use surehop_testing::Harness;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

async fn start() -> (Harness, SqlitePool, Outbox) {
    let harness = Harness::new();
    harness.broker().declare(&Topology::new().queue(Queue::new("jobs"))).await.unwrap();
    let pool = harness.sqlite().await;
    (harness, pool, Outbox::new())
}

fn job(number: i64) -> Message {
    Message::json(&number).unwrap().to_queue("jobs")
}

/// Each number that has arrived, with the minute in which it did.
fn arrivals(harness: &Harness) -> Vec<(i64, u64)> {
    let published = harness.published();
    let minutes = published.iter().map(|record| record.at.as_secs() / 60);
    published.bodies().into_iter().zip(minutes).collect()
}

#[tokio::test]
async fn one_message_is_delayed_moved_or_cancelled() -> Result<()> {
    let (harness, pool, outbox) = start().await;
    Producer::new(harness.broker()).publish(job(1).delay(30 * MINUTE)).await?;

    let mut tx = pool.begin().await?;
    outbox.enqueue(&mut tx, job(2).delay(HOUR).scoped_timer_key("order", 7)).await?;
    outbox.enqueue(&mut tx, job(3).delay(HOUR).scoped_timer_key("invoice", 7)).await?;
    let moved = outbox.reschedule(&mut tx, Timer::scoped("invoice", 7), 2 * HOUR).await?;
    let cancelled = outbox.cancel(&mut tx, Timer::scoped("order", 7)).await?;
    assert_eq!([moved, cancelled], [TimerChange::Done(1); 2]);
    let series = [4, 5].map(|n| job(n).delay(n as u32 * HOUR).scoped_timer_key("reminder", 7));
    outbox.enqueue_all(&mut tx, series).await?;
    let shifted = outbox.shift(&mut tx, Timer::scoped("reminder", 7), TimeDelta::days(1)).await?;
    assert_eq!(shifted, TimerChange::Done(2));
    tx.commit().await?;

    harness.advance(30 * HOUR).await;
    assert_eq!(arrivals(&harness), [(1, 30), (3, 120), (4, 28 * 60), (5, 29 * 60)]);
    Ok(())
}

#[tokio::test]
async fn edits_are_debounced_throttled_or_sent_once() -> Result<()> {
    let (harness, pool, outbox) = start().await;
    // Twelve edits, a minute apart.
    for edit in 0..12 {
        let timer = |key: i64| job(key + edit).delay(MINUTE * 9 / 2).timer_key(key);
        let longest_wait = MINUTE * 15 / 2;
        let mut tx = pool.begin().await?;
        outbox.enqueue_keyed(&mut tx, timer(100), Keyed::Debounce { longest_wait }).await?;
        outbox.enqueue_keyed(&mut tx, timer(200), Keyed::Throttle).await?;
        let is_new = outbox.enqueue_keyed(&mut tx, timer(300), Keyed::IfAbsent).await?;
        assert_eq!(is_new, edit % 5 == 0);
        tx.commit().await?;
        harness.advance(MINUTE).await;
    }
    harness.advance(HOUR).await;
    let mut arrivals = arrivals(&harness);
    arrivals.sort();
    let expected =
        [(107, 7), (111, 15), (204, 4), (209, 9), (211, 14), (300, 4), (305, 9), (310, 14)];
    assert_eq!(arrivals, expected);
    Ok(())
}

#[tokio::test]
async fn a_year_of_nights_has_one_run_each() -> Result<()> {
    let (harness, pool, outbox) = start().await;
    let start = harness.now();
    let nightly = Schedule::new("report", Timing::cron("30 2 * * *", "Europe/Berlin")?, job(1));
    let mut tx = pool.begin().await?;
    outbox.set_schedule(&mut tx, &nightly).await?;
    tx.commit().await?;

    harness.advance(366 * 24 * HOUR).await;
    let mut runs = Vec::<DateTime<Utc>>::new();
    for record in harness.published().iter() {
        let message = &record.message;
        let due = Occurrence::of(message).unwrap().at;
        assert!((0..100).contains(&(start + record.at - due).num_milliseconds()), "{due}");
        runs.push(due);
    }
    // 02:30 is 00:30 or 01:30 in UTC, and on the night that has none it fires at 03:00.
    assert!(runs.iter().all(|run| matches!((run.hour(), run.minute()), (0 | 1, 30) | (1, 0))));
    assert!(runs.iter().any(|run| run.minute() == 0) && runs.len() >= 365);
    assert!(
        runs.windows(2).all(|pair| (pair[1].date_naive() - pair[0].date_naive()).num_days() == 1)
    );
    Ok(())
}

#[tokio::test]
async fn an_interval_is_paused_resumed_and_run() -> Result<()> {
    let (harness, pool, outbox) = start().await;
    let mut tx = pool.acquire().await?;
    let sweep = Schedule::new("sweep", Timing::every(5 * MINUTE)?, job(1));
    outbox.set_schedule(&mut tx, &sweep).await?;
    harness.advance(11 * MINUTE).await;
    outbox.change_schedule(&mut tx, "sweep", ScheduleChange::Pause).await?;
    for (change, minutes) in
        [(ScheduleChange::RunNow, 10), (ScheduleChange::Resume, 5), (ScheduleChange::Remove, 60)]
    {
        outbox.set_schedule(&mut tx, &sweep).await?;
        outbox.change_schedule(&mut tx, "sweep", change).await?;
        harness.advance(minutes * MINUTE).await;
    }
    assert_eq!(arrivals(&harness), [5, 10, 11, 25].map(|minute| (1, minute)));
    Ok(())
}

#[tokio::test]
async fn a_handler_puts_its_message_off() -> Result<()> {
    let (harness, _pool, _) = start().await;
    let not_yet = async |_: Delivery<Raw>| Err(Failure::postpone(HOUR, "the shop is closed"));
    harness.consume(Consumer::new(harness.broker(), "jobs"), not_yet).await;
    Producer::new(harness.broker()).publish(job(1)).await?;
    harness.advance(90 * MINUTE).await;
    harness.failed().assert_count(2);
    Ok(())
}
