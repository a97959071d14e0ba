//! A consumer process: partitions, held keys, the SQL inbox, and a shared limit that makes it need Redis.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use sqlx::pool::PoolOptions;
use surehop_consumer::*;
use surehop_migrations::internal::Statement;
use surehop_testkit::{millis, seconds};

use crate::operator;
use crate::trickle::POISON;
use crate::world::{QUEUE, topology};

const CONCURRENCY: u32 = 8;

#[derive(Deserialize)]
struct Body {
    after: Row,
}

#[derive(Deserialize)]
struct Row {
    id: i64,
}

/// It adds a byte to `notes` for each delivery, and keeps its number of tasks in a file beside.
pub async fn run(notes: &Path) -> Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter("info,lapin=off,surehop::messaging=off")
        .with_ansi(false)
        .init();
    let tasks = notes.with_extension("tasks");
    tokio::spawn(async move {
        while std::fs::write(
            &tasks,
            tokio::runtime::Handle::current().metrics().num_alive_tasks().to_string(),
        )
        .is_ok()
        {
            tokio::time::sleep(millis(500)).await;
        }
    });
    let (url, notes) =
        (std::env::var("DATABASE_URL")?, File::options().create(true).append(true).open(notes)?);
    if url.starts_with("postgres") {
        consume::<sqlx::Postgres>(&url, notes).await
    } else {
        consume::<sqlx::MySql>(&url, notes).await
    }
}

async fn consume<DB: SqlDatabase>(url: &str, notes: File) -> Result<()> {
    let pool = PoolOptions::<DB>::new()
        .max_connections(CONCURRENCY)
        .acquire_timeout(seconds(3))
        .connect_lazy(url)?;
    let apply =
        Inbox::new(&pool, "ledger").handler(|mut transaction, body: Delivery<Body>| async move {
            if body.message().ordering_key.is_some() {
                operator::fail_until_cured(&mut transaction, body.after.id).await?;
            }
            let insert = Statement::cached("INSERT INTO effects (id, at) VALUES (?, ?)")
                .integer(body.after.id);
            transaction
                .run_statement(insert.integer(chrono::Utc::now().timestamp_micros()))
                .await?;
            if fastrand::u16(..500) == 0 {
                Err("a failure after the effect".into())
            } else {
                Ok(())
            }
        });
    let handler = with_state(
        Arc::new((apply, notes)),
        |state: Arc<(_, File)>, delivery: Delivery<Raw>| async move {
            match (&*delivery.message().routing_key, delivery.retry_count()) {
                (POISON, 0..2) => return Err("it never works".into()),
                (POISON, _) => return Err(Failure::fatal("it never works")),
                _ => {}
            }
            if delivery.retry_count() == 0 && delivery.0.starts_with(b"{") {
                (&state.1).write_all(b".")?;
            }
            Handler::handle(&state.0, delivery).await
        },
    );

    let broker = Broker::builder(&std::env::var("AMQP_URL")?).connect_in_background()?;
    // It may have been started during another fault.
    while broker.declare(&topology()).await.is_err() {
        tokio::time::sleep(millis(100)).await;
    }
    let redis = Redis::connect_on_use(&std::env::var("REDIS_URL")?)?;
    let consumer = Consumer::new(&broker, QUEUE)
        .hold_key(&pool)
        .concurrency(CONCURRENCY as usize)
        .handler_timeout(seconds(10))
        .retry(Retry::fixed(millis(100)).max_retries(20))
        .limit(Limiter::shared(&redis, "handling", "50000/1s".parse()?));
    Ok(consumer.run(handler, shutdown_signal()?).await?)
}
