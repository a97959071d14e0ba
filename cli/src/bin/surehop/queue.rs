use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde_json::json;
use surehop::internal::counted;
use surehop::{Deployment, MessageChange, Scope, Survey};
use surehop_consumer::internal::InTurn;
use surehop_consumer::{AdminError, Broker, Producer, QueueAdmin, Queued};
use tracing::warn;

use crate::deleting::{delete, purge};
use crate::look::{About, Paging};
use crate::pick::Pick;
use crate::selection::{Selection, depth};
use crate::sending::send_lines;
use crate::servers::Servers;
use crate::terminal::{Terminal, table};
use crate::{lines, records};

/// Look into a backlog, and move, export, import or delete it
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop queue stats billing mail
  surehop queue move billing billing.later --header tenant=acme
  surehop queue export billing billing.jsonl --remove")]
pub enum Queue {
    /// Count messages and consumers
    #[command(after_help = "Example:\n  surehop queue stats billing mail --json")]
    Stats {
        /// Each with its .dlq; with a management URL, all are listed
        #[arg(value_name = "QUEUE")]
        queues: Vec<String>,
    },
    /// List the first messages, and give them back
    #[command(after_help = "Example:\n  surehop queue peek billing --first 50")]
    Peek {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        from: Messages,
    },
    /// Show one message with its headers and body, and give it back
    #[command(after_help = "Example:\n  surehop queue show billing --id order-7")]
    Show(Messages),
    /// Move messages to the end of another queue, on this broker or another
    #[command(
        after_help = "Example:\n  surehop queue move billing billing --to-url amqp://new-broker"
    )]
    Move {
        #[command(flatten)]
        from: Messages,
        /// The queue to move them to, which must exist
        to: String,
        /// The broker of that queue [default: the same]
        #[arg(long, env = "SUREHOP_TO_URL", hide_env_values = true, value_name = "URL", help_heading = None)]
        to_url: Option<String>,
    },
    /// Copy messages to a new file, as JSON Lines
    #[command(after_help = "Example:\n  surehop queue export billing.dlq billing.jsonl")]
    Export {
        #[command(flatten)]
        from: Messages,
        /// The file, which must not exist
        file: PathBuf,
        /// Take each message out of the queue once its line is on disk
        #[arg(long, help_heading = None)]
        remove: bool,
    },
    /// Send the messages of an export to a queue
    #[command(after_help = "Example:\n  surehop queue import billing.dlq billing.jsonl")]
    Import {
        /// The queue, which must exist
        queue: String,
        /// The export; - is standard input
        file: PathBuf,
        /// Refuse a longer line
        #[arg(long, value_name = "BYTES", default_value_t = 33 << 20)]
        max_line: usize,
    },
    /// Delete the messages that an id or a filter picks
    #[command(after_help = "Example:\n  surehop queue remove billing --id order-7")]
    Remove {
        /// Say what would be done
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        from: Messages,
    },
    /// Delete every waiting message
    #[command(after_help = "Example:\n  surehop queue purge mail --yes")]
    Purge {
        /// The queue
        queue: String,
    },
    /// Delete a queue with its bindings and messages. Its dead-letter queue stays
    #[command(after_help = "Example:\n  surehop queue delete biling")]
    Delete {
        /// The queue, which must have no consumer
        queue: String,
    },
    /// Change a queue's number of partitions, while its consumers are stopped
    #[command(after_help = "Example:\n  surehop queue repartition ledger 32")]
    Repartition {
        /// The queue
        queue: String,
        /// The new number; 0 makes it a plain queue again
        partitions: u16,
        /// The TOML file that describes the queue, if it has settings of its own
        #[arg(long, value_name = "FILE")]
        topology: Option<PathBuf>,
    },
    /// Delete the ladder's empty wait queues whose destination is gone; needs a management URL
    #[command(after_help = "Example:\n  surehop queue prune --dry-run")]
    Prune {
        /// Say what would be done
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct Messages {
    /// The queue
    #[arg(help_heading = None)]
    queue: String,
    #[command(flatten)]
    pick: Pick,
}

impl Messages {
    fn select<'a>(&'a self, broker: &Broker, terminal: &'a Terminal) -> Selection<'a> {
        Selection::new(broker, self.queue.clone(), &self.pick, terminal)
    }
}

impl Queue {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let broker = || servers.broker();
        let select = async |from| anyhow::Ok(Messages::select(from, broker().await?, terminal));
        match &self {
            Self::Stats { queues } => stats(servers, queues, terminal).await,
            Self::Peek { from, paging } => select(from).await?.list(About::Bodies, paging).await,
            Self::Delete { queue } => delete(broker().await?, queue, terminal).await,
            Self::Show(from) => select(from).await?.show().await,
            Self::Move { from, to, to_url } => {
                let target = match to_url.as_ref().filter(|url| !url.is_empty()) {
                    Some(url) => servers.broker_at(url)?.connect().await?,
                    None => broker().await?.clone(),
                };
                let change = MessageChange::Move { broker: target.clone(), queue: to.clone() };
                let moved = select(from).await?.change(change).await;
                target.close().await;
                moved
            }
            Self::Export { from, file, remove } => {
                ensure!(file != "-", "an export needs a file, which can be synced to disk");
                let change = if *remove {
                    MessageChange::ExportAndRemove(file.clone())
                } else {
                    MessageChange::Export(file.clone())
                };
                select(from).await?.change(change).await
            }
            Self::Import { queue, file, max_line } => {
                import(broker().await?, queue, file, *max_line, terminal).await
            }
            Self::Remove { from, dry_run } => {
                ensure!(
                    !from.pick.is_all(),
                    "say which messages, as with --id; `queue purge` deletes all"
                );
                let selection = select(from).await?;
                if *dry_run {
                    selection.dry_run(MessageChange::Drop).await
                } else {
                    selection.change(MessageChange::Drop).await
                }
            }
            Self::Purge { queue } => purge(broker().await?, queue, terminal).await,
            Self::Repartition { queue, partitions, topology } => {
                crate::topology::repartition(
                    broker().await?,
                    queue,
                    *partitions,
                    topology.as_deref(),
                    terminal,
                )
                .await
            }
            Self::Prune { dry_run } => {
                let deployment = Deployment::new().broker(broker().await?).ladder(servers.ladder());
                prune(&deployment, *dry_run, terminal).await
            }
        }
    }
}

