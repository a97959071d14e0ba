use std::time::Duration;

use surehop_producer::*;
use surehop_testkit::*;

on_every_database!(
    rows_commit_and_roll_back_with_the_callers_transaction,
    a_refused_message_writes_nothing_and_leaves_the_transaction_good,
    a_large_batch_keeps_its_order,
    a_missing_table_is_named_with_the_command_that_makes_it,
    timers_are_cancelled_and_moved_by_id_or_key_with_the_transaction,
);
on_database_servers!(
    many_messages_take_one_statement,
    transactions_that_cancel_and_enqueue_do_not_deadlock
);

fn message() -> Message {
    Message::bytes("x").to("orders", "created")
}

async fn rows_commit_and_roll_back_with_the_callers_transaction(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let mut transaction = db.begin().await;
    Outbox::new().enqueue(&mut transaction, message().id("rolled back")).await.unwrap();
    transaction.rollback().await;
    db.enqueue([message().id("'); -- ? $1")]).await;
    assert_eq!(db.texts("SELECT message_id FROM surehop_outbox").await, ["'); -- ? $1"]);
}

async fn a_missing_table_is_named_with_the_command_that_makes_it(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    let error = Outbox::new().enqueue(&mut db.begin().await, message()).await.unwrap_err();
    assert!(error.to_string().ends_with("`outbox-relay migrate`"), "{error}");
    assert!(!error.to_string().contains("at line") && std::error::Error::source(&error).is_none());
}

async fn a_refused_message_writes_nothing_and_leaves_the_transaction_good(engine: Engine) {
    let (db, outbox) = (TestDatabase::migrated(engine).await, Outbox::new());
    let mut transaction = db.begin().await;
    let too_large = (16 << 20) + usize::from(engine != Engine::MySql);
    for (bad, field) in [
        (message().correlation_id("c".repeat(256)), "correlation id"),
        (message().id("i".repeat(300)), "message id"),
        (message().id(""), "message id"),
        (message().to("orders", "é".repeat(128)), "routing key"),
        (message().header("h".repeat(256), 1), "header name"),
        (message().ordering_key("a\0b"), "ordering key"),
        (message().timer_key("no delay"), "timer key"),
        (message().delay(Duration::MAX), "delay"),
        (message().deliver_at(chrono::DateTime::<chrono::Utc>::MAX_UTC), "delay"),
        (Message::bytes(vec![0; too_large]).to("orders", "created"), "body"),
    ] {
        let result = outbox.enqueue_all(&mut transaction, [message(), bad]).await;
        assert!(
            matches!(&result, Err(OutboxError::Invalid(error)) if error.field == field),
            "{field}: {result:?}"
        );
    }
    assert!(outbox.cancel(&mut transaction, Timer::key("a\0b")).await.is_err());
    let largest = Message::bytes(vec![0; (16 << 20) - 1024]).to("orders", "é".repeat(127) + "k");
    let long_ago = message().deliver_at(chrono::DateTime::<chrono::Utc>::MIN_UTC);
    outbox.enqueue_all(&mut transaction, [largest.clone(), largest, long_ago]).await.unwrap();
    transaction.commit().await;
    assert_eq!(db.count("1 = 1").await, 3);
}

async fn a_large_batch_keeps_its_order(engine: Engine) {
    let (db, ids) =
        (TestDatabase::migrated(engine).await, Vec::from_iter((0..6000).map(|n| n.to_string())));
    db.enqueue(ids.iter().map(|id| message().id(id))).await;
    assert_eq!(db.texts("SELECT message_id FROM surehop_outbox ORDER BY id").await, ids);
}

