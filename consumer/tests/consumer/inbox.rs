use sqlx::{Executor, MySql, Pool, Postgres, Sqlite};
use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

macro_rules! on_every_driver {
    ($($test:ident),+) => {$(
        mod $test {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                $test::<Postgres>(Engine::Postgres).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn mysql() {
                $test::<MySql>(Engine::MySql).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                $test::<Sqlite>(Engine::Sqlite).await;
            }
        }
    )+};
}

on_every_driver!(
    the_effect_and_its_messages_commit_once,
    work_can_commit_while_its_message_is_parked,
    old_records_are_cleaned,
    consumers_of_batches_commit_each_effect_once_and_park_only_the_bad,
    a_batch_past_the_limit_on_parameters_is_recorded_whole
);

#[tokio::test]
async fn a_link_that_goes_silent_takes_no_place_in_the_pool_for_good() {
    let db = ledger(Engine::Postgres).await;
    let proxy = std::sync::Arc::new(Proxy::to(&db.url_without_tls()).await);
    let one_place =
        sqlx::postgres::PgPoolOptions::new().max_connections(1).acquire_timeout(PATIENCE);
    let (pool, link) = (one_place.connect(&proxy.url).await.unwrap(), proxy.clone());
    let silenced = Inbox::new(&pool, "first").handler(move |_, _: Delivery<Raw>| {
        link.set(Link::Swallowing);
        async { Err("and then the rollback gets no answer".into()) }
    });
    let delivery = || Delivery::new(message("q", 1)).unwrap();
    assert!(silenced.handle(delivery()).await.is_err());
    eventually("the rollback is swallowed", async || proxy.count_sent("ROLLBACK") > 0).await;
    proxy.restore();
    Inbox::new(&pool, "second").handler(book).handle(delivery()).await.unwrap();
    assert_eq!(db.integers("SELECT amount FROM bookings").await, [1]);
}

/// Books the amount, and enqueues a receipt. A negative amount fails on its first try.
async fn book<DB>(
    mut transaction: InboxTransaction<DB>,
    amount: Delivery<i64>,
) -> Result<(), Failure>
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("INSERT INTO bookings VALUES ({})", *amount)))
        .execute(&mut *transaction)
        .await?;
    Outbox::new()
        .enqueue(&mut transaction, Message::json(&*amount)?.to("receipts", "booked"))
        .await?;
    if *amount < 0 && amount.retry_count() == 0 { Err("after the insert".into()) } else { Ok(()) }
}

async fn ledger(engine: Engine) -> TestDatabase {
    let db = TestDatabase::migrated(engine).await;
    db.execute("CREATE TABLE bookings (amount BIGINT)").await;
    db
}

async fn the_effect_and_its_messages_commit_once<DB>(engine: Engine)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (sandbox, db) = (Sandbox::new().await, ledger(engine).await);
    let (queue, pool) = (sandbox.queue("work").await, Pool::<DB>::connect(&db.url).await.unwrap());
    let copies = (-5..20).flat_map(|amount| vec![message(&queue, amount); 4]);
    let alike = [("a", 100), ("A", 101), ("a ", 102), ("", 103)]
        .map(|(id, amount)| message(&queue, amount).id(id));
    sandbox.send(copies.chain(alike)).await;

    let patient = || consumer(&sandbox, &queue).retry(Retry::fixed(millis(10)).max_retries(100));
    let both = [(); 2].map(|()| start(patient(), Inbox::new(&pool, "ledger").handler(book)));
    assert!(
        dead_letters(&sandbox, &queue, 1).await[0].dead_letter().unwrap().reason.contains("no id")
    );
    db.until_count("1 = 1", 28).await;
    sandbox.until_depth(&queue, 0).await;
    for running in both {
        running.stop().await;
    }
    assert_eq!(
        db.integers("SELECT amount FROM bookings ORDER BY 1").await,
        Vec::from_iter((-5..20).chain(100..103))
    );

    // Another name, with a business key that no column could hold, handles each amount once more.
    let long_key = |amount: &Delivery<i64>| format!("\0{}{}", "k".repeat(300), **amount);
    let audit = Inbox::new(&pool, "audit").key(long_key).handler(book);
    for id in ["x", "y"] {
        audit.handle(Delivery::new(message(&queue, 7).id(id)).unwrap()).await.unwrap();
    }
    assert_eq!(db.count("1 = 1").await, 29);
}

/// Books all the amounts, and then fails for a negative one: with a panic for -2.
async fn book_all<DB>(
    mut transaction: InboxTransaction<DB>,
    amounts: Vec<Delivery<i64>>,
) -> Result<(), Failure>
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let rows = Vec::from_iter(amounts.iter().map(|amount| format!("({})", **amount)));
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("INSERT INTO bookings VALUES {}", rows.join(","))))
        .execute(&mut *transaction)
        .await?;
    match amounts.iter().map(|amount| **amount).min() {
        Some(-1) => Err(Failure::fatal("overdrawn")),
        Some(-2) => panic!("overdrawn"),
        Some(-3) => Err(Failure::commit_and_park("declined")),
        _ => Ok(()),
    }
}

