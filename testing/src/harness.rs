use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use surehop_consumer::{Broker, Consumer, Database, Handler, Payload, Table, migrate};
use surehop_core::internal::simulation;
use surehop_outbox_relay::Relay;
use tempfile::TempDir;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinSet;

use crate::broker::LocalBroker;
use crate::clock::{Clock, Hold, Reason};
use crate::history::{History, scheduled_in};
use crate::record::{Kind, Record};
use crate::relay::{Lifetime, PACING, RelayedTable};
use crate::{Selection, lock};

/// surehop rounds each wait up by a few milliseconds, so that nothing is early.
const ROUNDING: Duration = Duration::from_millis(25);
/// Many handlers take turns at SQLite's one write lock, in no fair order.
const WAIT_FOR_WRITE_LOCK: Duration = Duration::from_secs(20);
/// Enough for a task that was just spawned to declare and subscribe.
const START: Duration = Duration::from_millis(1);

/// A broker in memory, a clock that moves only when it is told to, and the history of each message.
///
/// Dropping it ends all that it has started. Its methods panic where a test should fail.
#[derive(Debug)]
pub struct Harness {
    broker: Broker,
    server: LocalBroker,
    history: Arc<History>,
    /// `None` while time passes.
    standstill: Mutex<Option<Hold>>,
    tasks: Mutex<JoinSet<Result<(), String>>>,
    outboxes: Mutex<Vec<RelayedTable>>,
    /// The rows of the outboxes, as they were when time last stopped.
    rows: Mutex<Vec<Record>>,
    folders: Mutex<Vec<TempDir>>,
    #[cfg(feature = "redis")]
    redis: std::sync::OnceLock<surehop_consumer::Redis>,
}

impl Harness {
    /// Stops tokio's clock, until the harness is dropped.
    ///
    /// # Panics
    /// Outside a plain `#[tokio::test]`: the runtime must have one thread, a clock that still
    /// runs, and no other harness.
    #[track_caller]
    #[expect(clippy::new_without_default, reason = "it takes over the runtime's clock")]
    pub fn new() -> Self {
        let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        assert!(
            flavor.is_ok_and(|flavor| flavor == RuntimeFlavor::CurrentThread),
            "a Harness needs a runtime with one thread, as a plain #[tokio::test] has"
        );
        assert!(simulation::current().is_none(), "a test can have one Harness at a time");
        let history = Arc::new(History::new(Clock::pause()));
        simulation::install(Some(history.clone()));
        let listener = history.clone();
        let server = LocalBroker::start(move |happening| listener.note(happening));
        Self {
            broker: server.connect(),
            server,
            standstill: Mutex::new(Some(history.clock.hold(Reason::TestRuns))),
            history,
            tasks: Mutex::default(),
            outboxes: Mutex::default(),
            rows: Mutex::default(),
            folders: Mutex::default(),
            #[cfg(feature = "redis")]
            redis: Default::default(),
        }
    }

    /// The broker in memory, to pass wherever the application takes one.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// A Redis in memory, on the harness's clock, for deduplication and shared limits.
    #[cfg(feature = "redis")]
    pub fn redis(&self) -> &surehop_consumer::Redis {
        self.redis.get_or_init(|| crate::redis::in_memory(self.history.clock.clone()))
    }

