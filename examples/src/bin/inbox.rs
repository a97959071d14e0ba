//! A deposit arrives three times and is booked once, with its receipt enqueued in the same
//! transaction.

use std::sync::Arc;

use surehop_consumer::{Delivery, Inbox, Message, Outbox, Producer};
use surehop_examples::Stage;
use tokio::sync::Notify;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (queue, pool) = (stage.queue("deposits").await?, stage.sqlite().await?);
        sqlx::query("CREATE TABLE bookings (cents INTEGER)").execute(&pool).await?;
        let producer = Producer::new(&stage.broker);
        for (id, cents) in
            [("deposit-1", 500), ("deposit-1", 500), ("deposit-1", 500), ("deposit-2", 25)]
        {
            producer.publish(Message::json(&cents)?.to_queue(&queue).id(id)).await?;
        }

        let last_one = Arc::new(Notify::new());
        let seen = last_one.clone();
        let book = Inbox::new(&pool, "ledger").handler(move |mut tx, cents: Delivery<i64>| {
            if cents.message().id == "deposit-2" {
                seen.notify_one();
            }
            async move {
                sqlx::query("INSERT INTO bookings VALUES (?)")
                    .bind(*cents)
                    .execute(&mut *tx)
                    .await?;
                Outbox::new()
                    .enqueue(&mut tx, Message::json(&*cents)?.to("receipts", "booked"))
                    .await?;
                Ok(())
            }
        });
        stage.consumer(&queue).concurrency(1).run(book, last_one.notified()).await?;

        let totals = "SELECT SUM(cents), (SELECT COUNT(*) FROM surehop_outbox) FROM bookings";
        let (balance, receipts): (i64, i64) = sqlx::query_as(totals).fetch_one(&pool).await?;
        println!("balance {balance}, receipts {receipts}");
        Ok(())
    })
    .await
}
