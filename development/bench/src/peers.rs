//! surehop with its defaults beside tuned peers, which `bench/peers` runs as processes.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::options::BasicPublishOptions;
use surehop_migrations::internal::Statement;
use surehop_testkit::*;

use crate::chart::Chart;
use crate::consume::{emptying, with_defaults, with_lapin};
use crate::drain::{USUAL, drain_fresh};
use crate::measure::*;
use crate::outbox::*;
use crate::report::Estimate;
use crate::{bare, beside_this_program};

/// Fewer than for surehop, to keep the run short. A shorter table is no disadvantage.
const FOR_HEXERACT: u32 = 10_000;
const FOR_TEXTBOOK: u32 = 1000;
/// The relays are far apart, and the slow ones take long.
const RELAYING_ROUNDS: usize = 3;

fn peer(name: &str, queue: &str, count: u32) -> tokio::process::Command {
    let mut command = Process::command(beside_this_program("peers"));
    command.args([name, queue, &count.to_string()]).env("AMQP_URL", amqp_url());
    command
}

async fn hexeract(sandbox: &Sandbox, engine: Engine) -> Speed {
    let (db, queue) = (TestDatabase::empty(engine).await, sandbox.queue(&unique("queue")).await);
    let mut relay =
        Process::spawn(peer("hexeract", &queue, FOR_HEXERACT).env("DATABASE_URL", &db.url));
    relay.until_output("started").await;
    let watch = Stopwatch::start();
    until_filled(sandbox, &queue, FOR_HEXERACT).await;
    let speed = watch.stop(FOR_HEXERACT);
    relay.end(Signal::SIGKILL).await;
    sandbox.delete_queue(&queue).await;
    speed
}

/// Reads 100 rows, and for each awaits its confirm and then its update.
async fn textbook(sandbox: &Sandbox, engine: Engine) -> Speed {
    let (db, channel) = (TestDatabase::migrated(engine).await, sandbox.channel().await);
    channel.confirm_select(Default::default()).await.unwrap();
    let relay = async |queue: &str| {
        insert(&db, queue, FOR_TEXTBOOK, 1024, NO_KEYS).await;
        let (mut session, watch) = (db.database.session(), Stopwatch::start());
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
        watch.stop(FOR_TEXTBOOK)
    };
    filling(sandbox, FOR_TEXTBOOK, relay).await
}

async fn consuming_peer(sandbox: &Sandbox, name: &str) -> Speed {
    let empty = async |queue: &str| {
        let watch = Stopwatch::start();
        let mut consumer = Process::spawn(&mut peer(name, queue, MESSAGES));
        consumer.until_output(" seconds").await;
        let took: f64 = consumer.output().split_whitespace().rev().nth(1).unwrap().parse().unwrap();
        let speed = watch.stop_at(watch.started_at + Duration::from_secs_f64(took), MESSAGES);
        // The peers do not say when their last ack is out.
        tokio::time::sleep(seconds(2)).await;
        consumer.end(Signal::SIGKILL).await;
        speed
    };
    emptying(sandbox, MESSAGES, empty).await
}

pub async fn run() {
    let (sandbox, mut chart) = (Sandbox::new().await, Chart::default());
    let mut report = |work: &str, names: [&str; 4], rates: [Vec<Speed>; 4]| {
        report_speed(&format!("{work}: {}", names[0]), &rates[0]);
        for (name, own) in names.iter().zip(&rates).skip(1) {
            report_ratio(&format!("{work}: {name}"), own, names[0], &rates[0]);
        }
        chart.add(work, names.into_iter().zip(rates.iter().map(|own| Estimate::of_rate(own))));
    };
    for (engine, name) in SERVERS {
        let rates = side_by_side!(RELAYING_ROUNDS =>
            bare::publish(&sandbox),
            drain_fresh(engine, &sandbox, USUAL),
            hexeract(&sandbox, engine),
            textbook(&sandbox, engine),
        );
        let names = ["bare lapin", "surehop", "hexeract", "the textbook relay"];
        report(&format!("Relaying from {name}"), names, rates);
    }
    let rates = side_by_side!(MANY_ROUNDS =>
        with_lapin(&sandbox),
        with_defaults(&sandbox),
        consuming_peer(&sandbox, "carrot-cake"),
        consuming_peer(&sandbox, "ruststream-lapin"),
    );
    report("Consuming", ["bare lapin", "surehop", "carrot-cake", "ruststream-lapin"], rates);

    let path = beside_this_program("peers.svg");
    std::fs::write(&path, chart.svg()).unwrap();
    println!("the chart is in {}", path.display());
}
