//! Keyed timers, and cancelling a due timer that waits behind its key.

use futures_util::future::join_all;
use surehop_migrations::internal::{Statement, named};
use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    sixteen_writers_leave_one_timer,
    a_change_beside_the_relay_is_not_lost,
    two_keys_with_one_hash_lose_nothing,
    a_due_timer_that_waits_behind_its_key_can_be_cancelled,
    a_scoped_key_tells_fired_from_never,
    a_cancel_finds_its_timers_by_an_index,
);
on_database_servers!(
    writers_that_never_rest_do_not_keep_a_timer_from_firing,
    an_old_snapshot_cancels_no_newer_message,
    a_cancel_under_way_holds_up_only_its_key,
    a_login_that_may_not_read_the_fired_keys_is_told_too_late,
);

const MODES: [Keyed; 3] =
    [Keyed::Debounce { longest_wait: seconds(7200) }, Keyed::Throttle, Keyed::IfAbsent];

async fn cancel(f: &Fixture, timer: Timer) -> TimerChange {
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
            let query = Statement::once("SELECT n FROM edits");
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
async fn timers_behind_a_key(f: &Fixture) -> Running {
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

async fn a_due_timer_that_waits_behind_its_key_can_be_cancelled(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (_relay, mut tap) = (timers_behind_a_key(&f).await, f.tap().await);
    // The relay has given the empty key to the two that had none.
    assert_eq!(cancel(&f, Timer::key("")).await, TimerChange::TooLate);
    for timer in [Timer::scoped("order", 7), Timer::id("by id")] {
        assert_eq!(cancel(&f, timer).await, TimerChange::Done(1));
    }
    f.bind("unbound").await;
    f.db.until_empty().await;
    assert_eq!(Vec::from_iter(tap.rest().await.iter().map(Arrival::text)), ["stuck", "kept"]);
}

async fn a_cancel_under_way_holds_up_only_its_key(engine: Engine) {
    for commits in [true, false] {
        let f = Fixture::new(engine).await;
        let (_relay, mut tap, mut tx) =
            (timers_behind_a_key(&f).await, f.tap().await, f.db.begin().await);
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
    assert_eq!(cancel(&f, Timer::scoped("order", 7)).await, TimerChange::TooLate);
    assert_eq!(cancel(&f, Timer::scoped("invoice", 7)).await, TimerChange::NotFound);
    assert_eq!(cancel(&f, Timer::key("plain")).await, TimerChange::TooLate);
}

/// Otherwise a cancel would work in every test, and fail once it first came too late.
async fn a_login_that_may_not_read_the_fired_keys_is_told_too_late(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let (account, url) = db.bare_login().await;
    db.execute(&format!("GRANT SELECT, INSERT, DELETE ON surehop_outbox TO {account}")).await;
    if engine == Engine::MySql {
        for procedure in ["surehop_outbox_withdraw", "surehop_outbox_change_timers"] {
            db.execute(&format!("GRANT EXECUTE ON PROCEDURE {procedure} TO {account}")).await;
        }
    }
    match engine {
        Engine::Postgres => miss_and_go_on::<sqlx::Postgres>(&url, "SELECT").await,
        _ => miss_and_go_on::<sqlx::MySql>(&url, "CALL").await,
    }
    assert_eq!(db.count("1 = 1").await, 1);
}

async fn miss_and_go_on<DB: SqlDatabase>(url: &str, call: &str) {
    let pool = sqlx::Pool::<DB>::connect(url).await.unwrap();
    let (outbox, mut tx) = (Outbox::new(), pool.begin().await.unwrap());
    let change = outbox.cancel(&mut tx, Timer::scoped("order", 7)).await.unwrap();
    assert_eq!(change, TimerChange::TooLate);
    let in_sql = Statement::once(format!("{call} surehop_outbox_withdraw('order::7')"));
    let answer = tx.run_query(in_sql).await.unwrap()[0].lossy_text(0).unwrap();
    assert_eq!(answer.as_deref(), Some("too late"));
    outbox.enqueue(&mut tx, Message::bytes("").to_queue("q")).await.unwrap();
    tx.commit().await.unwrap();
}

async fn a_cancel_finds_its_timers_by_an_index(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let numbers = TestDatabase::numbers(3000);
    db.execute(&format!(
        "INSERT INTO surehop_outbox (exchange, routing_key, body, state, timer_key, key_hash)
         SELECT '', 'q', '', 'held', '', n FROM {numbers};
         INSERT INTO surehop_outbox (exchange, routing_key, body, deliver_at)
         SELECT '', 'q', '', {} FROM {numbers}",
        engine.due_in(seconds(3600).as_micros())
    ))
    .await;
    if engine == Engine::Postgres {
        db.execute("ANALYZE surehop_outbox").await;
    }
    let by_id = engine.pick("cancel_by_id", "find_cancellable_by_id", "cancel_by_id");
    let plan = plan_of(&db, by_id).await;
    let lookups = engine.pick(
        ["surehop_outbox_timer_id", "surehop_outbox_due_timer_id"],
        ["by_timer_id const", "by_timer_id const,const"],
        ["surehop_outbox_by_timer_id (message_id=", "surehop_outbox_by_due_timer_id (message_id="],
    );
    assert!(lookups.iter().all(|lookup| plan.contains(lookup)), "{plan}");

    let by_key = engine.pick("cancel_by_key", "find_cancellable_by_key", "cancel_by_key");
    let plan = plan_of(&db, by_key).await;
    let lookup = engine.pick("outbox_timer_key", "by_timer_key", "by_timer_key (timer_key=");
    assert!(plan.contains(lookup), "{plan}");
}

/// The plan for one of the producer's statements, on a connection of the application's.
async fn plan_of(db: &TestDatabase, name: &str) -> String {
    let file = db.engine.pick(
        include_str!("../../../../producer/src/outbox/statements/postgres.sql"),
        include_str!("../../../../producer/src/outbox/statements/mysql.sql"),
        include_str!("../../../../producer/src/outbox/statements/sqlite.sql"),
    );
    let explain = db.engine.pick("EXPLAIN", "EXPLAIN FORMAT=TRADITIONAL", "EXPLAIN QUERY PLAN");
    let columns = db.engine.pick(0..1, 4..9, 3..4);
    let sql = named(file, name).replace(":timer", "'order-7'");
    let rows = db.begin().await.run_query(Statement::once(format!("{explain} {sql}"))).await;
    let mut words = Vec::new();
    for row in rows.unwrap() {
        words.extend(columns.clone().filter_map(|column| row.lossy_text(column).unwrap()));
    }
    // MySQL gives the key's length between its name and what it is compared to.
    words.retain(|word| word.parse::<u32>().is_err());
    words.join(" ")
}
