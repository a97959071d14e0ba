use anyhow::{Context, anyhow, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use surehop::internal::{Detail, counted, held_state, relative};
use surehop_consumer::{DatabaseError, HeldFilter, HeldKey, HeldKeys};

use crate::servers::{Servers, explain};
use crate::terminal::{Terminal, detail_text, excerpt, table};

const KEYS_AT_ONCE: usize = 1000;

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
        let of_queue = self.queue.iter().fold(HeldFilter::new(), HeldFilter::queue);
        self.key.iter().fold(of_queue, HeldFilter::key)
    }
}

impl Held {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let held = servers.held_keys()?;
        match self {
            Self::List { which, parked, count } => {
                let filter = if parked { which.filter().parked() } else { which.filter() };
                let keys = held.list(&filter, count).await.map_err(explain)?;
                terminal.report(&keys, || describe(&keys, count))
            }
            Self::Show { row } => {
                let found = held.find(row).await.map_err(explain)?;
                let (key, message) =
                    found.with_context(|| format!("row {row} is no key's head"))?;
                let detail = Detail::of_held(&key, &message, terminal.body_bytes());
                let value = json!({"head": key, "headers": message.headers, "body": detail.body});
                terminal.report(value, || detail_text(&detail))
            }
            Self::Replay { mut rows, which, .. } => {
                if rows.is_empty() {
                    rows = parked_rows(&held, which.filter()).await.map_err(explain)?;
                    ensure!(!rows.is_empty() || which.key.is_none(), "that key is not parked");
                }
                change(&rows, "replayed", terminal, async |row| held.replay(row).await).await
            }
            Self::Discard { rows } => {
                let messages = counted(rows.len() as u64, "message");
                terminal
                    .agree(&format!("this deletes {messages} for good, and their keys go on"))?;
                change(&rows, "discarded", terminal, async |row| held.discard(row).await).await
            }
        }
    }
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

async fn parked_rows(held: &HeldKeys, filter: HeldFilter) -> Result<Vec<i64>, DatabaseError> {
    let mut rows = Vec::new();
    loop {
        let next = filter.clone().parked().after(rows.last().copied().unwrap_or_default());
        let page = held.list(&next, KEYS_AT_ONCE).await?;
        rows.extend(page.iter().map(|key| key.id));
        if page.len() < KEYS_AT_ONCE {
            return Ok(rows);
        }
    }
}

async fn change(
    rows: &[i64],
    verb: &str,
    terminal: &Terminal,
    action: impl AsyncFn(i64) -> Result<bool, DatabaseError>,
) -> anyhow::Result<()> {
    let mut done = 0;
    for &row in rows {
        let changed = action(row).await;
        done += usize::from(
            changed.map_err(|error| anyhow!("{verb} {done}, and then: {}", explain(error)))?,
        );
    }
    let reported =
        terminal.report(json!({"done": done}), || format!("{verb} {done} of {}", rows.len()));
    ensure!(done == rows.len(), "the other rows are not parked; see `surehop held list`");
    reported
}
