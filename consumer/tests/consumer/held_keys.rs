use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    a_key_waits_behind_its_parked_message_through_a_restart,
    copies_that_are_stored_together_are_held_once,
    a_long_backoff_frees_the_prefetch_and_ends_by_itself,
    arrivals_race_with_replays_on_two_instances
);

/// The ids that fail for good, until they are taken out.
#[derive(Clone, Default)]
struct Broken(Arc<Mutex<HashSet<String>>>);

impl Broken {
    fn with(ids: impl IntoIterator<Item = impl ToString>) -> Self {
        Self(Arc::new(Mutex::new(ids.into_iter().map(|id| id.to_string()).collect())))
    }

    fn mend(&self, id: &str) {
        self.0.lock().unwrap().remove(id);
    }

    fn handler(&self, runs: &Runs) -> impl Handler<Raw> {
        let broken = self.clone();
        runs.of(move |delivery| {
            let is_broken = broken.0.lock().unwrap().contains(&delivery.message().id);
            async move { if is_broken { Err(Failure::fatal("no such account")) } else { Ok(()) } }
        })
    }
}

async fn until_held(held: &HeldKeys, messages: u64) -> Vec<HeldKey> {
    let count =
        async || held.counts().await.unwrap().iter().map(|queue| queue.messages).sum::<u64>();
    eventually(&format!("{messages} are held"), async || count().await == messages).await;
    held.list(&HeldFilter::new(), 100).await.unwrap()
}

async fn a_key_waits_behind_its_parked_message_through_a_restart(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, held) = (sandbox.name("ledger"), HeldKeys::new(&db.database));
    let (runs, broken) = (Runs::default(), Broken::with(["a-1", "b-0", "unkeyed"]));
    let begin = || {
        start(consumer(&sandbox, &*queue).hold_key(&db.database).prefetch(4), broken.handler(&runs))
    };
    let first = begin();
    first.until(ConsumerStatus::Consuming).await;
    let mut odd = keyed(&queue, "a", 1)
        .header("bytes", HeaderValue::Bytes(vec![0, 255]))
        .header("count", 7_i16);
    odd.body = Vec::from_iter(0..=255).into();
    let others = (2..50).map(|number| keyed(&queue, "a", number));
    let rest = [
        keyed(&queue, "b", 0),
        keyed(&queue, "b", 1),
        keyed(&queue, "c", 0),
        message(&queue, "unkeyed"),
    ];
    sandbox.send([keyed(&queue, "a", 0), odd.clone()].into_iter().chain(others).chain(rest)).await;
    until_held(&held, 51).await;
    runs.until_done(2).await;
    assert_eq!(dead_letters(&sandbox, &queue, 1).await[0].message().id, "unkeyed");
    first.stop().await;

    let _second = begin();
    sandbox.send([keyed(&queue, "a", 50), keyed(&queue, "c", 1)]).await;
    let mut keys = until_held(&held, 52).await;
    keys.sort_by_key(|key| key.key.clone());
    let [a, b] = &keys[..] else { panic!("{keys:?}") };
    assert_eq!(
        (&*a.message_id, a.messages, a.due, &*a.reason),
        ("a-1", 50, None, "fatal: no such account")
    );
    let head = held.find(a.id).await.unwrap().unwrap().1;
    assert!(
        head.body == odd.body
            && ["bytes", "count"]
                .iter()
                .all(|name| head.headers.get(name) == odd.headers.get(name))
    );
    assert_eq!(runs.until_done(3).await.done.len(), 3);

    // A replay that fails again leaves the key held.
    assert!(held.replay(a.id).await.unwrap());
    let is_parked =
        async || held.list(&HeldFilter::new().key("a").parked(), 1).await.unwrap().len() == 1;
    eventually("it is parked again", is_parked).await;
    broken.mend("a-1");
    assert!(held.replay(a.id).await.unwrap());
    assert_in_key_order(&runs.until_done(53).await);
    assert!(held.discard(b.id).await.unwrap() && !held.discard(b.id).await.unwrap());
    assert_eq!(runs.until_done(54).await.done[53], "b-1");
    until_held(&held, 0).await;
}

