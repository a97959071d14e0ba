//! surehop with its defaults beside tuned peers, which `bench/peers` runs as processes.

use lapin::BasicProperties;
use lapin::options::BasicPublishOptions;
use surehop_consumer::Consumer;
use surehop_migrations::sql::Statement;
use surehop_testkit::*;
use tokio::time::Instant;

use crate::chart::Chart;
use crate::consume::{consume, emptying};
use crate::drain::drain_fresh;
use crate::measure::*;
use crate::outbox::*;
use crate::{bare, beside_this_program};

/// Fewer than for surehop, to keep the run short. A shorter table is no disadvantage.
const FOR_HEXERACT: u32 = 10_000;
const FOR_TEXTBOOK: u32 = 1000;
const CONSUMING_ROUNDS: usize = 5;

fn peer(name: &str, queue: &str, count: u32) -> tokio::process::Command {
    let mut command = Process::command(beside_this_program("peers"));
    command.args([name, queue, &count.to_string()]).env("AMQP_URL", amqp_url());
    command
}

async fn hexeract(sandbox: &Sandbox, engine: Engine) -> f64 {
    let (db, queue) = (TestDatabase::empty(engine).await, sandbox.queue(&unique("queue")).await);
    let mut relay =
        Process::spawn(peer("hexeract", &queue, FOR_HEXERACT).env("DATABASE_URL", &db.url));
    relay.until_output("started").await;
    let start = Instant::now();
    until_filled(sandbox, &queue, FOR_HEXERACT).await;
    let rate = rate(FOR_HEXERACT, start);
    relay.end(Signal::SIGKILL).await;
    sandbox.delete_queue(&queue).await;
    rate
}

/// Reads 100 rows, and for each awaits its confirm and then its update.
async fn textbook(sandbox: &Sandbox, engine: Engine) -> f64 {
    let (db, channel) = (TestDatabase::migrated(engine).await, sandbox.channel().await);
    channel.confirm_select(Default::default()).await.unwrap();
    let relay = async |queue: &str| {
        insert(&db, queue, FOR_TEXTBOOK, 1024, NO_KEYS).await;
        let (mut session, start) = (db.database.session(), Instant::now());
        let next =
            "SELECT id, body FROM surehop_outbox WHERE state = 'pending' ORDER BY id LIMIT 100";
        for _ in 0..FOR_TEXTBOOK / 100 {
            for row in session.query(Statement::cached(next)).await.unwrap() {
                let (options, body) = (
                    BasicPublishOptions { mandatory: true, immediate: false },
                    row.bytes(1).unwrap().unwrap(),
                );
                let properties = BasicProperties::default().with_delivery_mode(2);
                let confirm =
                    channel.basic_publish("".into(), queue.into(), options, body, properties).await;
                assert!(confirm.unwrap().await.unwrap().is_ack());
                let done =
                    Statement::cached("UPDATE surehop_outbox SET state = 'parked' WHERE id = ?");
                session.execute(done.integer(row.integer(0).unwrap())).await.unwrap();
            }
        }
        rate(FOR_TEXTBOOK, start)
    };
    filling(sandbox, FOR_TEXTBOOK, relay).await
}

async fn consuming_peer(name: &str, queue: &str) -> f64 {
    let mut consumer = Process::spawn(&mut peer(name, queue, MESSAGES));
    consumer.until_output(" seconds").await;
    let seconds: f64 = consumer.output().split_whitespace().rev().nth(1).unwrap().parse().unwrap();
    // The peers do not say when their last ack is out.
    tokio::time::sleep(surehop_testkit::seconds(2)).await;
    consumer.end(Signal::SIGKILL).await;
    f64::from(MESSAGES) / seconds
}

pub async fn run() {
    let (sandbox, mut chart) = (Sandbox::new().await, Chart::default());
    let mut report = |work: &str, rates: &[(&str, Vec<f64>)]| {
        for (name, own) in &rates[1..] {
            report_ratio(&format!("{work}: {name}"), own, rates[0].0, &rates[0].1);
        }
        chart.add(work, rates.iter().map(|(name, own)| (*name, median(own))));
    };
    for (engine, name) in SERVERS {
        let mut rates = ["bare lapin", "surehop", "hexeract", "the textbook relay"]
            .map(|name| (name, Vec::new()));
        for _ in 0..ROUNDS {
            rates[0].1.push(bare::publish(&sandbox).await);
            rates[1].1.push(drain_fresh(engine, &sandbox, MESSAGES, NO_KEYS).await);
            rates[2].1.push(hexeract(&sandbox, engine).await);
            rates[3].1.push(textbook(&sandbox, engine).await);
        }
        report(&format!("Relaying from {name}"), &rates);
    }

    let mut rates =
        ["bare lapin", "surehop", "carrot-cake", "ruststream-lapin"].map(|name| (name, Vec::new()));
    // The broker rolls its log over about once a round, which must not always fall on the same one.
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..CONSUMING_ROUNDS {
        let mut turns: Vec<_> = rates.iter_mut().collect();
        random.shuffle(&mut turns);
        for (name, own) in turns {
            let empty = async |queue: &str| match *name {
                "bare lapin" => bare::consume(&sandbox, queue, MESSAGES).await,
                "surehop" => {
                    consume(Consumer::builder(&sandbox.broker, queue), MESSAGES, drop).await
                }
                peer => consuming_peer(peer, queue).await,
            };
            own.push(emptying(&sandbox, MESSAGES, empty).await);
        }
    }
    report("Consuming", &rates);

    let path = beside_this_program("peers.svg");
    std::fs::write(&path, chart.svg()).unwrap();
    println!("the chart is in {}", path.display());
}
