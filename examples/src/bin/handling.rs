//! One queue, a handler for each kind of message, and each outcome that a handler can choose.

use std::time::Duration;

use surehop_consumer::{Delivery, Failure, Message, Producer, Raw, Retry, Router};
use surehop_examples::Stage;

async fn charge(amount: Delivery<String>) -> Result<(), Failure> {
    let cents: i64 = amount.parse()?; // Any error is retried, and then dead-lettered.
    match (cents, amount.retry_count()) {
        (..0, _) => Err(Failure::fatal("a negative amount")),
        (0, _) => Err(Failure::discard("nothing to charge")),
        (429, 0) => Err(Failure::retry_after(Duration::from_millis(50), "the bank is busy")),
        (_, retries) => {
            println!("charged {cents} cents after {retries} retries");
            Ok(())
        }
    }
}

async fn note(text: Delivery<Raw>) -> Result<(), Failure> {
    println!("noted {} bytes", text.0.len());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (queue, producer) = (stage.queue("payments").await?, Producer::new(&stage.broker));
        producer.publish(Message::bytes("hello").to_queue(&queue).message_type("Note")).await?;
        for amount in ["250", "429", "0", "-1", "ten"] {
            producer
                .publish(Message::json(amount)?.to_queue(&queue).message_type("Charge"))
                .await?;
        }

        let router = Router::new().message_type("Charge", charge).message_type("Note", note);
        let mut parked = Ok(Vec::new());
        let until_two_are_parked =
            async { parked = stage.receive::<Raw>(format!("{queue}.dlq"), 2).await };
        stage
            .consumer(&queue)
            .retry(Retry::fixed(Duration::from_millis(300)))
            .run(router, until_two_are_parked)
            .await?;

        for letter in parked?.iter().filter_map(Delivery::dead_letter) {
            println!(
                "parked after {} retries, {}: {}",
                letter.retries, letter.cause, letter.reason
            );
        }
        Ok(())
    })
    .await
}
