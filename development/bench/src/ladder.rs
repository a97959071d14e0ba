//! How many delayed messages a second the ladder carries.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use surehop_consumer::Producer;
use surehop_testkit::*;
use tokio::time::Instant;

use crate::measure::*;

const COUNT: u32 = 30_000;
/// The costliest of its size: it waits at every level.
const DELAY: Duration = millis(2550);

/// Each delay counts from its own publish. The time runs from the first publish to the last arrival,
/// less the delay.
async fn sustained(sandbox: &Sandbox, producer: &Producer, queue: &str) -> Speed {
    let watch = Stopwatch::start();
    let publishes = stream::iter(0..COUNT).map(|_| producer.publish(message(queue).delay(DELAY)));
    publishes.buffered(1000).for_each(async |verdict| verdict.unwrap()).await;
    watch.stop_at(emptied(sandbox, queue, COUNT).await - DELAY, COUNT)
}

/// Purges the queue once it has `count` messages, and says when that was.
async fn emptied(sandbox: &Sandbox, queue: &str, count: u32) -> Instant {
    until_filled(sandbox, queue, count).await;
    let filled_at = Instant::now();
    sandbox.channel().await.queue_purge(queue.into(), Default::default()).await.unwrap();
    filled_at
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let producers =
        [sandbox.producer(), sandbox.wide_producer(), sandbox.producer_with_tier(DELAY)];
    for producer in &producers {
        producer.publish(message(&queue).delay(DELAY)).await.unwrap(); // Declares.
    }
    emptied(&sandbox, &queue, producers.len() as u32).await;
    let by = |way: usize| sustained(&sandbox, &producers[way], &queue);
    let [usual, wide, tier] = side_by_side!(FEW_ROUNDS => by(0), by(1), by(2));
    report_speed("the ladder", &usual);
    report_ratio("a wide ladder", &wide, "the ladder", &usual);
    report_ratio("a tier", &tier, "the ladder", &usual);
}
