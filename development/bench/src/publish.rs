use futures_util::future::join_all;
use surehop_consumer::{Limiter, Message, OverLimit, Producer};
use surehop_core::internal::{Destination, Piece};
use surehop_testkit::*;

use crate::bare;
use crate::measure::*;

const TASKS: u32 = 256;
const SINGLES: u32 = MESSAGES / TASKS * TASKS;

pub async fn batch(producer: &Producer, count: u32, message: impl Fn() -> Message) -> Speed {
    let watch = Stopwatch::start();
    producer
        .publish_batch((0..count).map(|_| message()))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    watch.stop(count)
}

async fn singly(producer: &Producer, queue: &str) -> Speed {
    let watch = Stopwatch::start();
    let tasks = (0..TASKS).map(|_| {
        let (producer, queue) = (producer.clone(), queue.to_owned());
        tokio::spawn(async move {
            for _ in 0..SINGLES / TASKS {
                producer.publish(message(&queue)).await.unwrap();
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    watch.stop(SINGLES)
}

async fn tier(sandbox: &Sandbox) -> Speed {
    let (queue, delay) = (sandbox.queue(&unique("queue")).await, seconds(1800));
    let speed =
        batch(&sandbox.producer_with_tier(delay), MESSAGES, || message(&queue).delay(delay)).await;
    let wait_queue = sandbox.ladder.name_of(&Piece::Tier(delay, Destination::Queue(queue)));
    sandbox.until_depth(&wait_queue, MESSAGES).await;
    sandbox.delete_queue(&wait_queue).await;
    speed
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let plain = sandbox.producer();
    let out_of_reach =
        Limiter::shared(&redis().await, unique("limit"), "1000000/1s".parse().unwrap());
    let limited = plain.limited(out_of_reach, OverLimit::Wait);
    let in_batches = async |producer| {
        filling(&sandbox, MESSAGES, async |queue| {
            batch(producer, MESSAGES, || message(queue)).await
        })
        .await
    };
    let from_tasks = async |producer| {
        filling(&sandbox, SINGLES, async |queue| singly(producer, queue).await).await
    };

    let [lapin, batches, limited_batches, tiers, singles, limited_singles] = side_by_side!(MANY_ROUNDS =>
        bare::publish(&sandbox),
        in_batches(&plain),
        in_batches(&limited),
        tier(&sandbox),
        from_tasks(&plain),
        from_tasks(&limited),
    );
    report_speed("bare lapin", &lapin);
    report_ratio("publish, one task in a batch", &batches, "bare lapin", &lapin);
    report_ratio("publish, 256 tasks singly", &singles, "bare lapin", &lapin);
    report_ratio("into a tier", &tiers, "plain", &batches);
    report_ratio(
        "a shared limit that is not reached, batch",
        &limited_batches,
        "unlimited",
        &batches,
    );
    report_ratio(
        "a shared limit that is not reached, 256 tasks",
        &limited_singles,
        "unlimited",
        &singles,
    );
}
