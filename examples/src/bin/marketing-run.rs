//! Two processes each hand half of a mailing to the broker and exit. The mails then arrive at the
//! one rate that both share.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use surehop_consumer::{
    Broker, Delivery, Ladder, Limiter, Message, OverLimit, Producer, Raw, Redis,
};
use surehop_examples::Stage;
use tokio::process::Command;
use tokio::sync::watch;

const MAILS_EACH: usize = 250;
const RATE: &str = "100/1s";

/// One of the servers that send the mailing.
async fn send(queue: &str, ladder: &str) -> Result<()> {
    let broker = Broker::connect(&std::env::var("AMQP_URL")?).await?;
    let redis = Redis::connect(&std::env::var("REDIS_URL")?).await?;
    // A ladder of its own keeps a bulk run from making order timeouts late.
    let producer = Producer::builder(&broker).ladder(Ladder::with_prefix(ladder)).build();
    let producer =
        producer.limited(Limiter::shared(&redis, queue, RATE.parse()?), OverLimit::Defer);

    let mails = (0..MAILS_EACH).map(|n| Message::bytes(format!("mail {n}")).to_queue(queue));
    producer.publish_batch(mails).await.into_iter().collect::<Result<(), _>>()?;
    println!("process {}: {MAILS_EACH} mails are confirmed, so it exits", std::process::id());
    broker.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    if let [queue, ladder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return send(queue, ladder).await;
    }
    Stage::play(async |stage| {
        let queue = stage.queue("mail").await?;
        let sender = async || {
            let status = Command::new(std::env::current_exe()?)
                .args([&queue, &stage.ladder_prefix()])
                .status()
                .await?;
            ensure!(status.success(), "a sender failed");
            Ok(())
        };

        let (arrivals, mut arrived) = watch::channel(Vec::new());
        let arrivals = Arc::new(arrivals);
        let deliver = move |_: Delivery<Raw>| {
            arrivals.send_modify(|times| times.push(Instant::now()));
            async { Ok(()) }
        };
        let (consumer, start) = (stage.consumer(&queue), Instant::now());
        let all_arrived =
            async { drop(arrived.wait_for(|times| times.len() >= 2 * MAILS_EACH).await) };
        tokio::try_join!(sender(), sender(), async {
            Ok(consumer.run(deliver, all_arrived).await?)
        })?;

        print_histogram(start, &arrived.borrow());
        Ok(())
    })
    .await
}

fn print_histogram(start: Instant, times: &[Instant]) {
    let second = |time: &Instant| (*time - start).as_secs();
    println!("arrivals in each second, with a limit of {RATE}:");
    for same in times.chunk_by(|a, b| second(a) == second(b)) {
        println!("{:3} s {:4} {}", second(&same[0]), same.len(), "█".repeat(same.len() / 2));
    }
}
