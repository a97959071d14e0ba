use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use surehop::internal::{Detail, counted, held_state, relative};
use surehop::{Action, HeadChange, Heads};
use surehop_consumer::{HeldFilter, HeldKey, HeldKeys, QueueAdmin};

use crate::operator::Operator;
use crate::servers::Servers;
use crate::terminal::{Terminal, detail_text, excerpt, table};

/// See the keys that wait behind a failed message, and replay or discard that message
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop held list --queue ledger
  surehop held replay --queue ledger --key account-7")]
pub enum Held {
    /// List held keys, oldest first, each with the message at its head
    #[command(after_help = "Example:\n  surehop held list --queue ledger --parked")]
    List {
        #[command(flatten)]
        which: Which,
        /// Only those that wait for an operator
        #[arg(long)]
        parked: bool,
        /// At most so many
        #[arg(long, value_name = "N", default_value_t = 100)]
        count: usize,
    },
    /// Show a key's head with its reason, headers and body
    #[command(after_help = "Example:\n  surehop held show 42")]
    Show {
        /// Its row, as listed
        row: i64,
    },
    /// Try parked heads again. The messages behind each then follow in order
    #[command(after_help = "Example:\n  surehop held replay --queue ledger")]
    Replay {
        /// Their rows, as listed
        #[arg(value_name = "ROW", conflicts_with_all = ["queue", "key", "all"])]
        #[arg(required_unless_present_any = ["queue", "key", "all"])]
        rows: Vec<i64>,
        #[command(flatten)]
        which: Which,
        /// Those of all keys
        #[arg(long)]
        all: bool,
    },
    /// Delete parked heads, so that their keys go on without them
    #[command(after_help = "Example:\n  surehop held discard 42")]
    Discard {
        /// Their rows, as listed
        #[arg(value_name = "ROW", required = true)]
        rows: Vec<i64>,
    },
    /// Let a queue's next consumer choose anew whether keys are held, and where
    #[command(after_help = "Example:\n  surehop held forget ledger")]
    Forget {
        /// The queue, which must have no consumer
        queue: String,
    },
}

#[derive(Args)]
pub struct Which {
    /// Only the keys of this queue
    #[arg(long)]
    queue: Option<String>,
    /// Only this ordering key
    #[arg(long)]
    key: Option<String>,
}

impl Which {
    fn filter(&self) -> HeldFilter {
        let mut filter = HeldFilter::new();
        if let Some(queue) = &self.queue {
            filter = filter.queue(queue);
        }
        if let Some(key) = &self.key {
            filter = filter.key(key);
        }
        filter
    }
}

impl Held {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let operator = || anyhow::Ok(Operator::new(servers.tables()?, terminal));
        match self {
            Self::List { which, parked, count } => {
                let filter = if parked { which.filter().parked() } else { which.filter() };
                let keys = servers.held_keys()?.list(&filter, count).await?;
                terminal.report(&keys, || describe(&keys, count))
            }
            Self::Show { row } => {
                let found = servers.held_keys()?.find(row).await?;
                let (key, message) =
                    found.with_context(|| format!("row {row} is no key's head"))?;
                let detail = Detail::of_held(&key, &message, terminal.body_bytes());
                let value = json!({"head": key, "headers": message.headers, "body": detail.body});
                terminal.report(value, || detail_text(&detail))
            }
            Self::Replay { rows, which, .. } => {
                let heads = if rows.is_empty() {
                    Heads::Matching(which.filter())
                } else {
                    Heads::Numbered(rows)
                };
                let operator = operator()?;
                let question = operator.ask(Action::Heads(heads, HeadChange::Replay)).await?;
                ensure!(question.count() > 0 || which.key.is_none(), "that key is not parked");
                operator.answer(question).await
            }
            Self::Discard { rows } => {
                let discard = Action::Heads(Heads::Numbered(rows), HeadChange::Discard);
                operator()?.confirm_and_run(discard).await
            }
            Self::Forget { queue } => forget(servers, &queue, terminal).await,
        }
    }
}

/// It needs no database, as the old one may be lost.
async fn forget(servers: &Servers, queue: &str, terminal: &Terminal) -> anyhow::Result<()> {
    if let Some((database, table)) = servers.outbox()? {
        let held = HeldKeys::new(database).beside(table);
        let keys = held.list(&HeldFilter::new().queue(queue), 1).await?;
        ensure!(
            keys.is_empty(),
            "{queue} still has held keys; replay or discard them first, or, if its next consumer \
             will hold keys in this database, run this without the database"
        );
    }
    terminal.agree(&format!(
        "this lets the messages of {queue} overtake any that its old database still holds"
    ))?;
    QueueAdmin::new(servers.broker().await?).forget_held_keys(queue).await?;
    terminal.report(json!({"done": 1}), || format!("the next consumer of {queue} chooses anew"))
}

fn describe(keys: &[HeldKey], limit: usize) -> String {
    let rows = keys.iter().map(|key| {
        [
            key.id.to_string(),
            key.queue.clone(),
            excerpt(&key.key),
            key.messages.to_string(),
            relative(Some(key.since)),
            held_state(key),
            excerpt(&key.reason),
        ]
    });
    let header = ["ROW", "QUEUE", "KEY", "MESSAGES", "SINCE", "STATE", "REASON"];
    let more = if keys.len() == limit { "; --count shows more" } else { "" };
    format!("{}{}{more}", table(header, rows), counted(keys.len() as u64, "held key"))
}