async fn import(
    broker: &Broker,
    queue: &str,
    file: &Path,
    max_line: usize,
    terminal: &Terminal,
) -> anyhow::Result<()> {
    // Fails early if the queue is missing.
    depth(&QueueAdmin::new(broker), queue).await?;
    let mut sender = InTurn::new(broker, Producer::builder(broker).forwarding().build());
    let records = records::of(lines::read(file, max_line).await?, max_line);
    let read = |line: String| Ok(Queued::from_json(&line)?.copy_to(queue));
    let sent = send_lines(records, read, async |batch| sender.publish(batch).await).await?;
    terminal.report(json!({"done": sent}), || format!("imported {sent} into {queue}"))
}

async fn prune(deployment: &Deployment, dry_run: bool, terminal: &Terminal) -> anyhow::Result<()> {
    let mut names = deployment.unused_wait_queues().await?;
    let count = |names: &[String]| counted(names.len() as u64, "unused wait queue");
    if !dry_run && !names.is_empty() {
        terminal.agree(&format!("this deletes {}", count(&names)))?;
        names = deployment.delete_unused_wait_queues(&names).await?;
    }
    terminal.report(json!({"dry_run": dry_run, "queues": names}), || {
        let done = if dry_run { "would have deleted" } else { "deleted" };
        format!(
            "{}{done} {}",
            table(["QUEUE"], names.iter().map(|name| [name.clone()])),
            count(&names)
        )
    })
}

async fn stats(servers: &Servers, names: &[String], terminal: &Terminal) -> anyhow::Result<()> {
    let deployment = servers.queues().await?;
    ensure!(
        !names.is_empty() || servers.has_management()?,
        "name a queue, or set SUREHOP_MANAGEMENT_URL to list them all"
    );
    let deployment = names.iter().fold(deployment, Deployment::queue);
    let scope = if names.is_empty() { Scope::All } else { Scope::Named };
    let Survey { queues, hidden } = deployment.survey(scope).await?;
    if !hidden.is_empty() {
        warn!("this login has no permission to see {}", hidden.join(", "));
    }
    if let Some(missing) = queues.iter().find(|queue| !queue.exists) {
        return Err(AdminError::NoQueue(missing.name.clone()).into());
    }
    terminal.report(&queues, || {
        let mut rows = Vec::new();
        for queue in &queues {
            rows.push([
                queue.name.clone(),
                queue.messages.to_string(),
                queue.consumers.to_string(),
            ]);
            for partition in &queue.partitions {
                let name = format!("  partition {}", partition.number);
                rows.push([name, partition.messages.to_string(), partition.consumed_by()]);
            }
        }
        table(["QUEUE", "WAITING", "CONSUMERS"], rows).trim_end().to_owned()
    })
}
