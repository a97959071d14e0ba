//! An application changes a PostgreSQL table with plain SQL, and each change arrives as a message.

use anyhow::Context;
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgPool, raw_sql};
use surehop_examples::Stage;
use surehop_outbox_relay::{Capture, LogAdmin, Relay, Table, migrate};
use tokio_util::sync::CancellationToken;

const THE_APPLICATION: &str = "
    INSERT INTO customers VALUES (7, 'Ada', 'hash-1');
    UPDATE customers SET name = 'Ada L.';
    DELETE FROM customers";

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
    run(format!(
        "CREATE SCHEMA {schema};
         CREATE TABLE customers (id int PRIMARY KEY, name text, password text);
         ALTER TABLE customers REPLICA IDENTITY FULL"
    ))
    .await?;
    migrate(&pool, &Table::default()).await?;
    let log = LogAdmin::new(&pool, Table::default());

    let played = Stage::play(async |stage| {
        let queue = stage.queue("changes").await?;
        let capture = Capture::new("customers", "").routing_key(&queue).exclude("password");
        log.set_up(std::slice::from_ref(&capture)).await?;
        let stop = CancellationToken::new();
        let relay = Relay::new(&pool, &stage.broker).capture(capture);
        let relay = tokio::spawn(relay.run(stop.clone().cancelled_owned()));

        run(THE_APPLICATION.into()).await?;
        for change in stage.receive::<Value>(&queue, 3).await? {
            println!("{}: {} -> {}", change["op"], change["before"], change["after"]);
        }
        stop.cancel();
        Ok(relay.await??)
    })
    .await;
    log.remove().await?;
    run(format!("DROP SCHEMA {schema} CASCADE")).await?;
    played
}
