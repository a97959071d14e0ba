//! The commands that send a captured table's rows.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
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
        let (log, table) =
            (LogAdmin::new(outbox.database()?, outbox.table()?), self.captured.as_deref());
        let changes = [
            (self.pause, BackfillChange::Pause),
            (self.resume, BackfillChange::Resume),
            (self.cancel, BackfillChange::Cancel),
        ];
        match (table, changes.into_iter().find(|(is_asked_for, _)| *is_asked_for)) {
            (Some(table), Some((_, change))) => {
                ensure!(
                    log.change_backfill(table, change).await?,
                    "{table} has no backfill that is running or paused"
                );
            }
            (Some(table), None) if !self.status => {
                let backfill = self.conditions.iter().fold(Backfill::new(table), Backfill::only);
                log.backfill(&self.rate.into_iter().fold(backfill, Backfill::rate)).await?;
                println!("{BIND_READ}");
            }
            (Some(table), None) => {
                let captured =
                    log.status().await?.map(|status| status.captured).unwrap_or_default();
                ensure!(
                    captured.iter().any(|own| is_called(own, table)),
                    "{table:?} is none of the captured tables, {captured:?}"
                );
            }
            (None, _) => {}
        }
        if self.cancel {
            println!("it is cancelled; rows that are in the outbox already still go out");
            return Ok(());
        }
        show(&log, table, !(self.detach || self.status || self.pause)).await
    }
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
        let lines = Vec::from_iter(all.iter().map(ToString::to_string));
        lines.iter().filter(|line| !shown.contains(*line)).for_each(|line| println!("{line}"));
        (shown, failed_looks) = (lines, 0);
        let is_any = |state| all.iter().any(|status| status.state == state);
        match (waits, is_any(BackfillState::Running)) {
            (true, true) => tokio::time::sleep(LOOK_EVERY).await,
            (true, false) if is_any(BackfillState::Paused) => {
                bail!("it is paused; --resume goes on")
            }
            (true, false) if all.iter().any(|status| status.problem.is_some()) => {
                bail!("see `surehop outbox list`")
            }
            _ => return Ok(()),
        }
    }
}

fn is_called(table: &str, typed: &str) -> bool {
    let (own, typed) = (table.to_lowercase(), typed.trim().to_lowercase());
    own == typed || own.ends_with(&format!(".{typed}"))
}
