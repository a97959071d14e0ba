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
const BATCH_SIZE: usize = 50;
const BATCH_WAIT: std::time::Duration = millis(20);
/// One keyed message in so many holds its key. Batches go at many times the rate, so they hold
/// about as many keys a second.
const OFTEN: i64 = 101;
const SELDOM: i64 = 1009;

#[derive(Deserialize)]
struct Body {
    after: Row,
}

#[derive(Deserialize)]
struct Row {
    id: i64,
}

/// It adds a byte to `notes` for each delivery, and keeps its number of tasks in a file beside.
pub async fn run(notes: &Path, in_batches: bool) -> Result<()> {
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
        consume::<sqlx::Postgres>(&url, notes, in_batches).await
    } else {
        consume::<sqlx::MySql>(&url, notes, in_batches).await
    }
}

async fn consume<DB: SqlDatabase>(url: &str, notes: File, in_batches: bool) -> Result<()> {
    let pool = PoolOptions::<DB>::new()
        .max_connections(CONCURRENCY)
        .acquire_timeout(seconds(3))
        .connect_lazy(url)?;
    let broker = Broker::builder(&std::env::var("AMQP_URL")?).connect_in_background()?;
    // It may have been started during another fault.
    while broker.declare(&topology()).await.is_err() {
        tokio::time::sleep(millis(100)).await;
    }
    let redis = Redis::connect_on_use(&std::env::var("REDIS_URL")?)?;
    // Instances differ, and each differs anew after a kill.
    let concurrency = fastrand::usize(CONCURRENCY as usize / 2..=CONCURRENCY as usize);
    let prefetch = fastrand::u16(4..=128) * if in_batches { 8 } else { 1 };
    println!("this instance has a concurrency of {concurrency} and a prefetch of {prefetch}");
    let consumer = Consumer::new(&broker, QUEUE)
        .prefetch(prefetch)
        .hold_key(&pool)
        .concurrency(concurrency)
        .handler_timeout(seconds(10))
        .retry(Retry::fixed(millis(100)).max_retries(20))
        .limit(Limiter::shared(&redis, "handling", "50000/1s".parse()?));

    let (inbox, shutdown) = (Inbox::new(&pool, "ledger"), shutdown_signal()?);
    if in_batches {
        let apply = inbox.batch_handler(|transaction, batch| apply(transaction, batch, SELDOM));
        let handler = move |batch: Vec<Delivery<Raw>>| {
            note_deliveries(&notes, &batch);
            apply(batch)
        };
        consumer.run_batches(BATCH_SIZE, BATCH_WAIT, handler, shutdown).await?;
    } else {
        let apply = inbox.handler(|transaction, one| apply(transaction, vec![one], OFTEN));
        let handler = with_state(
            Arc::new((apply, notes)),
            |state: Arc<(_, File)>, delivery: Delivery<Raw>| async move {
                note_deliveries(&state.1, std::slice::from_ref(&delivery));
                Handler::handle(&state.0, delivery).await
            },
        );
        consumer.run(handler, shutdown).await?;
    }
    Ok(())
}

fn note_deliveries(mut notes: &File, deliveries: &[Delivery<Raw>]) {
    let is_good = |one: &Delivery<Raw>| one.0.starts_with(b"{") && !is_poison(one);
    let firsts = deliveries.iter().filter(|one| one.retry_count() == 0 && is_good(one));
    notes.write_all(&b".".repeat(firsts.count())).expect("the notes can be written");
}

fn is_poison<T>(delivery: &Delivery<T>) -> bool {
    delivery.message().routing_key == POISON
}

/// Records each message's effect. One keyed message in `ill_one_in` needs the operator first.
async fn apply<DB: SqlDatabase>(
    mut transaction: InboxTransaction<DB>,
    deliveries: Vec<Delivery<Body>>,
    ill_one_in: i64,
) -> Result<(), Failure> {
    let mut insert = Statement::cached(format!(
        "INSERT INTO effects (id, at) VALUES {}",
        vec!["(?, ?)"; deliveries.len()].join(", ")
    ));
    for delivery in &deliveries {
        match (is_poison(delivery), delivery.retry_count()) {
            (true, 0..2) => return Err("it never works".into()),
            (true, _) => return Err(Failure::fatal("it never works")),
            (false, _) => {}
        }
        let id = delivery.after.id;
        if delivery.message().ordering_key.is_some() && id % ill_one_in == 0 {
            operator::fail_until_cured(&mut transaction, id).await?;
        }
        insert = insert.integer(id).integer(chrono::Utc::now().timestamp_micros());
    }
    transaction.run_statement(insert).await?;
    if fastrand::u16(..500) == 0 { Err("a failure after the effect".into()) } else { Ok(()) }
}
