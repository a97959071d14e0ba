//! The same `delay` on a broker that runs the x-delay plugin. Any other broker gives an error.

use std::time::{Duration, Instant};

use surehop_consumer::{Message, Producer};
use surehop_examples::Stage;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let queue = stage.queue("reminders").await?;
        let producer =
            Producer::builder(&stage.broker).ladder(stage.ladder.clone()).delay_plugin().build();

        let sent = Instant::now();
        producer
            .publish(
                Message::json("water the plants")?.to_queue(&queue).delay(Duration::from_secs(2)),
            )
            .await?;
        let reminder = stage.receive::<String>(&queue, 1).await?.remove(0);
        println!("after {:.1?}: {}", sent.elapsed(), *reminder);
        Ok(())
    })
    .await
}
