//! The `surehop` command: a thin skin over the libraries.

mod command;
mod console;
mod consume;
mod deleting;
mod dlq;
mod doctor;
mod find;
mod held;
mod interrupt;
mod limit;
mod lines;
mod look;
mod operator;
mod outbox;
mod parsers;
mod pick;
mod plain_headers;
mod publish;
mod push;
mod queue;
mod records;
mod redaction;
mod saga;
mod schedule;
mod selection;
mod sending;
mod servers;
mod tenants;
mod terminal;
mod topology;
mod warden;

use std::io::{self, IsTerminal, Write};

use clap::{CommandFactory, Parser, Subcommand};
use surehop::internal::{printable, with_fix};
use tracing_subscriber::EnvFilter;

use servers::Servers;
use terminal::Terminal;

/// Messages are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_LOG: &str =
    "warn,lapin=off,pgwire_replication=off,surehop::console=info,surehop::duplicates=info";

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
    topic: Topic,
    #[command(flatten)]
    terminal: Terminal,
    #[command(flatten)]
    servers: Servers,
}

#[derive(Subcommand)]
enum Topic {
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
    let Arguments { topic, terminal, servers } = Arguments::parse();
    surehop_core::internal::install_crypto_provider();
    start_logging();
    let result = run(topic, &servers, &terminal).await;
    servers.close().await;
    let exit_code = match result {
        Ok(()) => 0,
        // The reader of the output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) => {
            let text = error.downcast_ref().map_or_else(|| error.to_string(), with_fix);
            let lines: Vec<_> = text.lines().map(printable).collect();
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

async fn run(topic: Topic, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
    match topic {
        Topic::Publish(publish) => publish.run(servers).await,
        Topic::Consume(consume) => consume.run(servers).await,
        Topic::Find(find) => find.run(servers, terminal).await,
        Topic::Dlq(dlq) => dlq.run(servers, terminal).await,
        Topic::Queue(queue) => queue.run(servers, terminal).await,
        Topic::Held(held) => held.run(servers, terminal).await,
        Topic::Outbox(outbox) => outbox.run(servers, terminal).await,
        Topic::Schedule(schedule) => schedule.run(servers, terminal).await,
        Topic::Saga(saga) => saga.run(servers, terminal).await,
        Topic::Topology(topology) => topology.run(servers, terminal).await,
        Topic::Doctor(doctor) => doctor.run(servers, terminal).await,
        Topic::Console(console) => console.run(servers).await,
        Topic::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "surehop", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