async fn many_messages_take_one_statement(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let proxy = Proxy::to(&db.url_without_tls()).await;
    let messages = (0..500).map(|_| message());
    match engine {
        Engine::Postgres => {
            let mut connection =
                sqlx::PgPool::connect(&proxy.url).await.unwrap().acquire().await.unwrap();
            Outbox::new().enqueue_all(&mut connection, messages).await
        }
        _ => {
            let mut connection =
                sqlx::MySqlPool::connect(&proxy.url).await.unwrap().acquire().await.unwrap();
            sqlx::raw_sql("SET autocommit = 1").execute(&mut *connection).await.unwrap();
            Outbox::new().enqueue_all(&mut connection, messages).await
        }
    }
    .unwrap();
    assert_eq!((proxy.count_sent("surehop_outbox"), db.count("1 = 1").await), (1, 500));
}

async fn timers_are_cancelled_and_moved_by_id_or_key_with_the_transaction(engine: Engine) {
    let (db, outbox) = (TestDatabase::migrated(engine).await, Outbox::new());
    let timer = |id, key| message().id(id).timer_key(key).delay(seconds(3600));
    db.enqueue([
        timer("a", "order-1"),
        timer("b", "order-1"),
        timer("c", "ORDER-1"),
        message().id("plain"),
    ])
    .await;

    let mut undone = db.begin().await;
    assert_eq!(outbox.cancel(&mut undone, Timer::id("c")).await.unwrap(), TimerChange::Done(1));
    undone.rollback().await;

    let mut transaction = db.begin().await;
    assert_eq!(
        outbox.cancel(&mut transaction, Timer::key("order-1")).await.unwrap(),
        TimerChange::Done(2)
    );
    for gone in [Timer::key("order-1"), Timer::id("a"), Timer::id("plain")] {
        assert_eq!(outbox.cancel(&mut transaction, gone).await.unwrap(), TimerChange::TooLate);
    }
    let instant = chrono::DateTime::parse_from_rfc3339("2099-06-01T14:00:00+02:00").unwrap();
    assert_eq!(
        outbox.reschedule(&mut transaction, Timer::id("c"), instant).await.unwrap(),
        TimerChange::Done(1)
    );
    transaction.commit().await;

    assert_eq!(db.texts("SELECT message_id FROM surehop_outbox ORDER BY id").await, ["c", "plain"]);
    let due = engine.pick(
        "(1e6 * extract(epoch FROM deliver_at))::bigint",
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)",
        "due",
    );
    let stored = db.integers(&format!("SELECT {due} FROM surehop_outbox")).await[0];
    assert!((0..=1000).contains(&(stored - instant.timestamp_micros())), "{stored}");
}

async fn transactions_that_cancel_and_enqueue_do_not_deadlock(engine: Engine) {
    let (db, outbox) = (TestDatabase::migrated(engine).await, Outbox::new());
    let timer = |key: String| message().timer_key(key).delay(seconds(3600));
    // Both fall into one gap of the index.
    let absent = |key: &str| format!("none-{key}");
    db.enqueue([timer("a".into()), timer("b".into())]).await;
    let mut transactions = [(db.begin().await, "a"), (db.begin().await, "b")];
    for (transaction, key) in &mut transactions {
        assert_eq!(
            outbox.cancel(transaction, Timer::key(&key)).await.unwrap(),
            TimerChange::Done(1)
        );
        assert_eq!(
            outbox.cancel(transaction, Timer::key(absent(key))).await.unwrap(),
            TimerChange::TooLate
        );
    }
    for (mut transaction, key) in transactions {
        soon(
            "the insert",
            outbox.enqueue_all(&mut transaction, [timer(key.into()), timer(absent(key))]),
        )
        .await
        .unwrap();
        transaction.commit().await;
    }
    assert_eq!(db.count("1 = 1").await, 4);

    let replace = async |key: String| {
        let mut transaction = db.begin().await;
        let _either_way = outbox.cancel(&mut transaction, Timer::key(&key)).await.unwrap();
        outbox.enqueue_all(&mut transaction, [timer(key)]).await.unwrap();
        transaction.commit().await;
    };
    for round in 0..20 {
        futures_util::future::join_all((0..4).map(|_| replace(format!("shared-{round}")))).await;
    }
}
