//! A whole service on axum and PostgreSQL, to copy from: it enqueues, delays, limits and consumes.
//! It needs `AMQP_URL`, `DATABASE_URL`, and `outbox-relay` beside it.

use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use sqlx::{PgPool, Postgres};
use surehop_consumer::{Consumer, Delivery, Failure, Inbox, InboxTransaction, shutdown_signal};
use surehop_producer::{Broker, Exchange, Limiter, Message, Outbox, Queue, Topology};

const TIME_TO_PAY: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name| std::env::var(name).with_context(|| format!("set {name}"));
    let pool = PgPool::connect(&setting("DATABASE_URL")?).await?;
    let create = "CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, state text NOT NULL)";
    sqlx::query(create).execute(&pool).await?;

    let broker = Broker::connect(&setting("AMQP_URL")?).await?;
    let topology = Topology::new()
        .exchange(Exchange::topic("orders"))
        .queue(Queue::new("orders.timeout"))
        .bind("orders", "order.timeout", "orders.timeout");
    broker.declare(&topology).await?;
    let handler = Inbox::new(&pool, "close-unpaid").handler(close_if_unpaid);
    let consumer = Consumer::new(&broker, "orders.timeout")
        .concurrency(4)
        .limit(Limiter::window("100/1s".parse()?))
        .run(handler, shutdown_signal()?);

    let routes = axum::Router::new()
        .route("/orders/{id}", post(place).get(state))
        .route("/orders/{id}/payment", post(pay))
        .with_state(pool);
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    let server = axum::serve(listener, routes).with_graceful_shutdown(shutdown_signal()?);
    tokio::try_join!(async { anyhow::Ok(server.await?) }, async { Ok(consumer.await?) })?;
    Ok(())
}

/// The order and its timeout commit together, or neither does.
async fn place(State(pool): State<PgPool>, Path(id): Path<i64>) -> Answer {
    let mut tx = pool.begin().await.map_err(failed)?;
    let insert = sqlx::query("INSERT INTO orders VALUES ($1, 'unpaid') ON CONFLICT DO NOTHING");
    if insert.bind(id).execute(&mut *tx).await.map_err(failed)?.rows_affected() == 0 {
        return Err((StatusCode::CONFLICT, "that order exists\n".into()));
    }
    let timeout = Message::json(&id).map_err(failed)?.to("orders", "order.timeout");
    Outbox::new().enqueue(&mut tx, timeout.delay(TIME_TO_PAY)).await.map_err(failed)?;
    tx.commit().await.map_err(failed)?;
    Ok("unpaid\n".into())
}

async fn pay(State(pool): State<PgPool>, Path(id): Path<i64>) -> Answer {
    let update = sqlx::query("UPDATE orders SET state = 'paid' WHERE id = $1 AND state = 'unpaid'");
    update.bind(id).execute(&pool).await.map_err(failed)?;
    state(State(pool), Path(id)).await
}

async fn state(State(pool): State<PgPool>, Path(id): Path<i64>) -> Answer {
    let query = sqlx::query_scalar::<_, String>("SELECT state FROM orders WHERE id = $1").bind(id);
    match query.fetch_optional(&pool).await.map_err(failed)? {
        Some(state) => Ok(state + "\n"),
        None => Err((StatusCode::NOT_FOUND, "no such order\n".into())),
    }
}

async fn close_if_unpaid(
    mut tx: InboxTransaction<Postgres>,
    order: Delivery<i64>,
) -> Result<(), Failure> {
    let close = "UPDATE orders SET state = 'closed' WHERE id = $1 AND state = 'unpaid'";
    sqlx::query(close).bind(*order).execute(&mut *tx).await?;
    Ok(())
}

type Answer = Result<String, (StatusCode, String)>;

fn failed(error: impl std::fmt::Display) -> (StatusCode, String) {
    eprintln!("a request failed: {error}");
    (StatusCode::INTERNAL_SERVER_ERROR, "try again\n".into())
}
