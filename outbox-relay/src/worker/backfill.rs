//! The commands that send a captured table's rows.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use surehop_outbox_relay::{Backfill, BackfillChange, BackfillState, LogAdmin};

use crate::setup::OneOutbox;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const BIND_READ: &str =
    "a backfill's rows have `read` for {op} in their routing key, which must be bound";
const MOST_FAILED_LOOKS: u32 = 30;

#[derive(Args)]
#[command(after_help = "Examples:
  outbox-relay backfill customers --config relay.toml
  outbox-relay backfill customers --config relay.toml --where 'country = NZ' --rate 500 --detach
  outbox-relay backfill customers --config relay.toml --pause")]
pub struct BackfillCommand {
    /// A captured table
    #[arg(value_name = "TABLE", required_unless_present = "status")]
    captured: Option<String>,
    /// Only rows that meet this: a column, one of = != < <= > >=, and a value; may be repeated
    #[arg(long = "where", value_name = "CONDITION", conflicts_with = "instead")]
    conditions: Vec<String>,
    /// Read no more than N rows in a second
    #[arg(long, value_name = "N", conflicts_with = "instead", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Do not wait for its end. Either way, the active relay does the work
    #[arg(long)]
    detach: bool,
    /// Pause it
    #[arg(long, group = "instead")]
    pause: bool,
    /// Go on with one that is paused
    #[arg(long, group = "instead")]
    resume: bool,
    /// End it for good
    #[arg(long, group = "instead")]
    cancel: bool,
    /// Only show how far it has come, or without TABLE how far each has
    #[arg(long, group = "instead")]
    status: bool,
    #[command(flatten)]
    outbox: OneOutbox,
}

#[derive(Args)]
pub struct Recover {
    /// Do not wait for the backfills to end
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    outbox: OneOutbox,
}

impl BackfillCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let outbox = self.outbox.choose()?;
        let log = LogAdmin::new(outbox.database()?, outbox.table()?);
        let Some(table) = self.captured.as_deref() else {
            return show(&log, None, false).await;
        };
        if let Some(change) = self.change() {
            let is_changed = log.change_backfill(table, change).await?;
            ensure!(is_changed, "{table} has no backfill that is running or paused");
        } else if self.status {
            check_is_captured(&log, table).await?;
        } else {
            log.backfill(&self.request(table)).await?;
            println!("{BIND_READ}");
        }
        if self.cancel {
            println!("it is cancelled; rows that are in the outbox already still go out");
            return Ok(());
        }
        let waits = !(self.detach || self.status || self.pause);
        show(&log, Some(table), waits).await
    }

    fn change(&self) -> Option<BackfillChange> {
        if self.pause {
            Some(BackfillChange::Pause)
        } else if self.resume {
            Some(BackfillChange::Resume)
        } else if self.cancel {
            Some(BackfillChange::Cancel)
        } else {
            None
        }
    }

    fn request(&self, table: &str) -> Backfill {
        let mut backfill = Backfill::new(table);
        for condition in &self.conditions {
            backfill = backfill.only(condition);
        }
        if let Some(rate) = self.rate {
            backfill = backfill.rate(rate);
        }
        backfill
    }
}

async fn check_is_captured(log: &LogAdmin, table: &str) -> anyhow::Result<()> {
    let captured = log.status().await?.map(|status| status.captured).unwrap_or_default();
    let is_captured = captured.iter().any(|own| is_called(own, table));
    ensure!(is_captured, "{table:?} is none of the captured tables, {captured:?}");
    Ok(())
}

impl Recover {
    pub async fn run(self) -> anyhow::Result<()> {
        let outbox = self.outbox.choose()?;
        let captures = outbox.log()?.filter(|captures| !captures.is_empty());
        let captures = captures
            .context("these settings capture no table; give the relay's file with --config")?;
        let log = LogAdmin::new(outbox.database()?, outbox.table()?);
        let left_out = log.recover(&captures).await?;
        println!("{}: capturing again; {BIND_READ}", outbox.name());
        println!(
            "A backfill cannot name the rows that went unlogged, so a copy may still have those."
        );
        left_out.iter().for_each(|problem| eprintln!("{problem}"));
        show(&log, None, !self.detach).await?;
        ensure!(left_out.is_empty(), "tables that were not backfilled: {}", left_out.len());
        Ok(())
    }
}

/// Prints a line for each backfill, and if it `waits`, another whenever one has changed.
async fn show(log: &LogAdmin, table: Option<&str>, waits: bool) -> anyhow::Result<()> {
    let (mut shown, mut failed_looks) = (Vec::new(), 0);
    loop {
        let mut all = match log.backfills().await {
            Ok(all) => all,
            Err(_) if !shown.is_empty() && failed_looks < MOST_FAILED_LOOKS => {
                failed_looks += 1;
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            }
            Err(error) => {
                return Err(error)
                    .context("cannot read the progress; a backfill goes on without this command");
            }
        };
        all.retain(|status| table.is_none_or(|typed| is_called(&status.table, typed)));
        if all.is_empty() {
            ensure!(shown.is_empty(), "it was cancelled");
            println!("there is no backfill");
        }
        let lines: Vec<_> = all.iter().map(ToString::to_string).collect();
        for line in lines.iter().filter(|line| !shown.contains(*line)) {
            println!("{line}");
        }
        shown = lines;
        failed_looks = 0;

        if !waits {
            return Ok(());
        }
        let is_any = |state| all.iter().any(|status| status.state == state);
        if !is_any(BackfillState::Running) {
            ensure!(!is_any(BackfillState::Paused), "it is paused; --resume goes on");
            ensure!(all.iter().all(|status| status.problem.is_none()), "see `surehop outbox list`");
            return Ok(());
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn is_called(table: &str, typed: &str) -> bool {
    let (own, typed) = (table.to_lowercase(), typed.trim().to_lowercase());
    own == typed || own.ends_with(&format!(".{typed}"))
}
