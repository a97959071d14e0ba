use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::servers::Servers;
use crate::terminal::{Terminal, table};

const MAX_BYTES: u64 = 1 << 20;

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
        let topology = read(&file).await?;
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
            "{} exist with other settings, and were left as they are; set a policy, or move their messages and declare them anew",
            differences.len()
        );
        reported
    }
}

pub async fn read(path: &Path) -> anyhow::Result<surehop_consumer::Topology> {
    let read = async {
        let mut text = String::new();
        tokio::fs::File::open(path).await?.take(MAX_BYTES + 1).read_to_string(&mut text).await?;
        ensure!(text.len() as u64 <= MAX_BYTES, "the file is over the limit of 1 MiB");
        Ok(surehop_consumer::Topology::from_toml(&text)?)
    };
    read.await.map_err(|error| anyhow!("{}: {error}", path.display()))
}
