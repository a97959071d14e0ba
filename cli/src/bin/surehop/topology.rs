use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Subcommand;
use serde_json::json;
use surehop::DiscoveryError;
use surehop_consumer::{Binding, Broker, Queue, QueueAdmin, Topology as Described};
use surehop_outbox_relay::internal::read_settings_file;

use crate::servers::Servers;
use crate::terminal::{Terminal, table};

/// Declare exchanges, queues and bindings
#[derive(Subcommand)]
#[command(after_help = "Example:\n  surehop topology apply topology.toml")]
pub enum Topology {
    /// Declare what a TOML file describes. Exit 1 if something exists with other settings or, with a
    /// management URL, if its queues have other bindings too
    #[command(after_help = "Example:\n  surehop topology apply topology.toml")]
    Apply {
        /// The file
        file: PathBuf,
        /// Remove those other bindings; needs a management URL
        #[arg(long)]
        prune: bool,
    },
}

impl Topology {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let Self::Apply { file, prune } = self;
        let topology = read(&file)?;
        ensure!(
            !prune || servers.has_management()?,
            "--prune needs SUREHOP_MANAGEMENT_URL, as AMQP cannot list bindings"
        );
        let broker = servers.broker().await?;
        let differences = broker.declare(&topology).await?;
        let mut surplus = surplus_of(&topology, broker).await?;
        if prune && !surplus.is_empty() {
            let named = Vec::from_iter(surplus.iter().map(Binding::to_string));
            terminal.agree(&format!("this removes {}", named.join(", and ")))?;
            let unwanted = surplus.into_iter().fold(Described::new(), Described::binding);
            broker.declarer().delete(&unwanted).await?;
            surplus = surplus_of(&topology, broker).await?;
        }
        let surplus = Vec::from_iter(surplus.iter().map(Binding::to_string));
        let values: Vec<_> = differences
            .iter()
            .map(|found| json!({"name": found.name, "detail": found.detail}))
            .collect();
        let reported = terminal.report(json!({"differences": values, "surplus": surplus}), || {
            let rows = differences.iter().map(|found| [found.name.clone(), found.detail.clone()]);
            let surplus = table(["NOT IN THE FILE"], surplus.iter().map(|one| [one.clone()]));
            let unseen = match broker.server().management() {
                Some(_) => "",
                None => "; without a management URL, bindings that it no longer has are not seen, and stay",
            };
            format!("{}{surplus}applied {}{unseen}", table(["DIFFERS", "HOW"], rows), file.display())
        });
        ensure!(
            differences.is_empty(),
            "what exists with other settings was left as it is; change the file to match, set a \
             policy, or move the messages and declare it anew"
        );
        ensure!(
            surplus.is_empty(),
            "bindings that the file lacks still bring messages; add them to it, or use --prune"
        );
        reported
    }
}

async fn surplus_of(topology: &Described, broker: &Broker) -> anyhow::Result<Vec<Binding>> {
    let Some(api) = broker.server().management() else { return Ok(Vec::new()) };
    let bindings = api.bindings(broker.server().vhost()).await;
    Ok(topology.surplus(bindings.map_err(DiscoveryError::Management)?))
}

pub fn read(path: &Path) -> anyhow::Result<Described> {
    Described::from_toml(&read_settings_file(path)?)
        .map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// The new partitions get the settings that `file` gives the queue.
pub async fn repartition(
    broker: &Broker,
    name: &str,
    partitions: u16,
    file: Option<&Path>,
    terminal: &Terminal,
) -> anyhow::Result<()> {
    let queue = match file {
        None => Queue::new(name),
        Some(file) => read(file)?
            .queue_named(name)
            .with_context(|| format!("{} has no queue {name}", file.display()))?,
    };
    let queue =
        if partitions == 0 { queue.without_partitions() } else { queue.partitions(partitions) };
    let moved = QueueAdmin::new(broker).repartition(&queue).await?;
    terminal.report(json!({"partitions": partitions, "done": moved}), || {
        format!("{name} has {partitions} partitions; moved {moved}. Start its consumers with that number.")
    })
}
