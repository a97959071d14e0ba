//! hexeract's outbox workers, publishing through its RabbitMQ transport with confirms.

use std::sync::Arc;

use anyhow::{Context, Result};
use hexeract_bus::{Message, Transport};
use hexeract_bus_rabbitmq::RabbitMqTransport;
use hexeract_core::HandlerContext;
use hexeract_outbox::{Event, Handler, OutboxError};
use hexeract_outbox_sql::{mysql, postgres};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// A worker sends one row at a time, so it is scaled out by running many.
const WORKERS: usize = 32;
/// A transport keeps eight channels.
const WORKERS_PER_TRANSPORT: usize = 8;
const BATCH: usize = 100;

#[derive(Serialize, Deserialize)]
struct Payload(String);

impl Event for Payload {
    const EVENT_TYPE: &'static str = "payload";
}

impl Message for Payload {
    const MESSAGE_TYPE: &'static str = "payload";
}

struct Publish(RabbitMqTransport, String);

impl Handler<Payload> for Publish {
    type Error = OutboxError;

    async fn handle(&self, event: Payload, _: &HandlerContext) -> Result<(), OutboxError> {
        let published = self.0.publish(&self.1, &event).await;
        published.map(drop).map_err(|error| OutboxError::Internal(error.to_string()))
    }
}

/// Fills a table, prints `started`, and relays until it is killed.
pub async fn hexeract(broker: &str, queue: &str, count: u32) -> Result<()> {
    let url = std::env::var("DATABASE_URL").context("DATABASE_URL")?;
    let (mut handlers, mut workers) = (Vec::new(), JoinSet::new());
    for _ in 0..WORKERS / WORKERS_PER_TRANSPORT {
        handlers.push(Arc::new(Publish(RabbitMqTransport::new(broker).await?, queue.to_owned())));
    }
    macro_rules! run {
        ($database:ty, $module:ident, $builder:ident, $rows:literal) => {{
            let options =
                sqlx::pool::PoolOptions::<$database>::new().max_connections(WORKERS as u32 + 1);
            let pool = options.connect(&url).await?;
            $module::ensure_schema(&pool, "events").await?;
            sqlx::raw_sql(&format!($rows, count)).execute(&pool).await?;
            for handler in handlers.iter().cycle().take(WORKERS) {
                let builder =
                    $module::$builder::new(pool.clone()).table_name("events").batch_size(BATCH);
                workers.spawn(
                    builder.shared_handler(handler.clone()).build()?.run(CancellationToken::new()),
                );
            }
        }};
    }
    if url.starts_with("postgres") {
        run!(
            sqlx::Postgres,
            postgres,
            PgOutboxWorkerBuilder,
            "INSERT INTO events (event_id, event_type, payload) \
             SELECT gen_random_uuid(), 'payload', to_jsonb(repeat('x', 1022)) FROM generate_series(1, {}); ANALYZE events"
        );
    } else {
        run!(
            sqlx::MySql,
            mysql,
            MySqlOutboxWorkerBuilder,
            "INSERT INTO events (event_id, event_type, payload) \
             SELECT UNHEX(REPLACE(UUID(), '-', '')), 'payload', JSON_QUOTE(REPEAT('x', 1022)) \
             FROM information_schema.collations a, information_schema.collations b LIMIT {}; ANALYZE TABLE events"
        );
    }
    println!("started");
    Ok(workers.join_next().await.context("no worker")???)
}
