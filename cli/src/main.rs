//! The `surehop` command: a thin skin over the libraries.

mod command;
mod consume;
mod lines;
mod publish;
mod servers;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// Reliable messaging on RabbitMQ, for a script in any language.
#[derive(Parser)]
#[command(name = "surehop", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    servers: servers::Servers,
}

#[derive(Subcommand)]
enum Action {
    Publish(publish::Publish),
    Consume(consume::Consume),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { action, servers } = Arguments::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,lapin=off")),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    let result = match action {
        Action::Publish(publish) => publish.run(&servers).await,
        Action::Consume(consume) => consume.run(&servers).await,
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("surehop: {error}");
    // Returning would wait for a read of standard input that may never end.
    std::process::exit(1)
}
