//! Consuming with the inbox. Each message becomes one row, in a transaction of its own or in a batch.

use std::sync::Arc;

use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Executor, MySql, Postgres};
use surehop_consumer::*;
use surehop_testkit::*;
use tokio::sync::watch;

use crate::consume::emptying;
use crate::measure::*;

/// One for each handler.
const CONNECTIONS: u32 = 16;
const BATCH: usize = 100;
const SINGLY: u32 = 20_000;

async fn consume<DB>(sandbox: &Sandbox, engine: Engine, in_batches: bool) -> Speed
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let db = TestDatabase::migrated(engine).await;
    db.execute("CREATE TABLE bookings (amount BIGINT PRIMARY KEY)").await;
    let pool = PoolOptions::<DB>::new().max_connections(CONNECTIONS).min_connections(CONNECTIONS);
    let inbox = Inbox::new(&pool.connect(&db.url).await.unwrap(), "bookings");
    let count = if in_batches { MESSAGES } else { SINGLY };
    let booked = Arc::new(watch::Sender::new(0));
    let mut progress = booked.subscribe();
    let book = move |mut transaction: InboxTransaction<DB>, batch: Vec<Delivery<Raw>>| {
        let booked = booked.clone();
        async move {
            // The baseline's ids are numbers.
            let rows = Vec::from_iter(batch.iter().map(|one| format!("({})", one.message().id)));
            let insert = format!("INSERT INTO bookings VALUES {}", rows.join(","));
            sqlx::raw_sql(AssertSqlSafe(insert)).execute(&mut *transaction).await?;
            booked.send_modify(|booked| *booked += rows.len() as u32);
            Ok(())
        }
    };
    let speed = emptying(sandbox, count, async |queue| {
        let (consumer, watch) = (Consumer::new(&sandbox.broker, queue), Stopwatch::start());
        let (control, never) = (consumer.control(), std::future::pending());
        let running = if in_batches {
            tokio::spawn(consumer.run_batches(BATCH, millis(10), inbox.batch_handler(book), never))
        } else {
            tokio::spawn(consumer.run(inbox.handler(move |lent, one| book(lent, vec![one])), never))
        };
        soon("all are booked", progress.wait_for(|&booked| booked >= count)).await.unwrap();
        let speed = watch.stop(count);
        control.stop();
        running.await.unwrap().unwrap();
        speed
    })
    .await;
    assert_eq!(db.integers("SELECT COUNT(*) FROM bookings").await, [i64::from(count)]);
    speed
}

async fn measure<DB>(sandbox: &Sandbox, engine: Engine, name: &str)
where
    DB: SqlDatabase,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let [singly, batched] = side_by_side!(FEW_ROUNDS =>
        consume::<DB>(sandbox, engine, false),
        consume::<DB>(sandbox, engine, true),
    );
    report_speed(&format!("{name}, a transaction for each"), &singly);
    report_ratio(&format!("{name}, batches of {BATCH}"), &batched, "single ones", &singly);
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    measure::<Postgres>(&sandbox, Engine::Postgres, "PostgreSQL").await;
    measure::<MySql>(&sandbox, Engine::MySql, "MySQL").await;
}
