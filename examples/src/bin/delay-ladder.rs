//! Any delay, on a broker with no plugin and with no process alive meanwhile.

use std::time::Duration;

use surehop_consumer::{Message, Producer};
use surehop_examples::Stage;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let queue = stage.queue("reminders").await?;
        let producer = Producer::builder(&stage.broker).ladder(stage.ladder.clone()).build();
        for seconds in [5, 1, 3] {
            let reminder = Message::json(&seconds)?.to_queue(&queue);
            producer.publish(reminder.delay(Duration::from_secs(seconds))).await?;
        }
        for reminder in stage.receive::<u64>(&queue, 3).await? {
            println!("arrived: the reminder for {} s", *reminder);
        }
        Ok(())
    })
    .await
}
