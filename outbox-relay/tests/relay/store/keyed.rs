//! Keyed timers, and withdrawing a timer.

use futures_util::future::join_all;
use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    sixteen_writers_leave_one_timer,
    a_change_beside_the_relay_is_not_lost,
    two_keys_with_one_hash_lose_nothing,
    a_held_timer_can_be_withdrawn,
    a_scoped_key_tells_fired_from_never,
    timers_fire_without_the_table_of_fired_ones,
);
on_database_servers!(
    writers_that_never_rest_do_not_keep_a_timer_from_firing,
    an_old_snapshot_cancels_no_newer_message,
    a_withdrawal_under_way_holds_up_only_its_key,
);

const MODES: [Keyed; 3] =
    [Keyed::Debounce { longest_wait: seconds(7200) }, Keyed::Throttle, Keyed::IfAbsent];

async fn withdraw(f: &Fixture, timer: Timer) -> TimerChange {
    let mut tx = f.db.begin().await;
    let change = Outbox::new().cancel(&mut tx, timer).await.unwrap();
    tx.commit().await;
    change
}

/// The first to insert often rolls back, which is when InnoDB would end the waiting ones.
async fn sixteen_writers_leave_one_timer(engine: Engine) {
    let f = Fixture::new(engine).await;
    for round in 0..engine.pick(12, 12, 3) {
        let write = async |writer: usize| {
            let (mut tx, mut is_new) = (f.db.begin().await, false);
            tx.execute("SELECT COUNT(*) FROM surehop_outbox").await;
            for _ in 0..2 {
                let timer = f.message(writer).delay(seconds(3600)).timer_key(round);
                is_new |=
                    Outbox::new().enqueue_keyed(&mut tx, timer, MODES[round % 3]).await.unwrap();
            }
            if writer.is_multiple_of(4) {
                tx.commit().await
            } else {
                tx.rollback().await
            }
            is_new && writer.is_multiple_of(4)
        };
        let made = join_all((1..=16).map(write)).await.into_iter().filter(|&made| made).count();
        assert_eq!((made, f.db.count(&format!("timer_key = '{round}'")).await), (1, 1));
    }
}

async fn a_change_beside_the_relay_is_not_lost(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (start(f.relay()).until_active().await, f.tap().await);
    f.db.execute("CREATE TABLE edits (n BIGINT)").await;
    f.db.execute("INSERT INTO edits VALUES (0)").await;
    let edit = async |_| {
        let mut made = 0;
        for _ in 0..engine.pick(40, 40, 5) {
            let mut tx = f.db.begin().await;
            // This lock makes the numbers come in the order of the commits.
            tx.execute("UPDATE edits SET n = n + 1").await;
            let query = surehop_migrations::internal::Statement::once("SELECT n FROM edits");
            let number = tx.run_query(query).await.unwrap()[0].integer(0).unwrap();
            let timer = f.message(number).delay(millis(2)).timer_key("page");
            made += usize::from(
                Outbox::new().enqueue_keyed(&mut tx, timer, Keyed::Throttle).await.unwrap(),
            );
            tx.commit().await;
            tokio::time::sleep(millis(fastrand::u64(..60))).await;
        }
        made
    };
    let made: usize = join_all((0..16).map(edit)).await.into_iter().sum();
    f.db.until_empty().await;
    let sent = tap.rest().await;
    assert_in_key_order(&sent);
    let last = f.db.integers("SELECT n FROM edits").await[0].to_string();
    assert_eq!((sent.len(), sent.last().unwrap().text()), (made, last));
}

async fn writers_that_never_rest_do_not_keep_a_timer_from_firing(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    let write = async |_| loop {
        let (mut tx, timer) = (f.db.begin().await, f.message("").delay(millis(200)).timer_key("k"));
        let mode = Keyed::Debounce { longest_wait: millis(500) };
        Outbox::new().enqueue_keyed(&mut tx, timer, mode).await.unwrap();
        tx.execute(engine.pick("SELECT pg_sleep(0.02)", "DO SLEEP(0.02)", "")).await;
        tx.commit().await;
    };
    tokio::select! {
        _ = join_all((0..4).map(write)) => {}
        fired = tap.take_distinct(2) => assert_eq!(fired.1, 0),
    }
}

