//! The whole path under load: from a commit, through relay and broker, to a handler.

use std::sync::Mutex;

use futures_util::future::join_all;
use surehop_consumer::{Broker, Consumer, Delivery, Outbox, Raw};
use surehop_outbox_relay::Database;
use surehop_testkit::*;
use tokio::time::{Instant, sleep_until};

use crate::cpu::Cpu;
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
            measure(engine, name).await;
        }
    }
}

/// Each insert is a transaction. Gives the moment before each was sent.
async fn write(database: Database, queue: String, first: u32, start: Instant) -> Vec<Instant> {
    let (mut session, mut sent_at) = (database.session(), Vec::new());
    for n in (first..COMMITS).step_by(WRITERS as usize) {
        sleep_until(start + seconds(n.into()) / PER_SECOND).await;
        sent_at.push(Instant::now());
        let message = message(&queue).id(n).ordering_key(n % 1000);
        Outbox::new().enqueue(&mut session, message).await.unwrap();
    }
    sent_at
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

    let (sent_at, rate) = relaying(&db, &sandbox, async {
        let (start, cpu) = (Instant::now(), Cpu::now());
        let writer = |first| tokio::spawn(write(db.database.clone(), queue.clone(), first, start));
        let sent_at = join_all((0..WRITERS).map(writer)).await;
        let rate = rate(COMMITS, start);
        cpu.report("the whole path", COMMITS);
        let all = async || HANDLED.lock().unwrap().len() >= COMMITS as usize;
        eventually("all are handled", all).await;
        (sent_at.into_iter().map(Result::unwrap).collect::<Vec<_>>(), rate)
    })
    .await;
    control.stop();
    consuming.await.unwrap().unwrap();

    let handled = std::mem::take(&mut *HANDLED.lock().unwrap());
    let took =
        |(n, at): (u32, Instant)| at - sent_at[(n % WRITERS) as usize][(n / WRITERS) as usize];
    let times = handled.into_iter().filter(|(n, _)| *n >= PER_SECOND).map(took).collect();
    report_times(&format!("{name}, commit to handler, {rate:.0} commits/s"), times);
}
