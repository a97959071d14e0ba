//! One key, or one fault, stops no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

async fn ledger(sandbox: &Sandbox) -> String {
    sandbox.queue_with("ledger", |name| Queue::new(name).single_active_consumer()).await
}

async fn held_messages(db: &TestDatabase) -> i64 {
    db.integers("SELECT COUNT(*) FROM surehop_inbox_held").await[0]
}

/// Leaves every message that waits in the table, behind a parked head.
async fn park_all(sandbox: &Sandbox, queue: &str, db: &TestDatabase, count: i64) {
    let fatal = async |_: Delivery<Raw>| Err(Failure::fatal("no such account"));
    let parking = start(consumer(sandbox, queue).hold_key(&db.database), fatal);
    eventually("all are held", async || held_messages(db).await == count).await;
    parking.stop().await;
}

async fn replay_all(db: &TestDatabase) {
    let held = HeldKeys::new(&db.database);
    for key in held.list(&HeldFilter::new().parked(), 1000).await.unwrap() {
        assert!(held.replay(key.id).await.unwrap());
    }
}

#[tokio::test]
async fn healthy_keys_flow_from_behind_keys_whose_dependency_is_down() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, runs) = (ledger(&sandbox).await, Runs::default());
    let sick = (0..300).map(|number| keyed(&queue, format!("sick{}", number % 30), number / 30));
    sandbox.send(sick.chain((0..100).map(|key| keyed(&queue, key, 0)))).await;
    let is_cured = Arc::new(AtomicBool::new(false));
    let cure = is_cured.clone();
    let handler = runs.of(move |delivery| {
        let is_down = delivery.message().id.starts_with("sick") && !is_cured.load(SeqCst);
        async move { if is_down { Err(Failure::unavailable("HTTP 503")) } else { Ok(()) } }
    });
    let strict = consumer(&sandbox, &*queue).retry(Retry::none()).concurrency(1);
    let _running = start(strict.hold_key(&db.database), handler);
    runs.until_done(100).await;

    cure.store(true, SeqCst);
    assert_in_key_order(&runs.until_done(400).await);
}

#[tokio::test]
async fn a_message_over_the_servers_packet_limit_is_held_like_any_other() {
    let (sandbox, servers) = (Sandbox::new().await, Servers::take_turn().await);
    let server = servers.start("mysql", &["--max-allowed-packet=4M"]).await;
    let db = TestDatabase::on(Engine::MySql, &server.url()).await.migrate().await;
    let queue = ledger(&sandbox).await;
    let mut large = keyed(&queue, "a", 0);
    large.body = Vec::from_iter((0..5_u32 << 20).map(|index| (index % 251) as u8)).into();
    sandbox.send([large.clone()].into_iter().chain((1..31).map(|n| keyed(&queue, "a", n)))).await;
    park_all(&sandbox, &queue, &db, 31).await;

    let (held, runs) = (HeldKeys::new(&db.database), Runs::default());
    let head = held.list(&HeldFilter::new(), 1).await.unwrap()[0].id;
    assert!(held.find(head).await.unwrap().unwrap().1.body == large.body);
    replay_all(&db).await;
    let running = start(consumer(&sandbox, &*queue).hold_key(held.clone()), runs.succeeding());
    let record = runs.until_done(31).await;
    assert_in_key_order(&record);
    assert!(record.started[0].0.0 == large.body);

    running.stop().await;
    db.execute("UPDATE surehop_inbox_held_parts SET held_at = 0").await;
    let _sweeping = start(consumer(&sandbox, &*queue).hold_key(held), runs.succeeding());
    let parts = async || db.integers("SELECT COUNT(*) FROM surehop_inbox_held_parts").await;
    eventually("its parts are swept away", async || parts().await == [0]).await;
}

