//! A handler says that its dependency is down, and no message pays for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

const MESSAGES: u32 = 4;

/// Something that every message needs. It is down at first.
#[derive(Clone, Default)]
struct Dependency {
    is_up: Arc<AtomicBool>,
    refusals: Arc<AtomicUsize>,
    /// The calls that it has served.
    served: Runs,
}

impl Dependency {
    async fn call(self, delivery: Delivery<Raw>) -> Result<(), Failure> {
        if !self.is_up.load(SeqCst) {
            self.refusals.fetch_add(1, SeqCst);
            return Err(Failure::unavailable("connection refused"));
        }
        self.served.succeeding().handle(delivery).await
    }

    async fn call_for_each(self, batch: Vec<Delivery<Raw>>) -> Result<(), Failure> {
        for delivery in batch {
            self.clone().call(delivery).await?;
        }
        Ok(())
    }

    fn handler(&self) -> impl Handler<Raw> {
        with_state(self.clone(), Self::call)
    }

    /// Comes up once it has refused more calls than there are messages, so one of them twice.
    async fn recover(&self) -> Record {
        let has_refused_one_twice = async || self.refusals.load(SeqCst) > MESSAGES as usize;
        eventually("a message is tried again", has_refused_one_twice).await;
        self.is_up.store(true, SeqCst);
        let record = self.served.until_done(MESSAGES as usize).await;
        assert!(record.started.iter().all(|(run, _)| run.retry_count() == 0));
        record
    }
}

/// Any failure that used a retry would park its message.
fn without_retries(sandbox: &Sandbox, queue: &str) -> Consumer {
    consumer(sandbox, queue).retry(Retry::none())
}

async fn send_one_key(sandbox: &Sandbox, queue: &str, running: &Running) {
    running.until(ConsumerStatus::Consuming).await;
    sandbox.send((0..MESSAGES).map(|number| keyed(queue, "a", number))).await;
}

async fn wait_out(
    dependency: &Dependency,
    sandbox: &Sandbox,
    queue: &str,
    running: Running,
) -> Record {
    send_one_key(sandbox, queue, &running).await;
    running.until(ConsumerStatus::Waiting).await;
    let record = dependency.recover().await;
    running.until(ConsumerStatus::Consuming).await;
    running.stop().await;
    assert_drained(sandbox, queue).await;
    record
}

fn start_batches<Handling: Future<Output = BatchResult> + Send + 'static>(
    consumer: Consumer,
    handler: impl Fn(Vec<Delivery<Raw>>) -> Handling + Send + Sync + 'static,
) -> Running {
    let control = consumer.control();
    Running::new(control, consumer.run_batches(10, millis(20), handler, std::future::pending()))
}

#[tokio::test]
async fn single_messages_wait() {
    let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
    let queue = sandbox.name("work");
    let running = start(without_retries(&sandbox, &queue), dependency.handler());
    wait_out(&dependency, &sandbox, &queue, running).await;
}

#[tokio::test]
async fn batches_wait() {
    let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
    let (queue, called) = (sandbox.name("work"), dependency.clone());
    let running = start_batches(without_retries(&sandbox, &queue), move |batch| {
        let (called, outcomes) = (called.clone(), vec![Ok(()); batch.len()]);
        async move { called.call_for_each(batch).await.map(|()| outcomes) }
    });
    wait_out(&dependency, &sandbox, &queue, running).await;
}

#[tokio::test]
async fn ordered_messages_keep_their_turn() {
    let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
    let queue = sandbox.name("work");
    let running =
        start(without_retries(&sandbox, &queue).skip_dead_letters(), dependency.handler());
    assert_in_key_order(&wait_out(&dependency, &sandbox, &queue, running).await);
}

#[tokio::test]
async fn the_inbox_rolls_back_a_message_or_a_batch() {
    let db = TestDatabase::migrated(Engine::Postgres).await;
    db.execute("CREATE TABLE bookings (amount BIGINT)").await;
    let pool = sqlx::PgPool::connect(&db.url).await.unwrap();
    for is_batched in [false, true] {
        let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
        let (queue, called) = (sandbox.name("work"), dependency.clone());
        let book = move |mut transaction: InboxTransaction<sqlx::Postgres>, batch: Vec<_>| {
            let called = called.clone();
            async move {
                let insert = sqlx::query("INSERT INTO bookings VALUES ($1)");
                insert.bind(batch.len() as i64).execute(&mut *transaction).await?;
                called.call_for_each(batch).await
            }
        };
        let (inbox, consumer) = (Inbox::new(&pool, &queue), without_retries(&sandbox, &queue));
        let running = if is_batched {
            start_batches(consumer, inbox.batch_handler(book))
        } else {
            start(consumer, inbox.handler(move |transaction, one| book(transaction, vec![one])))
        };
        wait_out(&dependency, &sandbox, &queue, running).await;
        let booked: i64 = db.integers("SELECT amount FROM bookings").await.iter().sum();
        assert_eq!(booked, i64::from(MESSAGES));
        db.execute("DELETE FROM bookings").await;
    }
}

#[tokio::test]
async fn an_outage_holds_no_key() {
    let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
    let (db, queue) = (TestDatabase::migrated(Engine::Postgres).await, sandbox.name("work"));
    let holding = without_retries(&sandbox, &queue).hold_key(&db.database);
    let held = HeldKeys::new(&db.database);
    let running = start(
        holding,
        with_state((dependency.clone(), held), async |(dependency, held), delivery| {
            if !held.counts().await?.is_empty() {
                return Err(Failure::fatal("its key is held"));
            }
            dependency.call(delivery).await
        }),
    );
    assert_in_key_order(&wait_out(&dependency, &sandbox, &queue, running).await);
}

#[tokio::test]
async fn the_messages_of_a_held_key_wait_in_their_table() {
    let (sandbox, dependency) = (Sandbox::new().await, Dependency::default());
    let (db, queue) = (TestDatabase::migrated(Engine::Postgres).await, sandbox.name("work"));
    let holding = || without_retries(&sandbox, &queue).hold_key(&db.database);
    let held = HeldKeys::new(&db.database);
    let keys = async || held.list(&HeldFilter::new(), 1).await.unwrap();
    let failing = start(holding(), Runs::default().failing());
    send_one_key(&sandbox, &queue, &failing).await;
    let all_are_held = async || keys().await.iter().any(|key| key.messages == u64::from(MESSAGES));
    eventually("all are held", all_are_held).await;
    failing.stop().await;

    let _running = start(holding(), dependency.handler());
    assert!(held.replay(keys().await[0].id).await.unwrap());
    let says_why = async || keys().await[0].reason == "connection refused";
    eventually("the key says why it waits", says_why).await;
    assert_in_key_order(&dependency.recover().await);
}

#[tokio::test]
async fn an_outage_with_a_wait_of_its_own_is_a_postponement() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue("work").await;
    let handler =
        runs.of(async |_| Err(Failure::unavailable("HTTP 503").postponed_by(millis(100))));
    let running = start(without_retries(&sandbox, &queue).max_postponement(seconds(3)), handler);
    sandbox.send([message(&queue, 1)]).await;
    running.until(ConsumerStatus::Waiting).await;
    let parked = dead_letters(&sandbox, &queue, 1).await;
    assert_eq!(parked[0].dead_letter().unwrap().cause, Cause::PostponedTooLong);
    assert!(runs.now().started.len() > 1);
}
