use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use clap::{Args, Subcommand};
use surehop::{Action, MessageChange};
use surehop_consumer::QueueAdmin;
use surehop_consumer::internal::Sight;

use crate::look::{About, Paging};
use crate::pick::Pick;
use crate::selection::Selection;
use crate::servers::Servers;
use crate::terminal::Terminal;

const MAX_BODY: u64 = 16 << 20;

/// See why messages were dead-lettered, and replay or delete them
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop dlq list billing
  surehop dlq show billing --id 0193e5a2-7c1e-7bbb-8ccc-5d2f1a9b3e44
  surehop dlq replay billing --reason 'timed out' --limit 50/1s
  surehop dlq drop billing --older-than 30d --dry-run")]
pub enum Dlq {
    /// Group dead letters by reason, and list some. With a filter, it searches the whole queue
    #[command(after_help = "Example:\n  surehop dlq list billing --newer-than 1h")]
    List {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        letters: DeadLetters,
    },
    /// Show one with its reason, history, headers and body
    #[command(after_help = "Example:\n  surehop dlq show billing --reason 'timed out'")]
    Show(DeadLetters),
    /// Send them back to the queue that they failed in, with a fresh allowance of retries
    #[command(after_help = "Example:\n  surehop dlq replay billing --count 1000 --limit 50/1s")]
    Replay(Change),
    /// Send one back with another body. It gets a new id, and keeps the old one in a header
    #[command(
        after_help = "Example:\n  surehop dlq edit billing --id order-7 --body-file mended.json"
    )]
    Edit {
        /// The new body
        #[arg(
            long,
            value_name = "TEXT",
            required_unless_present = "body_file",
            allow_hyphen_values = true
        )]
        body: Option<String>,
        /// A file whose bytes are the new body, without a byte-order mark
        #[arg(long, value_name = "FILE", conflicts_with = "body")]
        body_file: Option<PathBuf>,
        #[command(flatten)]
        letters: DeadLetters,
    },
    /// Delete them for good
    #[command(after_help = "Example:\n  surehop dlq drop billing --reason undecodable")]
    Drop(Change),
}

#[derive(Args)]
pub struct DeadLetters {
    /// The queue Q that they failed in; its dead letters are in Q.dlq
    #[arg(required_unless_present = "dlq")]
    queue: Option<String>,
    /// A dead-letter queue of another name; with QUEUE, only that queue's dead letters in it
    #[arg(long, value_name = "NAME")]
    dlq: Option<String>,
    #[command(flatten)]
    pick: Pick,
}

#[derive(Args)]
pub struct Change {
    /// Say what would be done
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    letters: DeadLetters,
}

impl DeadLetters {
    /// The dead-letter queue, and whether other queues may use it too.
    async fn locate(&self, servers: &Servers) -> anyhow::Result<(String, bool)> {
        if let Some(name) = &self.dlq {
            return Ok((name.clone(), true));
        }
        let queue = self.queue.clone().unwrap_or_default();
        if queue.ends_with(".dlq") || queue == servers.ladder().parked_queue() {
            return Ok((queue, false));
        }
        let (usual, admin) = (format!("{queue}.dlq"), QueueAdmin::new(servers.broker().await?));
        if !matches!(admin.sight(&usual).await?, Sight::Missing)
            || admin.stats(&queue).await?.is_none()
        {
            return Ok((usual, false));
        }
        match &servers.queues().await?.dead_letter_queues_of(&queue).await?[..] {
            [only] => Ok((only.clone(), true)),
            [] => bail!(
                "there is no queue {usual:?}; name the dead-letter queue with --dlq, or set \
                 SUREHOP_MANAGEMENT_URL to find one that is behind an exchange or a policy"
            ),
            several => {
                bail!("the dead letters of {queue:?} go to {several:?}; choose one with --dlq")
            }
        }
    }
}

fn read_body(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BODY + 1).read_to_end(&mut body))
        .map_err(|error| anyhow!("cannot read {}: {error}", file.display()))?;
    ensure!(body.len() as u64 <= MAX_BODY, "the body is over the limit of 16 MiB");
    Ok(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).to_vec())
}

impl Dlq {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let letters = match &self {
            Self::List { letters, .. } | Self::Show(letters) | Self::Edit { letters, .. } => {
                letters
            }
            Self::Replay(change) | Self::Drop(change) => &change.letters,
        };
        let (name, may_be_shared) = letters.locate(servers).await?;
        let mut selection = Selection::new(servers.broker().await?, name, &letters.pick, terminal);
        if may_be_shared {
            selection.failed_in = letters.queue.clone();
        }
        match &self {
            Self::List { paging, .. } => selection.list(About::Reasons, paging).await,
            Self::Show(_) => selection.show().await,
            Self::Edit { body, body_file, .. } => {
                ensure!(letters.pick.ids().len() == 1, "say which message, with one --id");
                let body = match body_file {
                    Some(file) => read_body(file)?,
                    None => body.clone().unwrap_or_default().into_bytes(),
                };
                let message = selection.messages().count(1);
                let edit = Action::Messages(message, MessageChange::Edit(body));
                selection.operator.confirm_and_run(edit).await
            }
            Self::Replay(flags) if flags.dry_run => selection.dry_run(MessageChange::Replay).await,
            Self::Replay(_) => selection.change(MessageChange::Replay).await,
            Self::Drop(flags) if flags.dry_run => selection.dry_run(MessageChange::Drop).await,
            Self::Drop(_) => selection.change(MessageChange::Drop).await,
        }
    }
}
