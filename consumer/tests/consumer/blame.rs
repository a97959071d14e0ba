//! A message pays for its own faults only, and holds up no other.

use sqlx::{Executor, MySql, Pool, Postgres};
use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn messages_wait_for_a_postgresql_that_takes_no_writes() {
    let at_commit = "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON bookings INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()";
    let end_sessions =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'LOGIN_NAME'";
    let set = |change: &str| format!("ALTER ROLE LOGIN_NAME {change}; COMMIT; {end_sessions}");
    waits_out::<Postgres>(
        Engine::Postgres,
        &[
            (&set("SET default_transaction_read_only = on"), &set("RESET ALL")),
            (&set("CONNECTION LIMIT 0"), &set("CONNECTION LIMIT -1")),
            (
                "REVOKE INSERT ON surehop_inbox FROM LOGIN_NAME",
                "GRANT INSERT ON surehop_inbox TO LOGIN_NAME",
            ),
            ("REVOKE INSERT ON bookings FROM LOGIN_NAME", "GRANT INSERT ON bookings TO LOGIN_NAME"),
            (at_commit, "DROP TRIGGER fail ON bookings"),
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_wait_for_a_mysql_that_takes_no_writes() {
    let full = "CREATE TRIGGER fail BEFORE INSERT ON bookings FOR EACH ROW SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114";
    waits_out::<MySql>(
        Engine::MySql,
        &[
            (
                "REVOKE INSERT ON surehop_inbox FROM LOGIN_NAME",
                "GRANT INSERT ON surehop_inbox TO LOGIN_NAME",
            ),
            ("REVOKE INSERT ON bookings FROM LOGIN_NAME", "GRANT INSERT ON bookings TO LOGIN_NAME"),
            (full, "DROP TRIGGER fail"),
        ],
    )
    .await;
}

async fn waits_out<DB>(engine: Engine, troubles: &[(&str, &str)])
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    db.execute("CREATE TABLE bookings (amount BIGINT)").await;
    let (queue, (login, url)) =
        (sandbox.queue("work").await, db.login("SELECT, INSERT, DELETE").await);
    let pool = sqlx::pool::PoolOptions::<DB>::new().acquire_timeout(seconds(2));
    let pool: Pool<DB> = pool.connect_lazy(&url).unwrap();
    let book =
        Inbox::new(&pool, "ledger").handler(|mut transaction, _: Delivery<Raw>| async move {
            let inserted =
                sqlx::raw_sql("INSERT INTO bookings VALUES (1)").execute(&mut *transaction).await;
            // As a handler that is written with anyhow passes it on.
            Ok(inserted.map(drop).map_err(anyhow::Error::from)?)
        });
    let running = start(consumer(&sandbox, &queue).retry(Retry::none()), book);
    for (round, (begin, end)) in (1..).zip(troubles) {
        db.execute(&begin.replace("LOGIN_NAME", &login)).await;
        sandbox.send((0..50).map(|n| message(&queue, format!("{round}-{n}")))).await;
        eventually(begin, async || {
            assert_eq!(sandbox.depth(&dlq(&queue)).await, 0, "{begin}");
            running.control.status() == ConsumerStatus::Waiting
        })
        .await;
        db.execute(&end.replace("LOGIN_NAME", &login)).await;
        eventually(end, async || {
            db.integers("SELECT COUNT(*) FROM bookings").await == [50 * round]
        })
        .await;
        running.until(ConsumerStatus::Consuming).await;
    }
    running.stop().await;
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn what_a_message_itself_does_to_the_database_uses_its_retries() {
    let db = TestDatabase::migrated(Engine::Postgres).await;
    let pool = sqlx::PgPool::connect(&db.url).await.unwrap();
    let handler =
        Inbox::new(&pool, "ledger").handler(async |mut transaction, sql: Delivery<String>| {
            sqlx::raw_sql(sqlx::AssertSqlSafe(sql.into_body())).execute(&mut *transaction).await?;
            Ok(())
        });
    for sql in [
        "SELECT 1 / 0",
        "SELECT missing",
        "INSERT INTO surehop_inbox SELECT * FROM surehop_inbox",
        "SET LOCAL temp_file_limit = 0; SET LOCAL work_mem = 64; SELECT * FROM generate_series(1, 100000)",
        "DO $$ BEGIN RAISE deadlock_detected; END $$",
    ] {
        let failure = handler.handle(Delivery::new(Message::json(sql).unwrap()).unwrap()).await;
        assert_eq!(failure.unwrap_err().kind(), FailureKind::Transient, "{sql}");
    }
}

#[tokio::test]
async fn the_status_says_that_messages_wait_for_redis() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&redis_url()).await);
    let (queue, runs) = (sandbox.queue("work").await, Runs::default());
    let dedupe = Dedupe::new(&Redis::connect(&proxy.url).await.unwrap()).retention(PATIENCE);
    let running = start(consumer(&sandbox, &queue).dedupe(dedupe), runs.succeeding());
    proxy.set(Link::Cut);
    sandbox.send([message(&queue, 1)]).await;
    running.until(ConsumerStatus::Waiting).await;
    proxy.restore();
    runs.until_done(1).await;
    running.until(ConsumerStatus::Consuming).await;
}