#[tokio::test]
async fn replayed_keys_take_turns() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let (queue, runs) = (ledger(&sandbox).await, Runs::default());
    sandbox.send((0..500).map(|number| keyed(&queue, "long", number))).await;
    park_all(&sandbox, &queue, &db, 500).await;
    sandbox.send([keyed(&queue, "short", 0)]).await;
    park_all(&sandbox, &queue, &db, 501).await;
    replay_all(&db).await;

    let one_at_a_time = consumer(&sandbox, &*queue).hold_key(&db.database).concurrency(1);
    let _running = start(
        one_at_a_time,
        runs.of(async |_| {
            sleep(millis(10)).await;
            Ok(())
        }),
    );
    let record =
        runs.until("the short key is done", |all| all.done.contains(&"short-0".into())).await;
    assert!(record.done.len() < 500 && record.done[0] == "long-0");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_held_shrinks_when_keys_recover_behind_a_backlog() {
    const KEYS: u32 = 400;
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, runs) = (ledger(&sandbox).await, Runs::default());
    let entry = |number| keyed(&queue, number % KEYS, number / KEYS);
    sandbox.send((0..KEYS).map(entry)).await;
    park_all(&sandbox, &queue, &db, KEYS.into()).await;
    sandbox.send((KEYS..20 * KEYS).map(entry)).await;
    replay_all(&db).await;

    let _running = start(consumer(&sandbox, &*queue).hold_key(&db.database), runs.succeeding());
    assert_in_key_order(&runs.until_done(20 * KEYS as usize).await);
    let ever_stored = db.integers("SELECT nextval('surehop_inbox_held_id_seq')").await[0];
    assert!(ever_stored < i64::from(5 * KEYS), "{ever_stored} were stored");
}

#[tokio::test]
async fn a_head_that_a_replay_parks_has_all_its_attempts() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let queue = ledger(&sandbox).await;
    sandbox.send([keyed(&queue, "a", 0)]).await;
    let (parked, mut letters) = tokio::sync::mpsc::unbounded_channel();
    let holding = consumer(&sandbox, &*queue)
        .hold_key(&db.database)
        .retry(Retry::steps([millis(2001), millis(1)]).max_retries(2))
        .on_dead_letter(move |letter, _| {
            parked.send(letter).unwrap();
            std::future::ready(())
        });
    let _running = start(holding, Runs::default().failing());
    let attempts = soon("it is parked", letters.recv()).await.unwrap().attempts;
    assert_eq!(Vec::from_iter(attempts.iter().map(|attempt| attempt.number)), [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_drain_a_partitioned_queue_during_an_alarm() {
    let servers = Servers::take_turn().await;
    let rabbit = servers.start("rabbitmq", &[]).await;
    let (sandbox, runs) = (Sandbox::on(&rabbit.url()).await, Runs::default());
    let queue = sandbox.partitioned("ledger", 3);
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    let entry = |to: &str, number: u32| keyed(to, number % 5, number / 5);
    let partition = |number: u32| queue.partition_for(Some(&(number % 5).to_string()));
    sandbox.send((0..20).map(|number| entry(&partition(number), number))).await;
    sandbox.send((20..70).map(|number| entry(queue.name(), number))).await;

    rabbit.memory_alarm(true).await;
    let instance = async || {
        let broker = Broker::connect(&rabbit.url()).await.unwrap();
        start(Consumer::new(&broker, queue.clone()).skip_dead_letters(), runs.succeeding())
    };
    let _both = [instance().await, instance().await];
    runs.until_done(70).await;
    rabbit.memory_alarm(false).await;
    sandbox.send((70..100).map(|number| entry(queue.name(), number))).await;
    let record = runs.until("all are done", |all| all.distinct_done() == 100).await;
    assert_in_key_order(&record);
    assert_eq!(record.done.len(), 100);
}

#[tokio::test]
async fn an_expiration_runs_on_through_the_intake() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.partitioned("ledger", 1);
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    sandbox.send([keyed(queue.name(), "a", 0).expires_after(seconds(60))]).await;
    sleep(millis(500)).await;
    let _running = start(consumer(&sandbox, queue).skip_dead_letters(), runs.succeeding());
    let left = runs.until_done(1).await.started[0].0.message().properties.expiration.unwrap();
    assert!(left <= millis(59_500) && !left.is_zero(), "{left:?}");
}
