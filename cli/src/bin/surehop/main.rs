//! The `surehop` command: a thin skin over the libraries.

mod command;
mod console;
mod consume;
mod dlq;
mod doctor;
mod find;
mod held;
mod interrupt;
mod limit;
mod lines;
mod look;
mod outbox;
mod parsers;
mod passes;
mod pick;
mod plain_headers;
mod publish;
mod push;
mod queue;
mod saga;
mod schedule;
mod sending;
mod servers;
mod tenants;
mod terminal;
mod topology;
mod warden;

use std::io::{self, IsTerminal, Write};

use clap::{CommandFactory, Parser, Subcommand};
use surehop::internal::printable;
use tracing_subscriber::EnvFilter;

use servers::Servers;
use terminal::Terminal;

/// Messages are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_LOG: &str = "warn,lapin=off,pgwire_replication=off,surehop::console=info";

/// Reliable messaging on RabbitMQ: send and handle messages, see what is stuck, and mend it.
#[derive(Parser)]
#[command(
    name = "surehop",
    version,
    after_help = "Examples:
  surehop doctor --queue billing
  surehop find order-7 --queue billing
  surehop dlq list billing
  surehop console --queue billing"
)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    terminal: Terminal,
    #[command(flatten)]
    servers: Servers,
}

#[derive(Subcommand)]
enum Action {
    Publish(publish::Publish),
    Consume(consume::Consume),
    Find(find::Find),
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    #[command(subcommand)]
    Queue(queue::Queue),
    #[command(subcommand)]
    Held(held::Held),
    #[command(subcommand)]
    Outbox(outbox::Outbox),
    #[command(subcommand)]
    Schedule(schedule::Schedules),
    #[command(subcommand)]
    Saga(saga::Saga),
    #[command(subcommand)]
    Topology(topology::Topology),
    Doctor(doctor::Doctor),
    Console(console::Console),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  surehop completions bash > /etc/bash_completion.d/surehop")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() {
    let Arguments { action, terminal, servers } = Arguments::parse();
    surehop_core::internal::install_crypto_provider();
    start_logging();
    let result = run(action, &servers, &terminal).await;
    servers.close().await;
    let exit_code = match result {
        Ok(()) => 0,
        // The reader of the output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) => {
            let lines: Vec<_> = error.to_string().lines().map(printable).collect();
            let _ = writeln!(io::stderr(), "surehop: {}", lines.join("\n"));
            1
        }
    };
    // Returning would wait for a read of standard input that may never end.
    std::process::exit(exit_code)
}

fn start_logging() {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG)),
        )
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

async fn run(action: Action, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
    match action {
        Action::Publish(publish) => publish.run(servers).await,
        Action::Consume(consume) => consume.run(servers).await,
        Action::Find(find) => find.run(servers, terminal).await,
        Action::Dlq(dlq) => dlq.run(servers, terminal).await,
        Action::Queue(queue) => queue.run(servers, terminal).await,
        Action::Held(held) => held.run(servers, terminal).await,
        Action::Outbox(outbox) => outbox.run(servers, terminal).await,
        Action::Schedule(schedule) => schedule.run(servers, terminal).await,
        Action::Saga(saga) => saga.run(servers, terminal).await,
        Action::Topology(topology) => topology.run(servers, terminal).await,
        Action::Doctor(doctor) => doctor.run(servers, terminal).await,
        Action::Console(console) => console.run(servers).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "surehop", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