async fn copies_that_are_stored_together_are_held_once(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, held) = (sandbox.name("ledger"), HeldKeys::new(&db.database));
    let (runs, gate) = (Runs::default(), Arc::new(tokio::sync::Semaphore::new(0)));
    let opened = gate.clone();
    let handler = runs.of(move |delivery| {
        let gate = gate.clone();
        async move {
            if delivery.message().id != "a-0" {
                return Ok(());
            }
            pass(gate).await.and(Err(Failure::fatal("no such account")))
        }
    });
    let running = start(consumer(&sandbox, &*queue).hold_key(&db.database), handler);
    running.until(ConsumerStatus::Consuming).await;
    let copies = [0, 1, 2, 1, 2, 3].map(|number| keyed(&queue, "a", number));
    sandbox.send(copies.into_iter().chain([keyed(&queue, "last", 0)])).await;
    runs.until_done(1).await;
    opened.add_permits(1);
    assert_eq!(until_held(&held, 4).await[0].message_id, "a-0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_that_was_planned_on_an_empty_table_reads_no_other_keys_rows() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    db.execute("ALTER TABLE surehop_inbox_held SET (autovacuum_enabled = off)").await;
    let (queue, runs) = (sandbox.name("ledger"), Runs::default());
    let holding = consumer(&sandbox, &*queue).hold_key(&db.database).prefetch(1);
    let running = start(holding, Broken::with(["held-0"]).handler(&runs));
    running.until(ConsumerStatus::Consuming).await;
    let free = |number| keyed(&queue, "free", number);
    sandbox.send([keyed(&queue, "held", 0)].into_iter().chain((0..20).map(free))).await;
    runs.until_done(20).await;
    db.execute(
        "INSERT INTO surehop_inbox_held (queue_hash, key_hash, copy_hash, envelope, body, held_at, \
             state, retries, vhost, queue, ordering_key, message_id) \
         SELECT queue_hash, n, n, envelope, body, held_at, state, 0, vhost, queue, n, n \
         FROM surehop_inbox_held, generate_series(1, 5000) AS n",
    )
    .await;

    sandbox.send((20..220).map(free)).await;
    runs.until_done(220).await;
    running.stop().await;
    // A session reports its figures when it ends.
    let sessions = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() \
                    AND query LIKE 'SELECT%surehop_inbox_held%' AND pid <> pg_backend_pid()";
    eventually("the consumer's sessions end", async || db.integers(sessions).await == [0]).await;
    let read = db.integers("SELECT SUM(idx_tup_read)::bigint FROM pg_stat_user_indexes").await[0];
    assert!(read < 100_000, "200 lookups beside 5,000 held keys have read {read} entries");
}

async fn a_long_backoff_frees_the_prefetch_and_ends_by_itself(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, held, runs) =
        (sandbox.name("ledger"), HeldKeys::new(&db.database), Runs::default());
    let handler =
        runs.of(async |delivery| match (&*delivery.message().id, delivery.retry_count()) {
            ("hours-0", _) => Err("the bank is closed".into()),
            ("seconds-0", 0) => Err(Failure::retry_after(millis(2100), "soon")),
            _ => Ok(()),
        });
    let patient =
        consumer(&sandbox, &*queue).retry(Retry::fixed(seconds(4 * 3600)).max_retries(10));
    let running = start(patient.hold_key(&db.database).prefetch(2), handler);
    running.until(ConsumerStatus::Consuming).await;
    let of = |key| (0..10).map(|number| keyed(&queue, key, number)).collect::<Vec<_>>();
    sandbox.send([of("hours"), of("seconds"), of("free")].concat()).await;
    let record = runs.until_done(20).await;
    assert_in_key_order(&record);
    assert_eq!(
        (record.retry_counts("seconds-0"), record.retry_counts("hours-0")),
        (vec![0, 1], vec![0])
    );
    let keys = until_held(&held, 10).await;
    assert!(
        keys[0].due.unwrap() > keys[0].since + seconds(3 * 3600) && keys[0].retries == 1,
        "{keys:?}"
    );
    assert!(!held.discard(keys[0].id).await.unwrap(), "only a parked message can be discarded");
}

