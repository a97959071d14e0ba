//! A fixed delay that many messages share takes one wait queue, and so one hop.

use std::time::{Duration, Instant};

use surehop_consumer::{Message, Producer};
use surehop_examples::Stage;

const TIME_TO_PAY: Duration = Duration::from_millis(1500);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let queue = stage.queue("timeouts").await?;
        stage.uses_tier(TIME_TO_PAY);
        let producer =
            Producer::builder(&stage.broker).ladder(stage.ladder.clone()).tier(TIME_TO_PAY).build();

        let sent = Instant::now();
        producer.publish(Message::json("order 7")?.to_queue(&queue).delay(TIME_TO_PAY)).await?;
        let timeout = stage.receive::<String>(&queue, 1).await?.remove(0);
        println!("{} timed out after {:.1?}", *timeout, sent.elapsed());
        Ok(())
    })
    .await
}
