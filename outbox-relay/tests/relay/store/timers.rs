use surehop_producer::{Outbox, Timer, TimerChange};
use surehop_testkit::*;
use tokio::time::Instant;

use crate::fixture::*;

on_every_database!(
    timers_fire_in_the_order_of_their_times_and_never_early,
    a_timer_joins_its_keys_tail_when_it_falls_due,
    a_timer_is_either_cancelled_or_sent,
);
on_database_servers!(a_timer_that_is_being_cancelled_holds_up_no_other);

async fn timers_fire_in_the_order_of_their_times_and_never_early(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap, start) = (start(f.relay()), f.tap().await, Instant::now());
    let timer = |wait| f.message(wait).ordering_key("same").expires_after(PATIENCE);
    let at = timer(600).deliver_at(chrono::Utc::now() + millis(600));
    f.db.enqueue([
        timer(1500).delay(millis(1500)),
        at,
        timer(900).delay(millis(900)),
        timer(0).delay(PATIENCE * 10),
    ])
    .await;

    let arrivals = tap.take(3).await;
    assert_in_key_order(&arrivals);
    assert!(
        arrivals
            .iter()
            .all(|arrival| arrival.at >= start + millis(arrival.text().parse().unwrap()))
    );
    f.db.until_count("1 = 1", 1).await;
    let counts = f.admin().counts().await.unwrap();
    assert_eq!((counts.scheduled, counts.backlog()), (1, 0));
}

async fn a_timer_joins_its_keys_tail_when_it_falls_due(engine: Engine) {
    let f = Fixture::new(engine).await;
    let timer = f.message("timer").delay(PATIENCE * 10).id("t");
    f.db.enqueue(
        [timer, f.message("first"), f.unroutable("stuck")].map(|message| message.ordering_key("k")),
    )
    .await;
    let (_relay, mut tap) = (start(f.relay().max_attempts(10_000)), f.tap().await);
    assert_eq!(tap.texts(1).await, ["first"]);

    let mut transaction = f.db.begin().await;
    assert_eq!(
        Outbox::new().reschedule(&mut transaction, Timer::id("t"), millis(0)).await.unwrap(),
        TimerChange::Done(1)
    );
    transaction.commit().await;
    f.db.until_count("state = 'held'", 1).await;
    // It has its place in its key now, so it can still be cancelled, but no longer be moved.
    let mut transaction = f.db.begin().await;
    assert_eq!(
        Outbox::new().reschedule(&mut transaction, Timer::id("t"), PATIENCE).await.unwrap(),
        TimerChange::TooLate
    );
    transaction.commit().await;

    f.bind("unbound").await;
    assert_eq!(tap.texts(2).await, ["stuck", "timer"]);
}

async fn a_timer_is_either_cancelled_or_sent(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (start(f.relay()).until_active().await, f.tap().await);
    let (mut cancelled, mut too_late) = (0, Vec::new());
    // Each outcome moves the next cancel towards the other one, so the two race on any machine.
    let mut head_start_ms: i64 = 0;
    for n in 0..2000 {
        if cancelled >= 50 && too_late.len() >= 50 {
            break;
        }
        let delay = millis(1 + head_start_ms.max(0).unsigned_abs());
        f.db.enqueue([f.message(n).timer_key(n).delay(delay)]).await;
        tokio::time::sleep(millis(head_start_ms.min(0).unsigned_abs())).await;
        let mut transaction = f.db.begin().await;
        let change = Outbox::new().cancel(&mut transaction, Timer::key(n)).await.unwrap();
        transaction.commit().await;
        if change == TimerChange::TooLate {
            too_late.push(n.to_string());
            head_start_ms += 2;
        } else {
            cancelled += 1;
            head_start_ms -= 2;
        }
    }
    assert!(cancelled >= 50 && too_late.len() >= 50, "{cancelled} against {}", too_late.len());
    f.db.until_empty().await;
    assert_eq!(Vec::from_iter(tap.rest().await.iter().map(Arrival::text)), too_late);
}

async fn a_timer_that_is_being_cancelled_holds_up_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.enqueue(
        [f.message("locked").id("locked"), f.message("free")]
            .map(|message| message.delay(millis(1))),
    )
    .await;
    let mut transaction = f.db.begin().await;
    assert_eq!(
        Outbox::new().cancel(&mut transaction, Timer::id("locked")).await.unwrap(),
        TimerChange::Done(1)
    );

    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    assert_eq!(tap.texts(1).await, ["free"]);
    transaction.rollback().await;
    assert_eq!(tap.texts(1).await, ["locked"]);
}
