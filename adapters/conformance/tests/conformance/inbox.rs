use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use surehop_consumer::{Delivery, FailureKind, Message};
use surehop_testkit::*;

use crate::library::{AnyHandler, Case, Target};

const WEEK: std::time::Duration = seconds(7 * 86_400);

fn running(id: impl ToString, sql: &str) -> Message {
    Message::json(sql).unwrap().id(id).to_queue("succeed")
}

fn booking(id: impl ToString, amount: i64) -> Message {
    running(id, &format!("INSERT INTO bookings VALUES ({amount})"))
}

async fn bookings(case: &Case) -> Vec<i64> {
    case.db.integers("SELECT amount FROM bookings ORDER BY 1").await
}

/// As a consumer would. MySQL ends all but one of those that wait for a key with a deadlock.
async fn until_handled(handler: &AnyHandler, message: Message) {
    eventually("it is handled", async || handler(message.clone()).await.is_ok()).await;
}

pub async fn the_effect_and_its_messages_commit_once(case: Case) {
    let handler = (case.library.inbox)("ledger", WEEK);
    let failure = handler(booking(0, 0).to_queue("fail")).await.unwrap_err();
    assert_eq!((failure.kind(), &*failure.to_string()), (FailureKind::Transient, "after the work"));
    AssertUnwindSafe(handler(booking(1, 1).to_queue("panic"))).catch_unwind().await.unwrap_err();
    assert_eq!((bookings(&case).await, case.count("1 = 1").await), (vec![], 0));

    let long = "k".repeat(300);
    let ids = ["0", "1", "a", "A", "a ", &long, &format!("{long}!")];
    for (amount, id) in (0..).zip(ids) {
        join_all([(); 4].map(|()| until_handled(&handler, booking(id, amount)))).await;
    }
    assert_eq!((bookings(&case).await, case.count("1 = 1").await), (Vec::from_iter(0..7), 7));

    // Every way in must store a key alike, so that a consumer can change its library.
    if !(case.library.is_plain_sql && case.db.engine == Engine::Sqlite) {
        let sqlx = crate::libraries::sqlx(case.target.clone()).await;
        for (amount, id) in (0..).zip(ids) {
            (sqlx.inbox)("ledger", WEEK)(booking(id, amount)).await.unwrap();
        }
    }
    (case.library.inbox)("audit", WEEK)(booking("a", 7)).await.unwrap();
    assert_eq!(bookings(&case).await, Vec::from_iter(0..8));
}

pub async fn a_batch_commits_all_but_its_bad_and_repeated_messages(case: Case) {
    let mut messages = Vec::from_iter((0..20).chain([3]).map(|n| booking(n, n)));
    messages[5] = booking(5, 5).to_queue("fail");
    messages[11] = booking(11, 11).to_queue("panic");
    for _ in 0..2 {
        let batch = messages.iter().map(|message| Delivery::new(message.clone()).unwrap());
        let outcomes = case.library.batches.as_ref().unwrap()(batch.collect()).await.unwrap();
        let failed = (0..messages.len()).filter(|&index| outcomes[index].is_err());
        assert_eq!(Vec::from_iter(failed), [5, 11], "{outcomes:?}");
        assert_eq!(bookings(&case).await, Vec::from_iter((0..20).filter(|n| ![5, 11].contains(n))));
    }
}

pub async fn a_handler_that_is_given_up_commits_nothing(case: Case) {
    let handler = (case.library.inbox)("ledger", WEEK);
    let mut blocker = case.db.begin().await;
    blocker
        .execute(case.db.engine.pick(
            "LOCK TABLE bookings",
            "SELECT 1 FROM bookings FOR UPDATE",
            "SELECT 1",
        ))
        .await;
    // Each is dropped at another point of its way. On SQLite, diesel-async blocks in each drop.
    let waits = if case.db.engine == Engine::Sqlite { &[20][..] } else { &[0, 1, 2, 3, 5, 50] };
    for &wait in waits {
        let handling = tokio::time::timeout(millis(wait), handler(booking(wait, -1)));
        assert!(handling.await.is_err(), "it got past the lock");
    }
    blocker.rollback().await;
    for id in waits {
        until_handled(&handler, booking(id, 1)).await;
    }
    assert_eq!(bookings(&case).await, vec![1; waits.len()]);
    assert_eq!(case.count("1 = 1").await, waits.len() as i64);
}