#[tokio::test]
async fn a_breaker_tells_one_bad_message_from_an_outage() {
    let sandbox = Sandbox::new().await;
    for (threshold, ordered) in [(3, true), (1, true), (3, false)] {
        let (queue, runs) = (sandbox.name(&unique("work")), Runs::default());
        let handler = runs.of(async |job| if job.0 == "0" { Err("poison".into()) } else { Ok(()) });
        let tuned = consumer(&sandbox, &queue)
            .concurrency(1)
            .breaker(Breaker::after(threshold).cool_down(millis(50)));
        let running = start(if ordered { tuned.skip_dead_letters() } else { tuned }, handler);
        running.until(ConsumerStatus::Consuming).await;
        sandbox.send((0..=20).map(|n| message(&queue, n).ordering_key("k"))).await;
        runs.until_done(20).await;
        assert_eq!(dead_letters(&sandbox, &queue, 1).await[0].0, "0");
    }
}

async fn with_full_dead_letter_queue(sandbox: &Sandbox) -> String {
    let queue = sandbox.name("work");
    let full = Queue::classic(dlq(&queue)).max_length(1);
    sandbox.declare(Topology::new().queue(Queue::new(&queue)).queue(full)).await;
    sandbox.send([message(&dlq(&queue), "fills it")]).await;
    queue
}

fn fatal_if_bad(runs: &Runs) -> impl Handler<Raw> {
    runs.of(async |job| if job.0.starts_with(b"bad") { Err(Failure::fatal("no")) } else { Ok(()) })
}

#[tokio::test]
async fn dead_letters_that_wait_for_room_hold_up_no_other_message_after_restarts() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (with_full_dead_letter_queue(&sandbox).await, Runs::default());
    sandbox.send(["bad-1", "bad-2"].map(|id| message(&queue, id))).await;
    for round in 1..=4 {
        let running = start(consumer(&sandbox, &queue), fatal_if_bad(&runs));
        sandbox.send((0..5).map(|n| message(&queue, format!("{round}-{n}")))).await;
        runs.until_done(5 * round).await;
        running.until(ConsumerStatus::Waiting).await;
        running.stop().await;
    }
    sandbox.until_depth(&queue, 2).await;
}

#[tokio::test]
async fn more_of_them_than_the_prefetch_wait_in_the_broker_and_keep_their_reason() {
    let sandbox = Sandbox::new().await;
    let (queue, runs) = (with_full_dead_letter_queue(&sandbox).await, Runs::default());
    sandbox
        .send((0..10).map(|n| message(&queue, format!("bad-{n}"))).chain([message(&queue, "good")]))
        .await;
    let _running = start(consumer(&sandbox, &queue).prefetch(4), fatal_if_bad(&runs));
    runs.until_done(1).await;

    let letters = sandbox.tap(&dlq(&queue)).await.take_distinct(11).await.0;
    for letter in &letters[1..] {
        let read = Delivery::<Raw>::new(letter.message.clone()).unwrap();
        assert_eq!(read.dead_letter().unwrap().reason, "no");
    }
}