    /// A new SQLite database, with surehop's tables and a running relay. It goes with the harness.
    pub async fn sqlite(&self) -> SqlitePool {
        // A file that is never synced. One in memory has no WAL, so a writer would block readers.
        let folder = tempfile::tempdir().expect("cannot make a temporary folder");
        let options = SqliteConnectOptions::new()
            .filename(folder.path().join("test.db"))
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Off)
            .busy_timeout(WAIT_FOR_WRITE_LOCK);
        lock(&self.folders).push(folder);
        // The pool's own clean-up would ring every ten minutes of a skipped year.
        let pool = SqlitePoolOptions::new()
            .idle_timeout(None)
            .max_lifetime(None)
            .connect_lazy_with(options);
        migrate(&Database::from(&pool), &Table::default()).await.expect("cannot create the tables");
        self.start_relay(Relay::new(&pool, &self.broker), Lifetime::EndsWithTheTest).await;
        pool
    }

    /// Starts a relay on the test's own database, which must have surehop's tables. No other test
    /// or relay may use that outbox table meanwhile. The harness sets its lease and its polling.
    pub async fn relay(&self, relay: Relay) {
        self.start_relay(relay, Lifetime::OutlivesTheTest).await;
    }

    async fn start_relay(&self, relay: Relay, database: Lifetime) {
        assert!(
            !relay.listens_to_the_database(),
            "NOTIFY and the database's log do not run in virtual time; leave them out of this test"
        );
        let mut table = RelayedTable::of(&relay, database);
        // An earlier test may have been cut short while time passed.
        table.leave_lease_free().await;
        lock(&self.outboxes).push(table);
        lock(&self.history.relays).push(relay.handle());
        self.spawn(relay.pacing(PACING).run(std::future::pending())).await;
    }

    /// Starts a consumer, and returns once it has subscribed.
    pub async fn consume<T: Payload>(&self, consumer: Consumer, handler: impl Handler<T>) {
        self.spawn(consumer.run(handler, std::future::pending())).await;
    }

    /// Starts any part of the application, such as its own function that runs its consumers. If
    /// that fails or panics, so does the call that lets time pass.
    pub async fn spawn<E: Display>(
        &self,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        lock(&self.tasks).spawn(async { task.await.map_err(|error| format!("{error:#}")) });
        self.run_for(START).await;
    }

    /// Moves every clock that surehop uses, and returns when all that fell due has settled.
    /// It goes on for 25 ms more, as surehop rounds each wait up.
    pub async fn advance(&self, span: Duration) {
        // In two parts, as each wakes the relays, for rows that a spawned task has written meanwhile.
        self.run_for(span).await;
        self.run_for(ROUNDING).await;
    }

    /// Returns when all that can happen now has happened. It is `advance` by zero, so 25 ms pass.
    pub async fn settle(&self) {
        self.advance(Duration::ZERO).await;
    }

    /// The time on the harness's clock. It starts at the real time.
    pub fn now(&self) -> DateTime<Utc> {
        self.history.clock.now()
    }

    /// From now on each message comes a second time, as after a lost ack.
    pub fn deliver_twice(&self) {
        self.server.with(|server| server.switches.delivers_twice = true);
    }

    /// From now on, messages that reach a queue together are delivered last first. Those with the
    /// same ordering key keep their order.
    pub fn reorder_across_keys(&self) {
        self.server.with(|server| server.switches.reorders_keys = true);
    }

    /// Time stands still while a handler works. Once none has shown a sign of life for this long, in
    /// real time, they are taken to wait for the clock. Default: 1 s.
    pub fn set_patience(&self, patience: Duration) {
        self.history.clock.set_patience(patience);
    }

    /// The messages that have reached a queue. A delayed one counts from when it is due.
    pub fn published(&self) -> Selection {
        self.select("published", |record| record.kind == Kind::Published)
    }

    /// The delayed messages and the outbox timers that still wait.
    pub fn scheduled(&self) -> Selection {
        self.select("scheduled", |record| record.kind == Kind::Scheduled)
    }

    /// The runs of a handler that succeeded, without the duplicates that the inbox or Redis stopped.
    pub fn handled(&self) -> Selection {
        self.select("handled", |record| record.kind == Kind::Handled)
    }

    /// The runs of a handler that returned a failure of any kind.
    pub fn failed(&self) -> Selection {
        self.select("failed", |record| record.kind == Kind::Failed)
    }

    /// The runs of a handler that were retries, however they ended.
    pub fn retried(&self) -> Selection {
        let is_a_run = |record: &Record| matches!(record.kind, Kind::Handled | Kind::Failed);
        self.select("retried", |record| is_a_run(record) && record.retry_count > 0)
    }

    /// The messages that a consumer or the broker has dead-lettered.
    pub fn dead_lettered(&self) -> Selection {
        self.select("dead-lettered", |record| record.kind == Kind::DeadLettered)
    }

    /// The outbox rows that wait for an operator.
    pub fn parked(&self) -> Selection {
        self.select("parked", |record| record.kind == Kind::Parked)
    }

    /// All that has happened, and then all that still waits. Print it with `{}`.
    pub fn history(&self) -> Selection {
        self.select("in the history", |_| true)
    }

    fn select(&self, name: &str, keep: impl Fn(&Record) -> bool) -> Selection {
        Selection::new(name, self.records().into(), keep)
            .with_running(self.history.clock.users_code_count())
    }

    /// All that has happened, and then all that waits.
    fn records(&self) -> Vec<Record> {
        let mut waiting: Vec<_> = self.server.with(|server| {
            server.waiting().filter_map(|(queue, message)| scheduled_in(queue, message)).collect()
        });
        waiting.extend(lock(&self.rows).iter().cloned());
        waiting.sort_by_key(|record| record.due);
        let at = self.history.clock.elapsed();
        let waiting = waiting.into_iter().map(|record| Record { at, ..record });
        lock(&self.history.events).iter().cloned().chain(waiting).collect()
    }

    async fn run_for(&self, span: Duration) {
        self.history.wake_relays();
        let passing = TimePasses::begin(self);
        let is_stuck = self.history.clock.run_for(span).await.is_err();
        drop(passing);
        assert!(
            !is_stuck,
            "one of surehop's statements gets no answer; does the test keep a transaction open?\n{}",
            self.history()
        );
        self.visit_outboxes().await;
        if let Some(problem) = self.first_problem() {
            panic!("{problem}\n{}", self.history());
        }
    }

    /// Does what is due each time that time stops.
    async fn visit_outboxes(&self) {
        let mut outboxes = std::mem::take(&mut *lock(&self.outboxes));
        let mut rows = Vec::new();
        for outbox in &mut outboxes {
            outbox.leave_lease_free().await;
            rows.extend(outbox.rows().await);
        }
        lock(&self.outboxes).extend(outboxes);
        *lock(&self.rows) = rows;
    }

    fn first_problem(&self) -> Option<String> {
        let mut tasks = lock(&self.tasks);
        let failure = std::iter::from_fn(|| tasks.try_join_next()).find_map(|ended| match ended {
            Ok(result) => result.err().map(|error| format!("a task has failed: {error}")),
            Err(error) => Some(error.to_string()),
        });
        lock(&self.history.not_modelled).take().or(failure)
    }
}

/// Time stands still again when this is dropped, also if the call that began it is cancelled.
struct TimePasses<'a>(&'a Harness);

impl<'a> TimePasses<'a> {
    fn begin(harness: &'a Harness) -> Self {
        lock(&harness.standstill).take().expect("only one call at a time can let time pass");
        Self(harness)
    }
}

impl Drop for TimePasses<'_> {
    fn drop(&mut self) {
        *lock(&self.0.standstill) = Some(self.0.history.clock.hold(Reason::TestRuns));
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        simulation::install(None);
        lock(&self.history.relays).clear();
        self.history.clock.stop();
        // Its first poll makes each further call on a clone fail at once.
        if Handle::try_current().is_ok() {
            self.broker.close().now_or_never();
        }
    }
}