pub async fn a_fault_of_the_database_uses_no_retry(case: Case) {
    let (engine, handler) = (case.db.engine, (case.library.inbox)("ledger", WEEK));
    let own_fault = handler(running(1, "INSERT INTO no_such_table VALUES (1)")).await.unwrap_err();
    assert_eq!(own_fault.kind(), FailureKind::Transient);
    if case.library.is_plain_sql {
        // In another language the worker judges a fault, and answers 503.
        return assert!(handler(booking("", 1)).await.is_err() || engine == Engine::Sqlite);
    }
    assert!(!own_fault.to_string().contains("at line"), "{own_fault}");

    if engine != Engine::Sqlite {
        let (account, url) = case.db.login("SELECT").await;
        let restricted = case.reopened(Target { url, ..case.target.clone() }).await;
        let restricted = (restricted.inbox)("ledger", WEEK);
        let before = restricted(booking(2, 2)).await.unwrap_err();
        assert!(
            before.kind() == FailureKind::NotStarted && before.to_string().contains("GRANT"),
            "{before}"
        );

        let inbox = case.target.table.inbox();
        case.db.execute(&format!("GRANT SELECT, INSERT ON {inbox} TO {account}")).await;
        if engine == Engine::Postgres {
            case.db.execute(&format!("GRANT USAGE ON SCHEMA messaging TO {account}")).await;
        }
        let inside = restricted(booking(2, 2)).await.unwrap_err();
        assert!(
            inside.kind() == FailureKind::NotStarted && inside.to_string().contains("bookings"),
            "{inside}"
        );

        // A message that ends its own connection is to blame, and spoils no later one.
        let fatal = engine.pick(
            "SELECT pg_terminate_backend(pg_backend_pid())",
            "KILL CONNECTION_ID()",
            "",
        );
        handler(running(3, fatal)).await.unwrap_err();
    }
    let read_only = engine.pick("SET transaction_read_only = on", "", "PRAGMA query_only = on");
    until_handled(&handler, booking(4, 4)).await;
    if !read_only.is_empty() {
        let failure = handler(running(5, read_only)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::NotStarted, "{failure}");
    }
    assert_eq!(bookings(&case).await, [4]);
}

pub async fn old_records_are_cleaned(case: Case) {
    let (inbox, numbers) = (case.target.table.inbox(), TestDatabase::numbers(3000));
    let handled_at = case.db.engine.time_in("(1 - 2 * (n % 2)) * 3600000000");
    for name in ["ledger", "other"] {
        case.db
            .execute(&format!(
                "INSERT INTO {inbox} (consumer, message_key, handled_at) SELECT '{name}', n, {handled_at} FROM {numbers}"
            ))
            .await;
    }
    let handler = (case.library.inbox)("ledger", seconds(5));
    until_handled(&handler, booking(0, 1)).await;
    let counts = format!("SELECT COUNT(*) FROM {inbox} GROUP BY consumer ORDER BY consumer");
    eventually("its own old records are gone", async || {
        case.db.integers(&counts).await == [1500, 3000]
    })
    .await;
    assert_eq!(bookings(&case).await, [0; 0]);
}

pub async fn the_longest_retention_of_a_name_counts(case: Case) {
    let inbox = case.target.table.inbox();
    let retentions = format!("SELECT COUNT(*) FROM {inbox}_retentions WHERE consumer = 'ledger'");
    let longer = (case.library.inbox)("ledger", seconds(59));
    until_handled(&longer, booking(0, 1)).await;
    eventually("it has asked", async || case.db.integers(&retentions).await == [1]).await;
    drop(longer);
    for (key, age) in [("kept", "-2000000"), ("expired", "-3600000000")] {
        let values = format!("'ledger', '{key}', {}", case.db.engine.time_in(age));
        case.db
            .execute(&format!(
                "INSERT INTO {inbox} (consumer, message_key, handled_at) VALUES ({values})"
            ))
            .await;
    }
    let shorter = (case.library.inbox)("ledger", seconds(1));
    until_handled(&shorter, booking(0, 1)).await;
    let records = format!("SELECT COUNT(*) FROM {inbox}");
    eventually("one record is gone", async || case.db.integers(&records).await < vec![3]).await;
    until_handled(&shorter, booking("kept", 2)).await;
    assert_eq!(bookings(&case).await, [1]);
}