async fn consumers_of_batches_commit_each_effect_once_and_park_only_the_bad<DB>(engine: Engine)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (sandbox, db) = (Sandbox::new().await, ledger(engine).await);
    let (queue, pool) = (sandbox.queue("work").await, Pool::<DB>::connect(&db.url).await.unwrap());
    let mut messages = Vec::from_iter((-3..600).chain(0..100).map(|n| message(&queue, n)));
    messages.extend([message(&queue, "no number"), message(&queue, 7).id("")]);
    fastrand::Rng::with_seed(1).shuffle(&mut messages);
    sandbox.send(messages).await;

    let both = [(); 2].map(|()| {
        let consumer = consumer(&sandbox, &queue).concurrency(2).prefetch(200);
        let handler = Inbox::new(&pool, "ledger").batch_handler(book_all);
        let control = consumer.control();
        Running::new(control, consumer.run_batches(50, millis(20), handler, std::future::pending()))
    });
    let bookings = async || db.integers("SELECT amount FROM bookings ORDER BY 1").await;
    eventually("all are booked", async || bookings().await.len() >= 601).await;
    let parked = dead_letters(&sandbox, &queue, 5).await;
    sandbox.until_depth(&queue, 0).await;
    for running in both {
        running.stop().await;
    }
    let mut parked = Vec::from_iter(parked.iter().map(|letter| &*letter.message().id));
    parked.sort_unstable();
    assert_eq!(parked, ["", "-1", "-2", "-3", "no number"]);
    assert_eq!(bookings().await, Vec::from_iter([-3].into_iter().chain(0..600)));
}

async fn a_batch_past_the_limit_on_parameters_is_recorded_whole<DB>(engine: Engine)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let db = ledger(engine).await;
    let pool = Pool::<DB>::connect(&db.url).await.unwrap();
    let handler = Inbox::new(&pool, "ledger").batch_handler(book_all);
    for _ in 0..2 {
        let batch = (0..33_000).map(|n| Delivery::new(message("q", n)).unwrap());
        let outcomes = handler(batch.collect()).await.unwrap();
        assert_eq!(outcomes.into_iter().map(Result::unwrap).count(), 33_000);
        assert_eq!(db.integers("SELECT COUNT(*) FROM bookings").await, [33_000]);
    }
}

/// As after a deadlock that the handler passes over, while another consumer has a copy of one message.
#[tokio::test]
async fn a_batch_that_was_rolled_back_is_not_taken_for_committed_by_one_record() {
    let db = ledger(Engine::MySql).await;
    let pool = sqlx::MySqlPool::connect(&db.url).await.unwrap();
    let handler = Inbox::new(&pool, "ledger").batch_handler(async |mut transaction, amounts| {
        if amounts.len() == 1 {
            return book_all(transaction, amounts).await;
        }
        let overtaken = "ROLLBACK; INSERT INTO surehop_inbox (consumer, message_key, handled_at) \
             VALUES ('ledger', '1', UTC_TIMESTAMP()); COMMIT";
        sqlx::raw_sql(overtaken).execute(&mut *transaction).await?;
        Ok(())
    });
    let batch = [1, 2].map(|n| Delivery::new(message("q", n)).unwrap());
    handler(batch.into()).await.unwrap().into_iter().for_each(Result::unwrap);
    assert_eq!(db.integers("SELECT amount FROM bookings").await, [2]);
}

#[tokio::test]
async fn an_outage_ends_a_batch_at_once_and_uses_no_retry() {
    let db = ledger(Engine::Postgres).await;
    let pool = sqlx::PgPool::connect(&db.url).await.unwrap();
    let (runs, mut sizes) = tokio::sync::mpsc::unbounded_channel();
    let handler = Inbox::new(&pool, "ledger").batch_handler(move |mut transaction, amounts| {
        runs.send(amounts.len()).unwrap();
        async move {
            sqlx::query("SET transaction_read_only = on").execute(&mut *transaction).await?;
            book_all(transaction, amounts).await
        }
    });
    let batch = (0..10).map(|n| Delivery::new(message("q", n)).unwrap());
    let outcomes = handler(batch.collect()).await.unwrap();
    let kinds = Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.unwrap_err().kind()));
    assert_eq!(kinds, [FailureKind::NotStarted; 10]);
    assert_eq!((sizes.recv().await, sizes.is_empty()), (Some(10), true));
}

