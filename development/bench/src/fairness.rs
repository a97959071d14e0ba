//! What a stuck key costs the other keys, and a noisy tenant the other tenants.

use std::sync::Arc;
use std::time::Duration;

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::measure::*;

const STUCK: &str = "stuck";
const BEHIND: u32 = 10_000;
const OTHERS: u32 = 20_000;
const WATCHED: Duration = seconds(30);
const MANY_TENANTS: u32 = 100_000;

/// When each message that succeeded was started, and its id.
type Starts = Vec<(Instant, String)>;

/// Consumes until `is_enough`. Only the messages of the key `STUCK` fail.
async fn consume(consumer: Consumer, is_enough: impl Fn(&Starts) -> bool) -> Starts {
    let starts = Arc::new(watch::Sender::new(Starts::new()));
    let handler = with_state(
        starts.clone(),
        async |starts: Arc<watch::Sender<Starts>>, delivery: Delivery<Raw>| {
            if delivery.message().ordering_key.as_deref() == Some(STUCK) {
                return Err(Failure::fatal("it is stuck"));
            }
            starts
                .send_modify(|starts| starts.push((Instant::now(), delivery.message().id.clone())));
            Ok(())
        },
    );
    let enough = async { drop(starts.subscribe().wait_for(is_enough).await) };
    tokio::time::timeout(seconds(600), consumer.run(handler, enough)).await.unwrap().unwrap();
    starts.send_replace(Starts::new())
}

#[derive(Clone, Copy, PartialEq)]
enum Stuck {
    /// In ordered mode, without `hold_key`.
    NotHeld,
    Nothing,
    /// They are in the database before the others come.
    Before,
    /// Every third message of the queue is one of them.
    Among,
}

/// The rate of the other keys.
async fn beside(sandbox: &Sandbox, stuck: Stuck) -> Speed {
    let db = TestDatabase::migrated(Engine::Postgres).await;
    let queue = sandbox
        .queue_with(&unique("queue"), |name| Queue::new(name).single_active_consumer())
        .await;
    let ordered = || Consumer::new(&sandbox.broker, &*queue);
    let consumer = || {
        if stuck == Stuck::NotHeld {
            ordered().skip_dead_letters()
        } else {
            ordered().hold_key(&db.database)
        }
    };
    let keyed = |key: &dyn ToString| message(&queue).ordering_key(key.to_string());
    let held = async || db.integers("SELECT COUNT(*) FROM surehop_inbox_held").await[0];
    if stuck == Stuck::Before {
        sandbox.send((0..BEHIND).map(|_| keyed(&STUCK))).await;
        let all_held = eventually("all are held", async || held().await == i64::from(BEHIND));
        consumer()
            .run(async |_: Delivery<Raw>| Err(Failure::fatal("it is stuck")), all_held)
            .await
            .unwrap();
    }
    let messages = (0..OTHERS).flat_map(|number| {
        let among =
            (stuck == Stuck::Among && number % (OTHERS / BEHIND) == 0).then(|| keyed(&STUCK));
        among.into_iter().chain([keyed(&(number % 1000))])
    });
    sandbox.send(messages).await;
    let watch = Stopwatch::start();
    let starts = consume(consumer(), |starts| starts.len() >= OTHERS as usize).await;
    let speed = watch.stop_at(starts[starts.len() - 1].0, OTHERS);
    sandbox.delete_queue(&queue).await;
    speed
}

pub async fn held_keys() {
    let sandbox = Sandbox::new().await;
    let [ordered, free, before, among] = side_by_side!(FEW_ROUNDS =>
        beside(&sandbox, Stuck::NotHeld),
        beside(&sandbox, Stuck::Nothing),
        beside(&sandbox, Stuck::Before),
        beside(&sandbox, Stuck::Among),
    );
    report_ratio("hold_key, with no key held", &free, "ordered mode", &ordered);
    report_ratio("beside 10,000 that are held", &before, "no key held", &free);
    report_ratio("while those 10,000 arrive among them", &among, "no key held", &free);
}

