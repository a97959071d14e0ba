//! Tests that bring their own database.

use surehop_consumer::*;
use surehop_outbox_relay::{OutboxAdmin, Relay};
use surehop_testing::{Harness, OutboxWatch};
use surehop_testkit::{Engine, TestDatabase, on_every_database, seconds};

use crate::DAY;
use crate::time::{consumer, job, send, succeed};

on_every_database!(a_watch_shows_what_a_transaction_has_enqueued);

async fn a_watch_shows_what_a_transaction_has_enqueued(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    db.enqueue([job(1)]).await;
    let mut tx = db.begin().await;
    let watch = OutboxWatch::start(&mut tx).await;
    let plain = job(2).ordering_key("k").header("tenant", "acme").correlation_id("c");
    let due = chrono::Utc::now() + DAY;
    let timers = [3, 4].map(|number| job(number).deliver_at(due).timer_key(number));
    Outbox::new().enqueue_all(&mut tx, [plain.clone()].into_iter().chain(timers)).await.unwrap();
    assert_eq!(Outbox::new().cancel(&mut tx, Timer::key(4)).await.unwrap(), TimerChange::Done(1));

    let enqueued = watch.enqueued(&mut tx).await;
    assert_eq!(enqueued.bodies::<u32>(), [2, 3]);
    assert_eq!((&enqueued[0].message, enqueued[0].due), (&plain, None));
    assert!((0..5).contains(&(enqueued[1].due.unwrap() - due).num_milliseconds()));
    tx.rollback().await;
    watch.enqueued(&mut db.begin().await).await.assert_none();
}

#[tokio::test]
async fn the_relay_takes_the_lease_and_the_test_leaves_it_free() {
    for engine in [Engine::Postgres, Engine::MySql, Engine::Sqlite] {
        relay_under_a_lease(engine).await;
    }
}

async fn relay_under_a_lease(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let admin = OutboxAdmin::new(&db.database, Table::default());
    // As a test that empties every table leaves it.
    db.execute("DELETE FROM surehop_outbox_lease").await;

    let harness = Harness::new();
    harness.relay(Relay::new(&db.database, harness.broker())).await;
    harness.consume(consumer(&harness), succeed).await;
    // By then the lease has been renewed several times.
    db.enqueue([job(1).delay(400 * DAY)]).await;
    harness.advance(400 * DAY).await;
    harness.handled().assert_one();
    drop(harness);

    let holders = db.texts("SELECT holder FROM surehop_outbox_lease").await;
    assert!(holders[0].contains(&format!("pid {}", std::process::id())), "{holders:?}");
    assert_eq!(admin.counts().await.unwrap().active_relay, None);
}

#[tokio::test]
async fn a_relay_that_the_application_starts_runs_at_its_own_pace() {
    let db = TestDatabase::migrated(Engine::Sqlite).await;
    let harness = Harness::new();
    harness.spawn(Relay::new(&db.database, harness.broker()).run(std::future::pending())).await;
    harness.consume(consumer(&harness), succeed).await;
    db.enqueue([job(1).delay(seconds(10))]).await;
    harness.advance(seconds(10)).await;
    harness.handled().assert_one();
}

/// Each round is one test. The second finds the database as the first has left it, a month ahead.
async fn timers_and_the_inbox_run_in_virtual_time<DB: SqlDatabase>(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let pool = sqlx::Pool::<DB>::connect(&db.url).await.unwrap();
    for first in [10, 20] {
        let harness = Harness::new();
        harness.relay(Relay::new(&pool, harness.broker())).await;
        let remind = Inbox::new(&pool, "work").handler(|mut tx, sent: Delivery<u32>| async move {
            let reminders = sent.is_multiple_of(10).then(|| job(*sent + 1).delay(30 * DAY));
            Ok(Outbox::new().enqueue_all(&mut tx, reminders).await?)
        });
        harness.consume(consumer(&harness), remind).await;
        db.enqueue([job(first)]).await;
        send(&harness, [job(first)]).await;

        harness.advance(30 * DAY - seconds(1)).await;
        harness.scheduled().body(&(first + 1)).assert_one();
        harness.advance(seconds(1)).await;
        assert_eq!(harness.handled().bodies::<u32>(), [first, first + 1]);
        harness.failed().assert_none();
    }
}

#[tokio::test]
async fn virtual_time_on_postgresql() {
    timers_and_the_inbox_run_in_virtual_time::<sqlx::Postgres>(Engine::Postgres).await;
}

#[tokio::test]
async fn virtual_time_on_mysql() {
    timers_and_the_inbox_run_in_virtual_time::<sqlx::MySql>(Engine::MySql).await;
}

#[tokio::test]
#[should_panic = "do not run in virtual time"]
async fn a_relay_that_follows_the_log_is_refused() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    harness.relay(Relay::new(&pool, harness.broker()).follow_log()).await;
}