async fn old_records_are_cleaned<DB>(engine: Engine)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let db = ledger(engine).await;
    let handled_at = engine.time_in("(1 - 2 * (n % 2)) * 3600000000");
    for name in ["ledger", "other"] {
        db.execute(&format!(
            "INSERT INTO surehop_inbox (consumer, message_key, handled_at) \
             SELECT '{name}', n, {handled_at} FROM {}",
            TestDatabase::numbers(5000)
        ))
        .await;
    }
    let _handler = Inbox::new(&Pool::<DB>::connect(&db.url).await.unwrap(), "ledger")
        .retention(seconds(5))
        .handler(book);
    let counts = "SELECT COUNT(*) FROM surehop_inbox GROUP BY consumer ORDER BY consumer";
    eventually("its own old records are gone", async || db.integers(counts).await == [2500, 5000])
        .await;
}

#[tokio::test]
async fn an_error_that_the_handler_passes_over_is_not_taken_for_a_commit() {
    let db = ledger(Engine::Postgres).await;
    let pool = sqlx::PgPool::connect(&db.url).await.unwrap();
    let careless =
        Inbox::new(&pool, "ledger").handler(async |mut transaction, _: Delivery<Raw>| {
            let _ignored = sqlx::query("SELECT 1 / 0").execute(&mut *transaction).await;
            Ok(())
        });
    assert!(careless.handle(Delivery::new(message("q", 1)).unwrap()).await.is_err());
}

#[tokio::test]
async fn a_missing_table_uses_no_retry_and_names_the_command_that_makes_it() {
    let db = TestDatabase::empty(Engine::Postgres).await;
    let handler =
        Inbox::new(&sqlx::PgPool::connect(&db.url).await.unwrap(), "ledger").handler(book);
    let failure = handler.handle(Delivery::new(message("q", 1)).unwrap()).await.unwrap_err();
    assert!(failure.to_string().contains("`outbox-relay migrate`"), "{failure}");
    assert_eq!(failure.kind(), FailureKind::NotStarted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_outage_uses_no_retries() {
    let (sandbox, db) = (Sandbox::new().await, ledger(Engine::Postgres).await);
    let (queue, proxy) = (sandbox.queue("work").await, Proxy::to(&db.url).await);
    let pool = sqlx::postgres::PgPoolOptions::new()
        .acquire_timeout(seconds(1))
        .connect_lazy(&proxy.url)
        .unwrap();
    proxy.set(Link::Cut);
    let (behind_proxy, broker_link) = consumer_behind_proxy(&sandbox, &queue).await;
    let running =
        start(behind_proxy.retry(Retry::none()), Inbox::new(&pool, "ledger").handler(book));
    sandbox.send([message(&queue, 1)]).await;

    eventually("it was put off twice", async || broker_link.count_sent("x-retry-count") >= 2).await;
    proxy.restore();
    db.until_count("1 = 1", 1).await;
    running.stop().await;
    assert_drained(&sandbox, &queue).await;
}

async fn work_can_commit_while_its_message_is_parked<DB>(engine: Engine)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let db = ledger(engine).await;
    let inbox = || Inbox::new(&Pool::<DB>::connect_lazy(&db.url).unwrap(), "pay");
    let delivery = || Delivery::new(message("q", 7)).unwrap();
    let declining = inbox().handler(async |transaction, amount| {
        book(transaction, amount).await?;
        Err(Failure::commit_and_park("the card was declined"))
    });
    // The second run is a duplicate, or a replay that ends the same way.
    for _ in 0..2 {
        let failure = declining.handle(delivery()).await.unwrap_err();
        assert_eq!(
            (failure.kind(), &*failure.to_string()),
            (FailureKind::Fatal, "the card was declined")
        );
        assert_eq!(db.integers("SELECT amount FROM bookings").await, [7]);
    }
    for _ in 0..2 {
        inbox().handler(book).handle(delivery()).await.unwrap();
        assert_eq!(db.integers("SELECT amount FROM bookings").await, [7, 7]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_ends_a_transaction_that_has_outlasted_its_handlers_limit() {
    let (sandbox, db) = (Sandbox::new().await, ledger(Engine::Postgres).await);
    let (queue, pool) =
        (sandbox.queue("work").await, sqlx::PgPool::connect(&db.url).await.unwrap());
    sandbox.send([message(&queue, 1)]).await;
    let handler = Inbox::new(&pool, "bounded").handler(async |mut transaction: InboxTransaction<Postgres>, _: Delivery<Raw>| {
        let note = "INSERT INTO bookings SELECT setting::int FROM pg_settings WHERE name = 'idle_in_transaction_session_timeout'";
        sqlx::raw_sql(note).execute(&mut *transaction).await?;
        Ok(())
    });
    let _running = start(consumer(&sandbox, &queue).handler_timeout(seconds(20)), handler);
    eventually("it is handled", async || {
        db.integers("SELECT amount FROM bookings").await == [25_000]
    })
    .await;
}
