//! The `surehop` program against real servers.

mod actions;
mod browser;
mod console;
mod consume;
mod dlq;
mod doctor;
mod find;
mod health;
mod languages;
mod later;
mod library;
mod ordered;
mod outbox;
mod policies;
mod privileges;
mod publish;
mod push;
mod queue;
mod rights;
mod safe_tools;
mod search;
mod secrets;
mod telemetry;

use serde_json::Value;
use surehop_consumer::Message;
use surehop_testkit::{Process, Sandbox, redis_url};
use tokio::process::Command;

/// `words` are split at spaces, so they suit all but text that holds one.
fn surehop(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = Process::command(env!("CARGO_BIN_EXE_surehop"));
    command
        .env("AMQP_URL", &sandbox.url)
        .env("REDIS_URL", redis_url())
        .env("SUREHOP_LADDER", &sandbox.prefix)
        .env("XDG_STATE_HOME", std::env::temp_dir());
    command.args(words.split(' '));
    command
}

fn file(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

/// The report of a command, whatever its exit code.
async fn json(command: &mut Command) -> Value {
    let (_, output) = Process::run(command.arg("--json")).await;
    let report = output.lines().find(|line| line.starts_with(['{', '[']));
    report.unwrap_or_else(|| panic!("{output}")).parse().unwrap()
}

/// The output of a command that must fail.
async fn refusal(command: &mut Command) -> String {
    let (code, output) = Process::run(command).await;
    assert!(matches!(code, Some(1 | 2)), "{code:?}: {output}");
    output
}

/// A message as a consumer of `queue` leaves it in the dead-letter queue.
fn dead_letter(queue: &str, id: impl ToString, reason: &str) -> Message {
    (Message::bytes("{\"order\":7}").id(id).to_queue(format!("{queue}.dlq")))
        .header("surehop-dead-cause", "fatal")
        .header("surehop-dead-reason", reason)
        .header("surehop-dead-queue", queue)
}
