//! Filling an outbox in bulk, and running a relay on it.

use surehop_migrations::internal::Statement;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

pub const SERVERS: [(Engine, &str); 2] =
    [(Engine::Postgres, "PostgreSQL"), (Engine::MySql, "MySQL")];

/// Inserts `count` rows for `queue`. `value` is SQL for one further column, and may use the row's number `n`.
pub async fn insert(db: &TestDatabase, queue: &str, count: u32, bytes: u32, more: (&str, &str)) {
    db.execute(&insertion(db, queue, count, bytes, more)).await;
}

pub fn insertion(
    db: &TestDatabase,
    queue: &str,
    count: u32,
    bytes: u32,
    (column, value): (&str, &str),
) -> String {
    let body = db.engine.pick(
        format!("repeat('x', {bytes})::bytea"),
        format!("REPEAT('x', {bytes})"),
        format!("zeroblob({bytes})"),
    );
    let numbers = TestDatabase::numbers(count);
    format!(
        "INSERT INTO surehop_outbox (exchange, routing_key, body, {column}) SELECT '', '{queue}', {body}, {value} FROM {numbers} ORDER BY n"
    )
}

pub const NO_KEYS: (&str, &str) = ("ordering_key", "NULL");

pub async fn insert_timers(db: &TestDatabase, count: u32) {
    let tomorrow = db.engine.due_in("86400000000 + n");
    insert(db, "tomorrow", count, 100, ("deliver_at", &tomorrow)).await;
    settle(db).await;
}

/// Lets the server finish what filling has left it to do, which would otherwise count against the relay.
pub async fn settle(db: &TestDatabase) {
    match db.engine {
        Engine::Postgres => {
            // The server's own vacuum gives way only after a second.
            let mut session = db.database.session().timeout(10 * PATIENCE);
            for statement in ["SET lock_timeout = 0", "VACUUM ANALYZE surehop_outbox"] {
                session.execute(Statement::once(statement)).await.unwrap();
            }
            db.execute("CHECKPOINT").await;
        }
        Engine::Sqlite => {}
        Engine::MySql => db.execute("FLUSH TABLES surehop_outbox FOR EXPORT; UNLOCK TABLES").await,
    }
}

/// Runs a relay with the default settings for as long as `work` takes.
pub async fn relaying<T>(db: &TestDatabase, sandbox: &Sandbox, work: impl Future<Output = T>) -> T {
    running(Relay::new(&db.database, &sandbox.broker), work).await
}

pub async fn running<T>(relay: Relay, work: impl Future<Output = T>) -> T {
    let stop = tokio_util::sync::CancellationToken::new();
    let relay = tokio::spawn(relay.run(stop.clone().cancelled_owned()));
    let result = work.await;
    stop.cancel();
    relay.await.unwrap().unwrap();
    result
}
