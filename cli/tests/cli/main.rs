//! The `surehop` program against real servers.

mod consume;
mod publish;

use surehop_testkit::{Process, Sandbox, redis_url};
use tokio::process::Command;

/// `words` are split at spaces, so they suit all but text that holds one.
fn surehop(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = Process::command(env!("CARGO_BIN_EXE_surehop"));
    command
        .env("AMQP_URL", &sandbox.url)
        .env("REDIS_URL", redis_url())
        .env("SUREHOP_LADDER", &sandbox.prefix);
    command.args(words.split(' '));
    command
}

fn file(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}
