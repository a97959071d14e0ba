//! The `outbox-relay` program.

mod backfill;
mod config;
mod http;
mod options;
mod schedules;
mod setup;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use futures_util::future::join_all;
use surehop_outbox_relay::internal::{Secret, exit_after_signal};
use surehop_outbox_relay::shutdown_signal;
use tokio_util::sync::CancellationToken;
use tracing::info;
use tracing_subscriber::EnvFilter;

use config::{Config, LogFormat, Sources};
use options::Outbox;

/// Rows are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_GRACE: Duration = Duration::from_secs(10);
/// For freeing the lease and closing the connections.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

/// Moves committed outbox rows to RabbitMQ.
#[derive(Parser)]
#[command(name = "outbox-relay", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create or upgrade the tables, and with `--source log` set up the log
    Migrate(Sources),
    /// Remove the slot, the publication and the position that `migrate --source log` set up
    RemoveLog(setup::RemoveLog),
    /// Send the rows that a captured table has now, beside its live changes
    Backfill(backfill::BackfillCommand),
    /// After capture has stopped: skip what cannot be read, capture again, and backfill
    Recover(backfill::Recover),
    /// Relay until SIGTERM or Ctrl-C
    Run {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        outbox: Box<Outbox>,
        #[command(flatten)]
        config: Config,
    },
}

#[tokio::main]
async fn main() {
    surehop_core::internal::install_crypto_provider();
    let result = match Arguments::parse().command {
        Command::Migrate(sources) => {
            start_logging(LogFormat::Human, "warn");
            setup::migrate_all(&sources).await
        }
        Command::RemoveLog(removal) => removal.run().await,
        Command::Backfill(backfill) => backfill.run().await,
        Command::Recover(recovery) => recovery.run().await,
        Command::Run { sources, outbox, config } => match config.complete(&sources, &outbox) {
            Ok(config) => run(config).await,
            Err(error) => Err(error),
        },
    };
    if let Err(error) = &result {
        eprintln!("outbox-relay: {error:#}");
    }
    // Returning would shut the runtime down under lapin's threads, which then panic.
    std::process::exit(if result.is_ok() { 0 } else { 1 })
}

async fn run(config: Config) -> anyhow::Result<()> {
    let signal = shutdown_signal()?;
    let grace = config.outboxes.iter().map(|outbox| outbox.grace().unwrap_or(DEFAULT_GRACE)).max();
    exit_after_signal(grace.unwrap_or_default().saturating_add(TIME_TO_CLOSE))?;
    start_logging(config.log_format.unwrap_or_default(), "info");
    let redis = Secret::given(&config.redis_url, &config.redis_url_file)?;
    let redis = redis.map(Secret::redis).transpose()?;
    let (mut relays, mut brokers, mut handles) = (Vec::new(), Vec::new(), Vec::new());
    for outbox in &config.outboxes {
        let database = outbox.database()?;
        let broker = outbox.broker()?;
        let relay = outbox.relay(&database, &broker, redis.as_ref())?;
        handles.push(http::NamedRelay { name: outbox.name(), relay: relay.handle() });
        relays.push((outbox.name(), relay));
        brokers.push(broker);
    }
    let _server = match config.listen {
        Some(address) => Some(http::serve(address, handles).await?),
        None => None,
    };

    let stop = CancellationToken::new();
    let tasks = relays.into_iter().map(|(name, relay)| {
        let stop = stop.clone();
        tokio::spawn(async move {
            // One relay that cannot work stops the worker, where a supervisor will notice.
            let _stop_the_others = stop.drop_guard_ref();
            relay.run(stop.cancelled()).await.map_err(|error| anyhow!("{name}: {error}"))
        })
    });
    let running = join_all(tasks.collect::<Vec<_>>());
    stop.run_until_cancelled(signal).await;
    info!("stopping");
    stop.cancel();
    let results = running.await;
    join_all(brokers.iter().map(|broker| broker.close())).await;
    results.into_iter().try_for_each(|result| result?)
}

fn start_logging(format: LogFormat, level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| {
        EnvFilter::new(format!(
            "{level},lapin=off,pgwire_replication=off,pg_walstream=off,surehop::messaging=off"
        ))
    });
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Human => {
            logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init()
        }
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}
