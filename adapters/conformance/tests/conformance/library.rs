//! What the suite needs of a library: an application's transaction that does as it is told, and an
//! inbox around one fixed handler.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::BoxFuture;
use surehop_consumer::*;
use surehop_testkit::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub enum Call {
    Enqueue(Vec<Message>),
    Cancel(String),
    Reschedule(String, DateTime<Utc>),
    /// It answers whether no timer waited.
    Keyed(Box<Message>, Keyed),
    Shift(String, TimeDelta),
    /// Its error is "not found" for that answer.
    Withdraw(String),
    /// An hourly schedule with this name and body.
    SetSchedule(String, String),
    RemoveSchedule(String),
}

/// Whether a change to a timer came in time, or else the error's text.
pub type Answer = Result<bool, String>;

/// The calls of one transaction. `None` commits it, and an end without that rolls it back.
pub type Calls = mpsc::UnboundedReceiver<Option<(Call, oneshot::Sender<Answer>)>>;

pub type AnyHandler = Arc<dyn Fn(Message) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

pub type AnyBatchHandler =
    Box<dyn Fn(Vec<Delivery<Raw>>) -> BoxFuture<'static, BatchResult> + Send + Sync>;

type MakeInbox = dyn Fn(&str, Duration) -> AnyHandler + Send + Sync;

pub struct Library {
    pub transact: Box<dyn Fn(Calls) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>,
    /// For a consumer's name and its retention. The handler runs the SQL in the message's body,
    /// enqueues a [`receipt`], and ends as [`then`] says.
    pub inbox: Box<MakeInbox>,
    /// It runs the SQL of each message, and ends as [`then`] says.
    pub batches: Option<AnyBatchHandler>,
    /// It runs [`count`](crate::sagas::count).
    pub saga: Option<AnyHandler>,
    pub is_plain_sql: bool,
}

#[derive(Clone)]
pub struct Target {
    pub engine: Engine,
    pub url: String,
    pub table: Table,
}

/// Answers `$calls` with `$outbox` on `$tx`, until they end.
macro_rules! serve {
    ($outbox:expr, $tx:expr, $next:expr $(, $await:tt)?) => {
        loop {
            use crate::library::{Call, in_time};
            use surehop_consumer::Timer;
            let Some(next) = $next else { break Err(anyhow::anyhow!("rolled back")) };
            let Some((call, reply)) = next else { break anyhow::Ok(()) };
            let answer = match call {
                Call::Enqueue(mut one) if one.len() == 1 => {
                    $outbox.enqueue($tx, one.remove(0))$(.$await)?.map(|()| true)
                }
                Call::Enqueue(all) => $outbox.enqueue_all($tx, all)$(.$await)?.map(|()| true),
                Call::Cancel(key) => $outbox.cancel($tx, Timer::key(key))$(.$await)?.map(in_time),
                Call::Reschedule(key, time) => {
                    $outbox.reschedule($tx, Timer::key(key), time)$(.$await)?.map(in_time)
                }
                Call::Keyed(message, mode) => $outbox.enqueue_keyed($tx, *message, mode)$(.$await)?,
                Call::Shift(key, span) => {
                    $outbox.shift($tx, Timer::key(key), span)$(.$await)?.map(in_time)
                }
                Call::Withdraw(key) => match $outbox.cancel($tx, Timer::key(key))$(.$await)? {
                    Ok(surehop_consumer::TimerChange::NotFound) => {
                        let _ = reply.send(Err("not found".into()));
                        continue;
                    }
                    other => other.map(in_time),
                },
                Call::SetSchedule(name, body) => {
                    $outbox.set_schedule($tx, &crate::library::hourly(name, body))$(.$await)?
                }
                Call::RemoveSchedule(name) => {
                    let remove = surehop_consumer::ScheduleChange::Remove;
                    $outbox.change_schedule($tx, &name, remove)$(.$await)?
                }
            };
            let _ = reply.send(answer.map_err(|error| error.to_string()));
        }
    };
}

pub fn in_time(change: TimerChange) -> bool {
    change != TimerChange::TooLate
}

pub fn hourly(name: String, body: String) -> Schedule {
    Schedule::new(
        name,
        Timing::every(seconds(3600)).unwrap(),
        Message::bytes(body).to_queue("jobs"),
    )
}

pub fn erased(handler: impl Handler<Raw>) -> AnyHandler {
    let handler = Arc::new(handler);
    Arc::new(move |message| {
        let handler = handler.clone();
        Box::pin(async move { handler.handle(Delivery::new(message)?).await })
    })
}

pub fn receipt() -> Message {
    Message::bytes("done").to("receipts", "booked")
}

/// Ends a handler as the message's routing key says.
pub fn then(delivery: &Delivery<String>) -> Result<(), Failure> {
    match delivery.message().routing_key.as_str() {
        "fail" => Err("after the work".into()),
        "panic" => panic!("after the work"),
        _ => Ok(()),
    }
}

type Open = fn(Target) -> BoxFuture<'static, Library>;

/// A library on a database of its own. On a server, the tables are in a schema of their own too.
pub struct Case {
    pub library: Library,
    pub target: Target,
    open: Open,
    _schema: Option<TestDatabase>,
    pub db: TestDatabase,
}

impl Case {
    pub async fn new(engine: Engine, open: Open) -> Self {
        let db = TestDatabase::empty(engine).await;
        let schema = match engine {
            Engine::MySql => Some(TestDatabase::empty(engine).await),
            _ => None,
        };
        let other_database = schema.as_ref().map_or("", |schema| schema.name());
        let table = engine
            .pick("messaging.outbox", &format!("{other_database}.outbox"), "surehop_outbox")
            .parse();
        let target = Target { engine, url: db.url.clone(), table: table.unwrap() };
        migrate(&db.database, &target.table).await.unwrap();
        db.execute("CREATE TABLE bookings (amount BIGINT)").await;
        Self { library: open(target.clone()).await, target, open, _schema: schema, db }
    }

    /// The same library, with another login or table.
    pub async fn reopened(&self, target: Target) -> Library {
        (self.open)(target).await
    }

    pub async fn count(&self, condition: &str) -> i64 {
        let table = &self.target.table;
        self.db.integers(&format!("SELECT COUNT(*) FROM {table} WHERE {condition}")).await[0]
    }
}

/// An application's open transaction.
pub struct Tx {
    calls: mpsc::UnboundedSender<Option<(Call, oneshot::Sender<Answer>)>>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Library {
    pub fn begin(&self) -> Tx {
        let (calls, received) = mpsc::unbounded_channel();
        Tx { calls, task: tokio::spawn((self.transact)(received)) }
    }

    /// One call in a transaction of its own.
    pub async fn commit(&self, call: Call) -> bool {
        let tx = self.begin();
        let answer = tx.call(call).await.unwrap();
        tx.commit().await;
        answer
    }
}

impl Tx {
    pub async fn call(&self, call: Call) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.calls.send(Some((call, reply))).expect("the transaction has ended");
        soon("an answer", answer).await.expect("the transaction has ended")
    }

    pub async fn commit(self) {
        self.calls.send(None).expect("the transaction has ended");
        soon("the commit", self.task).await.unwrap().unwrap();
    }

    pub async fn roll_back(self) {
        drop(self.calls);
        soon("the rollback", self.task).await.unwrap().unwrap_err();
    }
}
