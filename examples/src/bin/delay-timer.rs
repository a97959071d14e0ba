//! Outbox timers are part of a transaction, and can be cancelled and moved.

use std::time::Duration;

use chrono::{Days, Utc};
use surehop_consumer::{Message, Outbox, Timer};
use surehop_examples::Stage;
use surehop_outbox_relay::Relay;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (queue, pool, outbox) =
            (stage.queue("trials").await?, stage.sqlite().await?, Outbox::new());

        let mut tx = pool.begin().await?;
        for account in ["acme", "globex"] {
            let trial_ends = Message::json(account)?.to_queue(&queue).timer_key(account);
            outbox.enqueue(&mut tx, trial_ends.deliver_at(Utc::now() + Days::new(30))).await?;
        }
        println!("cancel acme: {:?}", outbox.cancel(&mut tx, Timer::key("acme")).await?);
        println!(
            "move globex: {:?}",
            outbox.reschedule(&mut tx, Timer::key("globex"), Duration::from_secs(1)).await?
        );
        tx.commit().await?;

        let mut fired = Ok(Vec::new());
        Relay::new(&pool, &stage.broker)
            .run(async { fired = stage.receive::<String>(&queue, 1).await })
            .await?;
        println!("the trial of {} has ended", *fired?[0]);
        println!(
            "cancel globex: {:?}",
            outbox.cancel(&mut pool.acquire().await?, Timer::key("globex")).await?
        );
        Ok(())
    })
    .await
}