async fn arrivals_race_with_replays_on_two_instances(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, held, runs) =
        (sandbox.partitioned("ledger", 2), HeldKeys::new(&db.database), Runs::default());
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    let broken =
        Broken::with((0..4).flat_map(|key| [3, 40, 90].map(|number| format!("{key}-{number}"))));
    let _both = [(); 2].map(|()| {
        start(consumer(&sandbox, queue.clone()).hold_key(&db.database), broken.handler(&runs))
    });
    let send = async {
        for number in 0..150 {
            sandbox.send((0..4).map(|key| keyed(queue.name(), key, number))).await;
            // The arrivals must last over several of the consumers' looks.
            tokio::time::sleep(millis(15)).await;
        }
    };
    let operate = eventually("all are done", async || {
        for key in held.list(&HeldFilter::new().parked(), 10).await.unwrap() {
            broken.mend(&key.message_id);
            held.replay(key.id).await.unwrap();
        }
        runs.now().distinct_done() == 600
    });
    tokio::join!(send, operate);
    assert_in_key_order(&runs.now());
    until_held(&held, 0).await;
}

#[tokio::test]
async fn with_its_table_full_or_missing_the_consumer_waits_and_says_so() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::empty(Engine::Postgres).await);
    let (queue, held) = (sandbox.name("ledger"), HeldKeys::new(&db.database).max_messages(1));
    let (runs, broken) = (Runs::default(), Broken::with(["a-0"]));
    let running = start(consumer(&sandbox, &*queue).hold_key(held.clone()), broken.handler(&runs));
    running.until(ConsumerStatus::Waiting).await;
    sandbox.send([keyed(&queue, "a", 0)]).await;
    assert!(runs.now().started.is_empty());

    migrate(&db.database, &Table::default()).await.unwrap();
    let head = until_held(&held, 1).await[0].id;
    running.until(ConsumerStatus::Consuming).await;
    sandbox.send((1..5).map(|number| keyed(&queue, "a", number))).await;
    running.until(ConsumerStatus::Waiting).await;
    broken.mend("a-0");
    held.replay(head).await.unwrap();
    assert_in_key_order(&runs.until_done(5).await);
    running.until(ConsumerStatus::Consuming).await;
}

#[tokio::test]
async fn a_replay_counts_as_running_and_stops_without_its_lease() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, held, runs) =
        (sandbox.name("ledger"), HeldKeys::new(&db.database), Runs::default());
    let handler = runs.of(async |delivery| match delivery.retry_count() > 0 {
        false => Err(Failure::retry_after(millis(2100), "soon")),
        true => std::future::pending().await,
    });
    let link = Proxy::to(&db.url).await;
    let running = start(
        consumer(&sandbox, &*queue).hold_key(Database::from_url(&link.url).unwrap()),
        handler,
    );
    running.until(ConsumerStatus::Consuming).await;
    sandbox.send([keyed(&queue, "a", 0)]).await;
    runs.until_started(2).await;
    running.control.pause();
    eventually("it has unsubscribed", async || sandbox.stats(&queue).await.1 == 0).await;
    assert_eq!(running.control.status(), ConsumerStatus::Draining);

    link.set(Link::Swallowing);
    running.until(ConsumerStatus::Paused).await;
    assert_eq!(runs.now().running, 0);
    until_held(&held, 1).await;
}

#[tokio::test]
async fn a_message_with_no_key_keeps_its_retry_count_through_the_intake() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let (queue, runs) = (sandbox.partitioned("ledger", 3), Runs::default());
    let running = start(consumer(&sandbox, queue.clone()).hold_key(&db.database), runs.failing());
    running.until(ConsumerStatus::Consuming).await;
    sandbox.send([message(queue.name(), "x")]).await;
    dead_letters(&sandbox, queue.name(), 1).await;
    assert_eq!(runs.now().retry_counts("x"), [0, 1, 2, 3]);
}