async fn two_keys_with_one_hash_lose_nothing(engine: Engine) {
    let f = Fixture::new(engine).await;
    let enqueue = async |body, mode| {
        let (mut tx, timer) =
            (f.db.begin().await, f.message(body).delay(seconds(3600)).timer_key("k"));
        assert!(Outbox::new().enqueue_keyed(&mut tx, timer, mode).await.unwrap());
        tx.commit().await;
    };
    enqueue("first", Keyed::Throttle).await;
    for mode in MODES {
        f.db.execute("UPDATE surehop_outbox SET timer_key = 'its twin'").await;
        enqueue("other", mode).await;
    }
    let bodies = f.db.texts("SELECT body FROM surehop_outbox ORDER BY deliver_at, id").await;
    assert_eq!(bodies.iter().filter(|body| *body == "first").count(), 1);
    assert_eq!((bodies.len(), f.db.count("id < 0 AND timer_key = 'k'").await), (4, 1));
}

async fn an_old_snapshot_cancels_no_newer_message(engine: Engine) {
    let f = Fixture::new(engine).await;
    let enqueue = async |id| {
        let (mut tx, timer) = (f.db.begin().await, f.message("").id(id).delay(seconds(3600)));
        Outbox::new().enqueue_keyed(&mut tx, timer.timer_key("k"), Keyed::Throttle).await.unwrap();
        tx.commit().await;
    };
    enqueue("old").await;
    let mut tx = f.db.begin().await;
    tx.execute("SELECT COUNT(*) FROM surehop_outbox").await;
    enqueue("new").await;
    assert_eq!(
        Outbox::new().cancel(&mut tx, Timer::id("old")).await.unwrap(),
        TimerChange::TooLate
    );
}

/// Three timers that fall due behind a row that fails again and again.
async fn held_timers(f: &Fixture) -> Running {
    let timer = |name| f.message(name).id(name).delay(millis(1));
    let rows = [
        f.unroutable("stuck"),
        timer("by key").scoped_timer_key("order", 7),
        timer("by id"),
        timer("kept"),
    ];
    f.db.enqueue(rows.map(|message| message.ordering_key("k"))).await;
    let relay = start(f.relay().max_attempts(10_000));
    f.db.until_count("state = 'held'", 3).await;
    eventually("it has been tried often", async || f.db.count("attempts > 3").await == 1).await;
    relay
}

async fn a_held_timer_can_be_withdrawn(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (held_timers(&f).await, f.tap().await);
    for timer in [Timer::scoped("order", 7), Timer::id("by id")] {
        assert_eq!(withdraw(&f, timer).await, TimerChange::Done(1));
    }
    f.bind("unbound").await;
    f.db.until_empty().await;
    assert_eq!(Vec::from_iter(tap.rest().await.iter().map(Arrival::text)), ["stuck", "kept"]);
}

async fn a_withdrawal_under_way_holds_up_only_its_key(engine: Engine) {
    for commits in [true, false] {
        let f = Fixture::new(engine).await;
        let (_relay, mut tap, mut tx) = (held_timers(&f).await, f.tap().await, f.db.begin().await);
        assert_eq!(
            Outbox::new().cancel(&mut tx, Timer::id("by id")).await.unwrap(),
            TimerChange::Done(1)
        );
        f.bind("unbound").await;
        assert_eq!(tap.texts(2).await, ["stuck", "by key"]);
        f.db.enqueue([f.message("other")]).await;
        assert_eq!(tap.texts(1).await, ["other"]);
        if commits {
            tx.commit().await;
        } else {
            tx.rollback().await;
            assert_eq!(tap.texts(1).await, ["by id"]);
        }
        assert_eq!(tap.texts(1).await, ["kept"]);
    }
}

async fn a_scoped_key_tells_fired_from_never(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.execute("INSERT INTO surehop_outbox_fired (timer_key, fired_at) VALUES ('long::ago', 0)")
        .await;
    let timer = || f.message("").delay(millis(1));
    f.db.enqueue([timer().scoped_timer_key("order", 7), timer().timer_key("plain")]).await;
    let _relay = start(f.relay());
    f.db.until_empty().await;
    assert_eq!(f.db.texts("SELECT timer_key FROM surehop_outbox_fired").await, ["order::7"]);
    assert_eq!(withdraw(&f, Timer::scoped("order", 7)).await, TimerChange::TooLate);
    assert_eq!(withdraw(&f, Timer::scoped("invoice", 7)).await, TimerChange::NotFound);
    assert_eq!(withdraw(&f, Timer::key("plain")).await, TimerChange::TooLate);
}

async fn timers_fire_without_the_table_of_fired_ones(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (relay, mut tap) = (start(f.relay()), f.tap().await);
    for table in ["schedules", "fired"] {
        f.db.execute(&format!("DROP TABLE surehop_outbox_{table}")).await;
        f.db.enqueue([f.message(table).delay(millis(1)).scoped_timer_key("a", 1)]).await;
        assert_eq!(tap.texts(1).await, [table]);
        f.db.until_empty().await;
    }
    eventually("it is ready", async || relay.handle.status().is_ready()).await;
}
