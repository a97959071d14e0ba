//! Every example runs, and prints what it should.

use surehop_testkit::*;
use tokio::process::Command;

macro_rules! example {
    ($name:literal) => {
        with_servers(env!(concat!("CARGO_BIN_EXE_", $name)))
    };
}

fn with_servers(program: &str) -> Command {
    let mut command = Process::command(program);
    command.env("AMQP_URL", amqp_url()).env("REDIS_URL", redis_url());
    command
}

async fn prints(mut command: Command, parts: &[&str]) {
    let output = Process::succeed(&mut command).await;
    assert!(parts.iter().all(|part| output.contains(part)), "{output}");
}

on_every_database!(the_order_story_runs_twice_and_with_cancelling);

async fn the_order_story_runs_twice_and_with_cancelling(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    for (arguments, said) in
        [(&[][..], "paid, so it stays"), (&["--cancel"], "cancelling its timeout: Done(1)")]
    {
        let mut command = example!("order-timeout");
        command.args(arguments).env("DATABASE_URL", &db.url);
        prints(command, &[said, "All as it should be."]).await;
    }
}

#[tokio::test]
async fn each_way_to_delay() {
    let in_order = "for 1 s\narrived: the reminder for 3 s\narrived: the reminder for 5 s";
    prints(example!("delay-ladder"), &[in_order]).await;
    prints(example!("delay-tier"), &["order 7 timed out"]).await;
    prints(
        example!("delay-timer"),
        &["cancel acme: Done(1)", "globex has ended", "cancel globex: TooLate"],
    )
    .await;
    let (code, output) = Process::run(&mut example!("delay-plugin")).await;
    assert!(
        code == Some(1) && output.contains("lacks the rabbitmq_delayed_message_exchange plugin"),
        "{output}"
    );
}

#[tokio::test]
async fn the_order_saga() {
    prints(example!("order-saga"), &["order 1: parcel.ship", "order 2: stock.release"]).await;
}

#[tokio::test]
async fn filling_a_cache() {
    let (db, mut command) = (TestDatabase::empty(Engine::Postgres).await, example!("cache"));
    command.env("DATABASE_URL", &db.url);
    prints(command, &["an exact copy of 1981 rows"]).await;
}

#[tokio::test]
async fn capturing_a_table() {
    let (db, mut command) = (TestDatabase::empty(Engine::Postgres).await, example!("capture"));
    command.env("DATABASE_URL", &db.url);
    prints(command, &[r#""u": {"id":7,"name":"Ada"} -> {"id":7,"name":"Ada L."}"#, "-> null"])
        .await;
}

#[tokio::test]
async fn the_marketing_run() {
    let output = Process::succeed(&mut example!("marketing-run")).await;
    let bar = |line: &str| {
        let (second, rest) = line.split_once(" s ")?;
        let count = rest.split_whitespace().next()?;
        Some((second.trim().parse::<u32>().ok()?, count.parse::<u32>().ok()?))
    };
    let mut arrived = 0;
    // A mail can be late on a busy machine, but never ahead of the rate that both senders share.
    for (second, count) in output.lines().filter_map(bar) {
        arrived += count;
        assert!(arrived <= 100 * (second + 1), "{output}");
    }
    assert_eq!(arrived, 500, "{output}");
}

#[tokio::test]
async fn each_part_of_consuming() {
    prints(
        example!("handling"),
        &["429 cents after 1 retries", "fatal: a negative", "3 retries, retries_exhausted"],
    )
    .await;
    prints(example!("rate-limited-api"), &["12 calls, 0 refused"]).await;
    prints(example!("inbox"), &["balance 525, receipts 2"]).await;
    prints(example!("topology"), &["ticker: 103", "pushed out: 101, because of maxlen"]).await;
}
