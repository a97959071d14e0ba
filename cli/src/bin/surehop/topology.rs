use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Subcommand;
use serde_json::json;
use surehop_consumer::{Broker, Queue, QueueAdmin};
use surehop_outbox_relay::internal::read_settings_file;

use crate::servers::Servers;
use crate::terminal::{Terminal, table};

/// Declare exchanges, queues and bindings
#[derive(Subcommand)]
#[command(after_help = "Example:\n  surehop topology apply topology.toml")]
pub enum Topology {
    /// Declare what a TOML file describes. Exit 1 if something exists with other settings
    #[command(after_help = "Example:\n  surehop topology apply topology.toml")]
    Apply {
        /// The file
        file: PathBuf,
    },
}

impl Topology {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let Self::Apply { file } = self;
        let topology = read(&file)?;
        let differences = servers.broker().await?.declare(&topology).await?;
        let values: Vec<_> = differences
            .iter()
            .map(|found| json!({"name": found.name, "detail": found.detail}))
            .collect();
        let reported = terminal.report(json!({"differences": values}), || {
            let rows = differences.iter().map(|found| [found.name.clone(), found.detail.clone()]);
            format!("{}applied {}", table(["DIFFERS", "HOW"], rows), file.display())
        });
        ensure!(
            differences.is_empty(),
            "what exists with other settings was left as it is; change the file to match, set a \
             policy, or move the messages and declare it anew"
        );
        reported
    }
}

pub fn read(path: &Path) -> anyhow::Result<surehop_consumer::Topology> {
    surehop_consumer::Topology::from_toml(&read_settings_file(path)?)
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
