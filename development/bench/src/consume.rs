use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use surehop_consumer::{Consumer, Dedupe, Delivery, Raw};
use surehop_testkit::*;
use tokio::sync::Notify;

use crate::bare;
use crate::measure::*;

const MILLION: u32 = 1_000_000;

/// Runs an empty handler. As for the baseline and the peers, the time ends with the last message.
pub async fn consume(consumer: Consumer, count: u32, on_each: fn(u32)) -> Speed {
    let (seen, enough) = (AtomicU32::new(0), Arc::new(Notify::new()));
    let (signal, watch) = (enough.clone(), Stopwatch::start());
    let handler = move |_: Delivery<Raw>| {
        let seen = seen.fetch_add(1, Ordering::Relaxed) + 1;
        on_each(seen);
        if seen == count {
            signal.notify_one();
        }
        async { Ok(()) }
    };
    let control = consumer.control();
    let running = tokio::spawn(consumer.run(handler, std::future::pending()));
    enough.notified().await;
    let speed = watch.stop(count);
    control.stop();
    running.await.unwrap().unwrap();
    speed
}

pub async fn emptying<T>(sandbox: &Sandbox, count: u32, empty: impl AsyncFnOnce(&str) -> T) -> T {
    filling(sandbox, 0, async |queue| {
        bare::publish_to(sandbox, queue, count).await;
        // If the broker's log rolled over during the fill, it is still copying the messages to disk.
        until_quiet().await;
        empty(queue).await
    })
    .await
}

pub async fn with_lapin(sandbox: &Sandbox) -> Speed {
    emptying(sandbox, MESSAGES, async |queue| bare::consume(sandbox, queue, MESSAGES).await).await
}

pub async fn with_defaults(sandbox: &Sandbox) -> Speed {
    let consumer = |queue: &str| Consumer::new(&sandbox.broker, queue);
    emptying(sandbox, MESSAGES, async |queue| consume(consumer(queue), MESSAGES, drop).await).await
}

pub async fn consuming_process(queue: &str) {
    let note_memory = |seen| {
        if [MILLION / 10, MILLION / 2, MILLION].contains(&seen) {
            print!("{:.1} MiB at {seen}; ", memory(std::process::id(), "VmRSS").unwrap());
        }
    };
    consume(Consumer::new(&Sandbox::new().await.broker, queue), MILLION, note_memory).await;
    println!("peak {:.1} MiB", memory(std::process::id(), "VmHWM").unwrap());
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let dedupe = Dedupe::new(&redis().await).retention(seconds(60));
    let consumer = |queue: &str| Consumer::new(&sandbox.broker, queue);
    let with_redis = async |handlers| {
        let deduping = |queue: &str| consumer(queue).dedupe(dedupe.clone()).concurrency(handlers);
        emptying(&sandbox, MESSAGES, async |queue| {
            consume(deduping(queue).prefetch(256), MESSAGES, drop).await
        })
        .await
    };
    let [lapin, plain, deduped, by_more] = side_by_side!(MANY_ROUNDS =>
        with_lapin(&sandbox),
        with_defaults(&sandbox),
        with_redis(16),
        with_redis(64),
    );
    report_speed("bare lapin", &lapin);
    report_ratio("consume", &plain, "bare lapin", &lapin);
    report_ratio("consume with Redis idempotency", &deduped, "without", &plain);
    report_ratio("the same, with 64 handlers", &by_more, "without", &plain);

    emptying(&sandbox, MILLION, async |queue| {
        let mut command = Process::command(std::env::current_exe().unwrap());
        print!(
            "{:<52} {}",
            "memory over 1,000,000 messages",
            Process::succeed(command.args(["--consuming-process", queue])).await
        );
    })
    .await;
}
