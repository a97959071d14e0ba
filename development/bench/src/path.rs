//! The whole path under load: from a commit, through relay and broker, to a handler.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use surehop_consumer::{Broker, Consumer, Delivery, Outbox, Raw};
use surehop_outbox_relay::Database;
use surehop_testkit::*;
use tokio::time::{Instant, sleep_until};

use crate::measure::*;
use crate::outbox::*;

const PER_SECOND: u32 = 2000;
const WRITERS: u32 = 40;
/// The first second opens connections and channels, and is not counted.
const COMMITS: u32 = 11 * PER_SECOND;

static HANDLED: Mutex<Vec<(u32, Instant)>> = Mutex::new(Vec::new());

pub async fn run() {
    for (engine, name) in SERVERS {
        for _ in 0..3 {
            until_quiet().await;
            measure(engine, name).await;
            until_quiet().await;
            writers_alone(engine, name).await;
        }
    }
}

/// Each insert is a transaction. Gives the time from before each was sent until its commit.
async fn write(
    database: Database,
    queue: String,
    first: u32,
    start: Instant,
) -> Vec<Range<Instant>> {
    let (mut session, mut inserts) = (database.session(), Vec::new());
    for n in (first..COMMITS).step_by(WRITERS as usize) {
        sleep_until(start + seconds(n.into()) / PER_SECOND).await;
        let sent_at = Instant::now();
        let message = message(&queue).id(n).ordering_key(n % 1000);
        Outbox::new().enqueue(&mut session, message).await.unwrap();
        inserts.push(sent_at..Instant::now());
    }
    inserts
}

/// What the server takes for the commits, with no relay, broker or consumer at work.
async fn writers_alone(engine: Engine, name: &str) {
    let (db, start) = (TestDatabase::migrated(engine).await, Instant::now());
    let inserts = write_all(&db, "nowhere", start).await;
    let counted = inserts.iter().flatten().filter(|insert| insert.start > start + seconds(1));
    let times = counted.map(|insert| insert.end - insert.start).collect();
    report_times(&format!("{name}, the INSERT with no relay"), times);
}

async fn write_all(db: &TestDatabase, queue: &str, start: Instant) -> Vec<Vec<Range<Instant>>> {
    let writer = |first| tokio::spawn(write(db.database.clone(), queue.to_owned(), first, start));
    join_all((0..WRITERS).map(writer)).await.into_iter().map(Result::unwrap).collect()
}

async fn measure(engine: Engine, name: &str) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (queue, broker) =
        (sandbox.queue("queue").await, Broker::connect(&amqp_url()).await.unwrap());
    let note = async |delivery: Delivery<Raw>| {
        HANDLED.lock().unwrap().push((delivery.message().id.parse()?, Instant::now()));
        Ok(())
    };
    let consumer = Consumer::new(&broker, &queue);
    let control = consumer.control();
    let consuming = tokio::spawn(consumer.run(note, std::future::pending()));

    let (inserts, speed) = relaying(&db, &sandbox, async {
        let watch = Stopwatch::start();
        let inserts = write_all(&db, &queue, watch.started_at).await;
        let speed = watch.stop(COMMITS);
        let all = async || HANDLED.lock().unwrap().len() >= COMMITS as usize;
        eventually("all are handled", all).await;
        (inserts, speed)
    })
    .await;
    control.stop();
    consuming.await.unwrap().unwrap();

    let handled = std::mem::take(&mut *HANDLED.lock().unwrap());
    let report = |what: &str, took: fn(&Range<Instant>, Instant) -> Duration| {
        let counted = handled.iter().filter(|(n, _)| *n >= PER_SECOND);
        let insert_of = |n: u32| &inserts[(n % WRITERS) as usize][(n / WRITERS) as usize];
        report_times(what, counted.map(|&(n, at)| took(insert_of(n), at)).collect());
    };
    report(&format!("{name}, commit to handler"), |insert, handled_at| handled_at - insert.start);
    report("    the INSERT itself", |insert, _| insert.end - insert.start);
    report("    after its answer", |insert, handled_at| handled_at - insert.end);
    report_speed("    with the writers", &[speed]);
}