pub async fn a_reused_id_is_no_duplicate(case: Case) {
    let handler = (case.library.inbox)("ledger", WEEK);
    for _ in 0..2 {
        until_handled(&handler, booking("é 7", 1)).await;
    }
    let error = handler(booking("é 7", 2)).await.unwrap_err().to_string();
    assert!(error.contains("reused id") || error.contains("inbox.digest"), "{error}");
    if let Some(batches) = &case.library.batches {
        let with_ninth =
            |amount| [booking(8, 8), booking(9, amount)].map(|one| Delivery::new(one).unwrap());
        batches(with_ninth(9).into()).await.unwrap();
        let outcomes = batches(with_ninth(0).into()).await.unwrap();
        assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [true, false]);
    }
    // As an earlier release has recorded it.
    case.db.execute(&format!("UPDATE {} SET digest = ''", case.target.table.inbox())).await;
    handler(booking("é 7", 2)).await.unwrap();
    assert!(!bookings(&case).await.iter().any(|amount| [0, 2].contains(amount)));
}

#[tokio::test]
async fn work_is_stored_after_sqlite_has_rolled_back_by_itself() {
    use surehop_sqlx08::{Handler, Inbox};

    let db = TestDatabase::migrated(Engine::Sqlite).await;
    db.execute("CREATE TABLE bookings (amount INTEGER UNIQUE)").await;
    let pool = sqlx08::sqlite::SqlitePoolOptions::new().max_connections(1);
    let inbox = Inbox::new(&pool.connect(&db.url).await.unwrap(), "ledger");
    let handler = inbox.handler(|mut tx, sql: Delivery<String>| async move {
        sqlx08::query(&sql).execute(&mut *tx).await?;
        Ok(())
    });
    // This conflict ends the transaction as a full disk does.
    let rolled_back = running(0, "INSERT OR ROLLBACK INTO bookings VALUES (1), (1)");
    for message in [rolled_back, running(1, "no SQL")] {
        handler.handle(Delivery::new(message).unwrap()).await.unwrap_err();
    }
    handler.handle(Delivery::new(booking(2, 2)).unwrap()).await.unwrap();
    assert_eq!(db.integers("SELECT amount FROM bookings").await, [2]);
}

#[tokio::test]
async fn a_nested_transaction_that_is_cut_short_is_not_taken_for_a_commit() {
    use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
    use diesel_async::{AsyncConnection, AsyncPgConnection};
    use surehop_diesel_async::{Delivery, Handler, Inbox, Raw};

    let db = TestDatabase::migrated(Engine::Postgres).await;
    let manager = AsyncDieselConnectionManager::<AsyncPgConnection>::new(&db.url);
    let inbox = Inbox::new(&Pool::builder(manager).build().unwrap(), "ledger");
    let handler = inbox.handler(|mut tx, _: Delivery<Raw>| async move {
        let (begun, has_begun) = tokio::sync::oneshot::channel();
        let nested = (*tx).transaction(async |_| {
            begun.send(()).unwrap();
            std::future::pending::<diesel::QueryResult<()>>().await
        });
        tokio::select! {
            _ = nested => unreachable!(),
            _ = has_begun => Ok(()),
        }
    });
    handler.handle(Delivery::new(booking(1, 1)).unwrap()).await.unwrap_err();
    let open = "SELECT count(*) FROM pg_stat_activity \
                WHERE datname = current_database() AND state = 'idle in transaction'";
    eventually("its lock is freed", async || db.integers(open).await == [0]).await;
}
