//! The story that `docs/testing.md` tells.

use std::time::Duration;

use anyhow::Result;
use sqlx::{Sqlite, SqlitePool};
use surehop_consumer::*;
use surehop_testing::Harness;

const MINUTE: Duration = Duration::from_secs(60);

async fn place_order(pool: &SqlitePool, id: i64) -> Result<()> {
    let mut tx = pool.begin().await?;
    sqlx::query("INSERT INTO orders VALUES (?, 'unpaid')").bind(id).execute(&mut *tx).await?;
    let timeout = Message::json(&id)?.to_queue("orders.timeout").delay(30 * MINUTE);
    Outbox::new().enqueue(&mut tx, timeout).await?;
    Ok(tx.commit().await?)
}

async fn close_if_unpaid(
    mut tx: InboxTransaction<Sqlite>,
    order: Delivery<i64>,
) -> Result<(), Failure> {
    let close = "UPDATE orders SET status = 'closed' WHERE id = ? AND status = 'unpaid'";
    sqlx::query(close).bind(*order).execute(&mut *tx).await?;
    Ok(())
}

#[tokio::test]
async fn an_unpaid_order_closes_after_30_minutes() -> Result<()> {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    sqlx::query("CREATE TABLE orders (id INTEGER, status TEXT)").execute(&pool).await?;
    let handler = Inbox::new(&pool, "timeouts").handler(close_if_unpaid);
    harness.consume(Consumer::new(harness.broker(), "orders.timeout"), handler).await;

    place_order(&pool, 7).await?;
    place_order(&pool, 8).await?;
    harness.advance(29 * MINUTE).await;
    harness.scheduled().queue("orders.timeout").assert_count(2);
    harness.handled().assert_none();

    sqlx::query("UPDATE orders SET status = 'paid' WHERE id = 8").execute(&pool).await?;
    harness.advance(MINUTE).await;
    harness.handled().body(&7).assert_one();
    let statuses = sqlx::query_scalar::<_, String>("SELECT status FROM orders ORDER BY id");
    assert_eq!(statuses.fetch_all(&pool).await?, ["closed", "paid"]);
    Ok(())
}

/// Readers copy the manual's first test, so it must be one that compiles and passes.
#[test]
fn the_manual_shows_this_test() {
    let manual = include_str!("../../../docs/testing.md");
    let this = include_str!("order_timeout.rs");
    let shown = manual.split("```rust\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(shown.contains("harness.advance") && this.contains(shown));
}
