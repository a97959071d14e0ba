use clap::{Args, Subcommand};

use crate::look::About;
use crate::passes::Selection;
use crate::pick::Pick;
use crate::servers::Servers;
use crate::terminal::Terminal;

/// See why messages were dead-lettered, and replay or delete them
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop dlq list billing
  surehop dlq show billing --id 0193e5a2-7c1e-7bbb-8ccc-5d2f1a9b3e44
  surehop dlq replay billing --reason 'timed out' --limit 50/1s
  surehop dlq drop billing --older-than 30d --dry-run")]
pub enum Dlq {
    /// Group the first dead letters by reason, and list some
    #[command(after_help = "Example:\n  surehop dlq list billing --newer-than 1h")]
    List(DeadLetters),
    /// Show one with its reason, history, headers and body
    #[command(after_help = "Example:\n  surehop dlq show billing --reason 'timed out'")]
    Show(DeadLetters),
    /// Send them back to the queue that they failed in, with a fresh allowance of retries
    #[command(after_help = "Example:\n  surehop dlq replay billing --count 1000 --limit 50/1s")]
    Replay(Change),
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
    fn dead_letter_queue(&self, servers: &Servers) -> String {
        if let Some(name) = &self.dlq {
            return name.clone();
        }
        let queue = self.queue.clone().unwrap_or_default();
        let holds_dead_letters =
            queue.ends_with(".dlq") || queue == servers.ladder().parked_queue();
        if holds_dead_letters { queue } else { queue + ".dlq" }
    }
}

impl Dlq {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let letters = match &self {
            Self::List(letters) | Self::Show(letters) => letters,
            Self::Replay(change) | Self::Drop(change) => &change.letters,
        };
        let name = letters.dead_letter_queue(servers);
        let mut selection = Selection::new(servers.broker().await?, name, &letters.pick, terminal);
        if let (Some(queue), Some(_)) = (&letters.queue, &letters.dlq) {
            selection.filter = selection.filter.failed_in(queue);
        }
        match &self {
            Self::List(_) => selection.list(About::Reasons).await,
            Self::Show(_) => selection.show().await,
            Self::Replay(change) if change.dry_run => selection.dry_run("replayed").await,
            Self::Replay(_) => selection.change("replayed", async |pass| pass.replay().await).await,
            Self::Drop(change) => selection.remove(change.dry_run).await,
        }
    }
}
