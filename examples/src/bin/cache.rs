//! Fills a cache from a PostgreSQL table that has rows already, and keeps it exact while they change.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, PgPool, raw_sql};
use surehop_consumer::{Delivery, Failure, Queue, Topology};
use surehop_examples::Stage;
use surehop_outbox_relay::{Capture, LogAdmin, Relay, Table, migrate};
use tokio_util::sync::CancellationToken;

const THE_TABLE: &str = "
    CREATE TABLE prices (id int PRIMARY KEY, cents int NOT NULL);
    ALTER TABLE prices REPLICA IDENTITY FULL;
    INSERT INTO prices SELECT n, 100 FROM generate_series(1, 2000) AS n";
const THE_APPLICATION: [&str; 3] = [
    "UPDATE prices SET cents = 90 WHERE id % 10 = 0",
    "DELETE FROM prices WHERE id % 100 = 1",
    "INSERT INTO prices VALUES (5000, 250)",
];

#[derive(Deserialize)]
struct Price {
    id: i32,
    cents: i32,
}

#[derive(Deserialize)]
struct Change {
    before: Option<Price>,
    after: Option<Price>,
}

type Cache = BTreeMap<i32, i32>;

/// A row from the backfill is handled as an insert or an update is.
fn apply(change: &Change, cache: &mut Cache) {
    match (&change.before, &change.after) {
        (_, Some(new)) => _ = cache.insert(new.id, new.cents),
        (Some(old), None) => _ = cache.remove(&old.id),
        (None, None) => cache.clear(),
    }
}

async fn fill_and_follow(stage: &Stage, pool: &PgPool, log: &LogAdmin) -> anyhow::Result<()> {
    let queue = Queue::new(stage.name("prices")).single_active_consumer();
    stage.broker.declare(&Topology::new().queue(queue.clone())).await?;
    let capture = Capture::new("prices", "").routing_key(queue.name()).backfill();
    log.set_up(std::slice::from_ref(&capture)).await?;

    let (stop, cache) = (CancellationToken::new(), Arc::new(Mutex::new(Cache::new())));
    let filled = cache.clone();
    let handler = move |change: Delivery<Change>| {
        apply(&change, &mut filled.lock().unwrap_or_else(PoisonError::into_inner));
        std::future::ready(Ok::<_, Failure>(()))
    };
    let relay = tokio::spawn(
        Relay::new(pool, &stage.broker).capture(capture).run(stop.clone().cancelled_owned()),
    );
    let consumer = tokio::spawn(
        stage.consumer(queue).skip_dead_letters().run(handler, stop.clone().cancelled_owned()),
    );

    for statement in THE_APPLICATION {
        raw_sql(statement).execute(pool).await?;
    }
    let table =
        Cache::from_iter(sqlx::query_as("SELECT id, cents FROM prices").fetch_all(pool).await?);
    while *cache.lock().unwrap_or_else(PoisonError::into_inner) != table {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("the cache is an exact copy of {} rows", table.len());
    stop.cancel();
    relay.await??;
    Ok(consumer.await??)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL")
        .context("set DATABASE_URL to a PostgreSQL, or use ./dev run")?;
    // A schema of this run's own.
    let schema = format!("example_{:08x}", fastrand::u32(..));
    let options =
        url.parse::<sqlx::postgres::PgConnectOptions>()?.options([("search_path", &schema)]);
    let pool = PgPool::connect_with(options).await?;
    let run = async |sql: String| raw_sql(AssertSqlSafe(sql)).execute(&pool).await;
    run(format!("CREATE SCHEMA {schema}; {THE_TABLE}")).await?;
    migrate(&pool, &Table::default()).await?;
    let log = LogAdmin::new(&pool, Table::default());

    let played = Stage::play(async |stage| fill_and_follow(stage, &pool, &log).await).await;
    log.remove().await?;
    run(format!("DROP SCHEMA {schema} CASCADE")).await?;
    played
}