/// The rate of the healthy keys, beside so many whose dependency is down.
async fn beside_sick_keys(sandbox: &Sandbox, sick_keys: u32, concurrency: usize) -> Speed {
    const WORK: Duration = millis(2);
    let db = TestDatabase::migrated(Engine::Postgres).await;
    let queue = sandbox
        .queue_with(&unique("queue"), |name| Queue::new(name).single_active_consumer())
        .await;
    let healthy = 1500 * concurrency as u32;
    let done = Arc::new(watch::Sender::new(0));
    let handler =
        with_state(done.clone(), async |done: Arc<watch::Sender<u32>>, delivery: Delivery<Raw>| {
            sleep(WORK).await;
            if delivery.message().ordering_key.as_ref().is_some_and(|key| key.starts_with(STUCK)) {
                return Err(Failure::unavailable("HTTP 503"));
            }
            done.send_modify(|done| *done += 1);
            Ok(())
        });
    let consumer = Consumer::new(&sandbox.broker, &*queue).hold_key(&db.database);
    let (consumer, mut speed) = (consumer.concurrency(concurrency), None);
    let keyed = |key: String| message(&queue).ordering_key(key);
    let control = consumer.control();
    let measure = async {
        // The sick keys come first, and one healthy message shows when the way is free.
        let sick =
            (0..10 * sick_keys).map(|number| keyed(format!("{STUCK}-{}", number % sick_keys)));
        sandbox.send(sick.chain([keyed("first".into())])).await;
        drop(done.subscribe().wait_for(|&done| done > 0).await);
        control.pause();
        sandbox.send((0..healthy).map(|number| keyed((number % 1000).to_string()))).await;
        control.resume();
        let watch = Stopwatch::start();
        drop(done.subscribe().wait_for(|&done| done > healthy).await);
        speed = Some(watch.stop(healthy));
    };
    consumer.run(handler, measure).await.unwrap();
    sandbox.delete_queue(&queue).await;
    speed.unwrap()
}

pub async fn sick_keys() {
    let sandbox = Sandbox::new().await;
    for concurrency in [1, 16] {
        let [alone, beside] = side_by_side!(FEW_ROUNDS =>
            beside_sick_keys(&sandbox, 0, concurrency),
            beside_sick_keys(&sandbox, 30, concurrency),
        );
        let what = format!("beside 30 sick keys, concurrency {concurrency}");
        report_ratio(&what, &beside, "no sick key", &alone);
    }
}

async fn behind_a_noisy_tenant(tenants: Tenants, place: &str, backlog: u32) {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let from = |tenant: &str| message(&queue).id(tenant).header("tenant", tenant);
    sandbox.send((0..backlog).map(|_| from("noisy")).chain([from("quiet")])).await;
    let consumer = Consumer::new(&sandbox.broker, &*queue).ladder(sandbox.ladder.clone());
    let start = Instant::now();
    let is_enough = |starts: &Starts| starts.len() > backlog as usize || start.elapsed() > WATCHED;
    let starts = consume(consumer.tenants(tenants), is_enough).await;
    let (quiet, noisy): (Starts, Starts) = starts.into_iter().partition(|(_, id)| id == "quiet");
    let noisy = Vec::from_iter(noisy.into_iter().map(|(at, _)| at));
    let closest = noisy.windows(11).map(|starts| starts[10] - starts[0]).min().unwrap();
    let windows = (noisy[noisy.len() - 1] - noisy[0]).as_secs_f64() + 1.0;
    assert_eq!(sandbox.depth(&format!("{queue}.dlq")).await, 0);
    println!(
        "{:<52} starts after {:.2?}; the noisy one used {:.2} of its allowance, with 11 starts in {closest:.3?} at least",
        format!("a quiet tenant behind {backlog}, {place}"),
        quiet[0].0 - start,
        noisy.len() as f64 / (10.0 * windows),
    );
}

async fn with_many(tenants: Tenants, name: &str) {
    let (sandbox, redis) = (Sandbox::new().await, redis().await);
    let queue = sandbox.queue("queue").await;
    sandbox
        .send((0..MANY_TENANTS).map(|tenant| message(&queue).header("tenant", i64::from(tenant))))
        .await;
    let keys = async || {
        redis
            .command::<Vec<String>>(::redis::cmd("KEYS").arg(format!("*{name}*")))
            .await
            .unwrap()
            .len()
    };
    let (consumer, watch) = (Consumer::new(&sandbox.broker, &*queue), Stopwatch::start());
    consume(consumer.tenants(tenants), |starts| starts.len() >= MANY_TENANTS as usize).await;
    let (rate, at_the_end) = (watch.stop(MANY_TENANTS).per_second, keys().await);
    sleep(seconds(3)).await;
    println!(
        "{:<52} {rate:.0}/s; Redis keys: {at_the_end} at the end, {} after 3 s",
        "100,000 tenants, shared",
        keys().await
    );
}

pub async fn tenants() {
    let (local, redis) =
        (Tenants::by_header("tenant").rate("10/1s".parse().unwrap()), redis().await);
    for backlog in [300, 10_000] {
        behind_a_noisy_tenant(local.clone(), "in one process", backlog).await;
        behind_a_noisy_tenant(local.clone().shared(&redis, unique("tenants")), "shared", backlog)
            .await;
    }
    let name = unique("tenants");
    with_many(local.concurrency(2).shared(&redis, &name), &name).await;
}
