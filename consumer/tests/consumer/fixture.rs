use std::sync::Arc;
use std::time::Duration;

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub const FOREVER: Duration = seconds(86_400);

pub fn consumer(sandbox: &Sandbox, queue: impl Into<Queue>) -> Consumer {
    Consumer::new(&sandbox.broker, queue)
        .ladder(sandbox.ladder.clone())
        .retry(Retry::fixed(millis(10)))
}

/// A consumer whose link to the broker the test can break.
pub async fn consumer_behind_proxy(sandbox: &Sandbox, queue: &str) -> (Consumer, Proxy) {
    let proxy = Proxy::to(&sandbox.url).await;
    let broker = Broker::builder(&proxy.url)
        .heartbeat(seconds(2))
        .connect_timeout(seconds(2))
        .connect()
        .await
        .unwrap();
    let consumer = Consumer::new(&broker, sandbox.broker.declarer().declared_queue(queue).unwrap());
    (consumer.ladder(sandbox.ladder.clone()).retry(Retry::fixed(millis(10))), proxy)
}

/// A message whose id and body are both `text`.
pub fn message(queue: &str, text: impl ToString) -> Message {
    Message::bytes(text.to_string()).to_queue(queue).id(text)
}

pub fn dlq(queue: &str) -> String {
    format!("{queue}.dlq")
}

/// Dropping it is like a crash: nothing is released or acked.
pub struct Running {
    pub control: Control,
    task: AbortOnDropHandle<Result<(), ConsumeError>>,
}

pub fn start<T: Payload>(consumer: Consumer, handler: impl Handler<T>) -> Running {
    Running::new(consumer.control(), consumer.run(handler, std::future::pending()))
}

impl Running {
    pub fn new(
        control: Control,
        run: impl Future<Output = Result<(), ConsumeError>> + Send + 'static,
    ) -> Self {
        Self { control, task: AbortOnDropHandle::new(tokio::spawn(run)) }
    }

    pub async fn until(&self, status: ConsumerStatus) {
        assert_eq!(soon(&format!("{status:?}"), self.control.until(status)).await, status);
    }

    pub async fn stop(self) {
        self.control.stop();
        self.result().await.unwrap();
    }

    pub async fn result(self) -> Result<(), ConsumeError> {
        soon("the consumer to end", self.task).await.unwrap()
    }
}

/// Records what a handler was given, and how each run ended.
#[derive(Clone, Default)]
pub struct Runs(Arc<watch::Sender<Record>>);

#[derive(Clone, Default)]
pub struct Record {
    pub started: Vec<(Delivery<Raw>, Instant)>,
    /// The ids of the runs that succeeded.
    pub done: Vec<String>,
    pub running: usize,
    pub most_at_once: usize,
}

struct StillRunning(Runs);

impl Drop for StillRunning {
    fn drop(&mut self) {
        self.0.0.send_modify(|record| record.running -= 1);
    }
}

impl Runs {
    pub fn of<Handling>(
        &self,
        handler: impl Fn(Delivery<Raw>) -> Handling + Send + Sync + 'static,
    ) -> impl Handler<Raw>
    where
        Handling: Future<Output = Result<(), Failure>> + Send,
    {
        with_state(self.clone(), move |runs, delivery: Delivery<Raw>| {
            runs.0.send_modify(|record| {
                record.started.push((delivery.clone(), Instant::now()));
                record.running += 1;
                record.most_at_once = record.most_at_once.max(record.running);
            });
            let (running, id, handling) =
                (StillRunning(runs), delivery.message().id.clone(), handler(delivery));
            async move {
                handling.await.map(|()| running.0.0.send_modify(|record| record.done.push(id)))
            }
        })
    }

    pub fn succeeding(&self) -> impl Handler<Raw> {
        self.of(async |_| Ok(()))
    }

    pub fn failing(&self) -> impl Handler<Raw> {
        self.of(async |_| Err("it failed".into()))
    }

    /// Each run succeeds once the test lets one through.
    pub fn gated(&self) -> (impl Handler<Raw>, Arc<tokio::sync::Semaphore>) {
        let gate = Arc::new(tokio::sync::Semaphore::new(0));
        let inner = gate.clone();
        (self.of(move |_| pass(inner.clone())), gate)
    }

    pub fn now(&self) -> Record {
        self.0.borrow().clone()
    }

    pub async fn until(&self, what: &str, holds: impl FnMut(&Record) -> bool) -> Record {
        soon(what, self.0.subscribe().wait_for(holds)).await.unwrap().clone()
    }

    pub async fn until_started(&self, count: usize) -> Record {
        self.until(&format!("{count} runs"), |record| record.started.len() >= count).await
    }

    pub async fn until_done(&self, count: usize) -> Record {
        self.until(&format!("{count} successes"), |record| record.done.len() >= count).await
    }
}

pub async fn pass(gate: Arc<tokio::sync::Semaphore>) -> Result<(), Failure> {
    gate.acquire().await?.forget();
    Ok(())
}

impl Record {
    pub fn retry_counts(&self, id: &str) -> Vec<u32> {
        self.started
            .iter()
            .filter(|(run, _)| run.message().id == id)
            .map(|(run, _)| run.retry_count())
            .collect()
    }

    pub fn distinct_done(&self) -> usize {
        self.done.iter().collect::<std::collections::HashSet<_>>().len()
    }
}

/// Takes so many dead letters, as a consumer of that queue sees them, and checks that no more wait.
pub async fn dead_letters(sandbox: &Sandbox, queue: &str, count: usize) -> Vec<Delivery<Raw>> {
    let runs = Runs::default();
    let reader = start(consumer(sandbox, dlq(queue)).concurrency(1), runs.succeeding());
    runs.until_done(count).await;
    reader.stop().await;
    assert_eq!((runs.now().done.len(), sandbox.depth(&dlq(queue)).await), (count, 0));
    runs.now().started.into_iter().map(|(delivery, _)| delivery).collect()
}

/// Checks that no message is left: none unacked, none waiting for a retry, and no dead letter.
/// A queue's depth leaves out what its consumers hold, so they must have been stopped.
pub async fn assert_drained(sandbox: &Sandbox, queue: &str) {
    eventually("no consumer is left", async || sandbox.stats(queue).await.1 == 0).await;
    assert_eq!(sandbox.delayed().await, 0, "messages wait for a retry");
    for queue in [queue, &dlq(queue)] {
        sandbox.tap(queue).await.assert_empty().await;
    }
}

/// A message whose id and body are `KEY-NUMBER`.
pub fn keyed(queue: &str, key: impl ToString, number: u32) -> Message {
    message(queue, format!("{}-{number}", key.to_string())).ordering_key(key)
}

/// Checks that the first success of each `keyed` message came in its key's order, with no gap.
pub fn assert_in_key_order(record: &Record) {
    let mut next = std::collections::HashMap::new();
    for id in &record.done {
        let (key, number) = id.rsplit_once('-').unwrap();
        let (number, next) = (number.parse::<u32>().unwrap(), next.entry(key).or_insert(0));
        assert!(number <= *next, "{id} came before {key}-{next}");
        *next = (number + 1).max(*next);
    }
}
