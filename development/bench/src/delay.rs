use std::time::Duration;

use surehop_consumer::{Limiter, OverLimit, Producer};
use surehop_testkit::*;
use tokio::time::Instant;

use crate::latency::commit;
use crate::measure::*;
use crate::outbox::*;
use crate::publish::batch;

const TIMERS: u32 = 3000;
const TIME_TO_PAY: Duration = seconds(3);

/// From 10 ms to 5 s, and the same in every run.
fn mixed(n: u32) -> Duration {
    millis(fastrand::Rng::with_seed(n.into()).u64(10..5000))
}

async fn send_delayed(producer: &Producer, queue: &str, n: u32, delay: Duration) -> Instant {
    let due = Instant::now() + delay;
    producer.publish(message(queue).id(n).delay(delay)).await.map(|()| due).unwrap()
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) = (sandbox.queue("queue").await, sandbox.producer());
    let mut tap = sandbox.tap(&queue).await;
    lateness(&mut tap, 1, millis(0), async |n| {
        send_delayed(&producer, &queue, n, seconds(5)).await
    })
    .await; // Declares.
    let on_ladder = async |n| send_delayed(&producer, &queue, n, mixed(n)).await;
    report_times(
        "ladder, lateness at 200/s",
        lateness(&mut tap, TIMERS, millis(5), on_ladder).await,
    );

    for (engine, name) in SERVERS {
        let db = TestDatabase::migrated(engine).await;
        insert_timers(&db, 1_000_000).await;
        let timer = async |n| {
            let due = Instant::now() + mixed(n);
            commit(&db, message(&queue).id(n).delay(mixed(n))).await;
            due
        };
        let times = relaying(&db, &sandbox, lateness(&mut tap, TIMERS, millis(5), timer)).await;
        report_times(&format!("{name} timers at 200/s, 1,000,000 pending"), times);
    }
    during_a_marketing_run(&sandbox).await;
}

/// 100,000 mails at 1,000 a second on a ladder of their own, and order timeouts on another and in a tier.
async fn during_a_marketing_run(orders: &Sandbox) {
    let marketing = Sandbox::new().await;
    let mails = marketing.queue("mails").await;
    let limiter = Limiter::shared(&redis().await, &mails, "1000/1s".parse().unwrap());
    let sender = marketing.producer().limited(limiter, OverLimit::Defer);
    let mailing = async {
        let start = Instant::now();
        batch(&sender, MESSAGES, || message(&mails)).await;
        let handed_over = start.elapsed();
        until_filled(&marketing, &mails, MESSAGES).await;
        println!(
            "{:<52} confirmed in {handed_over:.1?}, delivered in {:.1?}",
            "100,000 mails at 1,000/s",
            start.elapsed()
        );
    };
    let timeouts = async |way: &str, producer: Producer| {
        let queue = orders.queue(&unique("timeouts")).await;
        let mut tap = orders.tap(&queue).await;
        let times = lateness(&mut tap, 950, millis(100), async |n| {
            send_delayed(&producer, &queue, n, TIME_TO_PAY).await
        })
        .await;
        report_times(&format!("order timeouts meanwhile, {way}"), times);
    };
    tokio::join!(
        mailing,
        timeouts("on their ladder", orders.producer()),
        timeouts("in a tier", orders.producer_with_tier(TIME_TO_PAY))
    );
}
