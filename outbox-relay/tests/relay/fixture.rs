use std::collections::HashMap;

use surehop_outbox_relay::*;
use surehop_producer::{Message, Topology};
use surehop_testkit::*;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// A database, and an exchange whose key `good` leads to a queue.
pub struct Fixture {
    pub db: TestDatabase,
    pub sandbox: Sandbox,
    pub exchange: String,
    pub queue: String,
}

pub struct Running {
    pub handle: RelayHandle,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<(), RelayError>>,
}

impl Fixture {
    pub async fn new(engine: Engine) -> Self {
        Self::with(TestDatabase::migrated(engine).await, Sandbox::new().await).await
    }

    pub async fn with(db: TestDatabase, sandbox: Sandbox) -> Self {
        let (exchange, queue) = sandbox.route("good").await;
        Self { db, sandbox, exchange, queue }
    }

    pub fn message(&self, body: impl ToString) -> Message {
        Message::bytes(body.to_string()).to(&self.exchange, "good")
    }

    pub fn unroutable(&self, body: impl ToString) -> Message {
        self.message(body).to(&self.exchange, "unbound")
    }

    /// Messages that are numbered within each of `keys` ordering keys.
    pub fn numbered(&self, numbers: std::ops::Range<u32>, keys: u32) -> Vec<Message> {
        numbers.map(|n| self.message(n).ordering_key(n % keys)).collect()
    }

    pub async fn bind(&self, key: &str) {
        self.sandbox.declare(Topology::new().bind(&self.exchange, key, &self.queue)).await;
    }

    pub async fn tap(&self) -> Tap {
        self.sandbox.tap(&self.queue).await
    }

    pub fn relay(&self) -> Relay {
        self.relay_on(&self.sandbox.broker)
    }

    pub fn relay_on(&self, broker: &Broker) -> Relay {
        Relay::new(&self.db.database, broker).backoff(Backoff::fixed(millis(100)))
    }

    /// Two keys, each with a body of 200 bytes and then a small one. So many rows lie between
    /// those that a relay has set the first aside before it reads the second.
    pub fn bad_rows_far_ahead_of_their_followers(&self) -> Vec<Message> {
        let of_both_keys = |body: &str| ["a", "b"].map(|key| self.message(body).ordering_key(key));
        let mut rows = Vec::from(of_both_keys(&"x".repeat(200)));
        rows.extend((0..3000).map(|n| self.message(n)));
        rows.extend(of_both_keys("follower"));
        rows
    }

    pub fn admin(&self) -> OutboxAdmin {
        OutboxAdmin::new(&self.db.database, Table::default())
    }

    pub fn worker(&self, arguments: &str) -> Command {
        let mut command = worker(arguments);
        command.env("DATABASE_URL", &self.db.url).env("AMQP_URL", &self.sandbox.url);
        command
    }

    pub async fn until_parked(&self, count: usize) -> Vec<OutboxRow> {
        self.db.until_count("state = 'parked'", count as i64).await;
        self.admin().list(RowState::Parked, &RowFilter::default(), 1000).await.unwrap()
    }
}

pub fn worker(arguments: &str) -> Command {
    let mut command = Process::command(env!("CARGO_BIN_EXE_outbox-relay"));
    command.args(arguments.split_whitespace());
    command
}

pub async fn refusal(command: &mut Command) -> String {
    let (code, output) = Process::run(command).await;
    assert!(matches!(code, Some(1 | 2)) && !output.contains("s3cret"), "{code:?}: {output}");
    output
}

pub fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub async fn active_worker(command: &mut Command) -> Process {
    let process = Process::spawn(command);
    process.until_output("now the active one").await;
    process
}

pub fn start(relay: Relay) -> Running {
    let (handle, stop) = (relay.handle(), CancellationToken::new());
    let task = AbortOnDropHandle::new(tokio::spawn(relay.run(stop.clone().cancelled_owned())));
    Running { handle, stop, task }
}

impl Running {
    pub async fn until_active(self) -> Self {
        eventually("the relay is active", async || self.handle.status().active).await;
        self
    }

    pub async fn until_log(self, state: LogState) -> Self {
        eventually(&format!("the log is {state:?}"), async || self.handle.status().log == state)
            .await;
        self
    }

    pub async fn stop(self) {
        self.stop.cancel();
        soon("the relay to stop", self.task).await.unwrap().unwrap();
    }
}

pub fn assert_in_key_order(arrivals: &[Arrival]) {
    let mut last = HashMap::new();
    for arrival in arrivals {
        let number: u32 = arrival.text().parse().unwrap();
        let before = last.insert(arrival.ordering_key.clone(), number);
        assert!(before < Some(number), "{number} came after {before:?}");
    }
}
