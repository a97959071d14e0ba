use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use surehop_consumer::{Consumer, Dedupe, Delivery, Raw};
use surehop_testkit::*;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::bare;
use crate::cpu::Cpu;
use crate::measure::*;

const MILLION: u32 = 1_000_000;

/// Runs an empty handler until it has seen `count` messages and all are acked.
pub async fn consume(consumer: Consumer, count: u32, on_each: fn(u32)) -> f64 {
    let (seen, enough, start) = (AtomicU32::new(0), Arc::new(Notify::new()), Instant::now());
    let (signal, cpu) = (enough.clone(), Cpu::now());
    let handler = move |_: Delivery<Raw>| {
        let seen = seen.fetch_add(1, Ordering::Relaxed) + 1;
        on_each(seen);
        if seen == count {
            signal.notify_one();
        }
        async { Ok(()) }
    };
    let run = consumer.run(handler, async move { enough.notified().await });
    tokio::spawn(run).await.unwrap().unwrap();
    cpu.report("consumer", count);
    rate(count, start)
}

pub async fn emptying(sandbox: &Sandbox, count: u32, empty: impl AsyncFnOnce(&str) -> f64) -> f64 {
    filling(sandbox, 0, async |queue| {
        bare::publish_to(sandbox, queue, count).await;
        empty(queue).await
    })
    .await
}

pub async fn with_lapin(sandbox: &Sandbox) -> f64 {
    emptying(sandbox, MESSAGES, async |queue| bare::consume(sandbox, queue, MESSAGES).await).await
}

pub async fn with_defaults(sandbox: &Sandbox) -> f64 {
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
    let with_redis =
        async |queue: &str| consume(consumer(queue).dedupe(dedupe.clone()), MESSAGES, drop).await;
    let [lapin, plain, deduped] = side_by_side!(ROUNDS =>
        with_lapin(&sandbox),
        with_defaults(&sandbox),
        emptying(&sandbox, MESSAGES, &with_redis),
    );
    report_ratio("consume", &plain, "bare lapin", &lapin);
    report_ratio("consume with Redis idempotency", &deduped, "without", &plain);

    emptying(&sandbox, MILLION, async |queue| {
        let mut command = Process::command(std::env::current_exe().unwrap());
        print!(
            "{:<52} {}",
            "memory over 1,000,000 messages",
            Process::succeed(command.args(["--consuming-process", queue])).await
        );
        0.0
    })
    .await;
}
