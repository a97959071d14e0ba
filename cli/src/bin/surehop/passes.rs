//! What the commands that go through a queue share: their filters, their bar and their report.

use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Args;
use humantime::parse_duration;
use serde_json::json;
use surehop::internal::{Groups, counted};
use surehop_consumer::{AdminError, Broker, Filter, Pass, QueueAdmin, Queued, Rate, Tally};

use crate::publish::parse_header;
use crate::terminal::{Terminal, groups_table, progress_bar};

#[derive(Args)]
#[command(next_help_heading = "Which messages")]
pub struct Pick {
    /// With this message id or @fingerprint; may be repeated
    #[arg(long, value_parser = not_blank)]
    id: Vec<String>,
    /// With this in their reason, in any letter case, or with this group or cause
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    /// Dead-lettered, or else sent, at least this long ago
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Dead-lettered, or else sent, less than this long ago
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    newer_than: Option<Duration>,
    /// With this header; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// Among the first N in the queue [default: 1000 for a look, else all]
    #[arg(long, value_name = "N")]
    pub first: Option<u32>,
    /// No more than N
    #[arg(long, value_name = "N")]
    pub count: Option<u32>,
    /// Replay or move no more than N in any span of D, such as 100/1s
    #[arg(long, value_name = "N/D", value_parser = parse_limit)]
    limit: Option<Rate>,
}

fn parse_limit(text: &str) -> anyhow::Result<Rate> {
    ensure!(
        text.contains('/'),
        "a limit is a rate, like 100/1s; for a number of messages use --count"
    );
    Ok(text.parse()?)
}

/// A script's unset variable must not turn a filter into "all".
pub fn not_blank(text: &str) -> anyhow::Result<String> {
    ensure!(!text.trim().is_empty(), "it is blank");
    Ok(text.to_owned())
}

impl Pick {
    pub fn filter(&self) -> Filter {
        let mut filter = self.id.iter().fold(Filter::new(), Filter::id);
        filter = self.reason.iter().fold(filter, Filter::reason);
        filter = self.older_than.into_iter().fold(filter, Filter::older_than);
        filter = self.newer_than.into_iter().fold(filter, Filter::newer_than);
        self.header.iter().fold(filter, |filter, (name, value)| filter.header(name, value))
    }

    pub fn is_all(&self) -> bool {
        self.filter() == Filter::new() && self.first.is_none() && self.count.is_none()
    }
}

/// Some messages of one queue.
pub struct Selection<'a> {
    pub queue: String,
    pub filter: Filter,
    pub pick: &'a Pick,
    pub terminal: &'a Terminal,
    admin: QueueAdmin,
}

impl<'a> Selection<'a> {
    pub fn new(broker: &Broker, queue: String, pick: &'a Pick, terminal: &'a Terminal) -> Self {
        Self { queue, filter: pick.filter(), pick, terminal, admin: QueueAdmin::new(broker) }
    }

    /// Runs a pass over them, and asks first if giving messages back can harm them.
    pub async fn run(
        &self,
        mut end: impl AsyncFnMut(Pass) -> Result<Tally, AdminError>,
    ) -> anyhow::Result<Tally> {
        match end(self.pass()).await {
            Err(risk @ AdminError::DeliveryLimit { .. }) => {
                self.terminal.accept(&risk.to_string())?;
                Ok(end(self.pass().despite_delivery_limit()).await?)
            }
            result => Ok(result?),
        }
    }

    /// Runs a pass that changes something, and reports it. `done` is a past participle.
    pub async fn change(
        &self,
        done: &str,
        end: impl AsyncFnMut(Pass) -> Result<Tally, AdminError>,
    ) -> anyhow::Result<()> {
        let (tally, queue) = (self.run(end).await?, &self.queue);
        let reported = self
            .terminal
            .report(&tally, || format!("{done} {} of {} in {queue}", tally.done, tally.depth));
        if let Some(failure) = &tally.failure {
            bail!("{} failed and stay in {queue}; the first: {failure}", tally.failed);
        }
        if tally.done == 0 && !self.pick.id.is_empty() {
            bail!("no waiting message in {queue} matches");
        }
        reported
    }

    pub async fn dry_run(&self, done: &str) -> anyhow::Result<()> {
        let mut groups = Groups::default();
        let mut count = |queued: Queued| {
            groups.add(queued.group(), queued.since());
            Ok(())
        };
        let tally = self.run(async |pass| pass.look(&mut count).await).await?;
        let value = json!({"dry_run": true, "depth": tally.depth, "matched": tally.done, "groups": groups.largest_first()});
        self.terminal.report(value, || {
            format!(
                "{}would have {done} {} of {} in {}",
                groups_table(&groups),
                tally.done,
                tally.depth,
                self.queue
            )
        })
    }

    pub async fn remove(&self, dry_run: bool) -> anyhow::Result<()> {
        if dry_run {
            return self.dry_run("deleted").await;
        }
        let stats = self.admin.stats(&self.queue).await?;
        let depth = stats.ok_or_else(|| AdminError::NoQueue(self.queue.clone()))?.messages;
        let which = if self.pick.is_all() && self.filter == Filter::new() {
            "the"
        } else {
            "those that match among the"
        };
        let messages = counted(depth.into(), "message");
        self.terminal
            .agree(&format!("this deletes {which} {messages} in {} for good", self.queue))?;
        // What arrives while the question is open was not agreed to.
        let first = self.pick.first.unwrap_or(depth).min(depth);
        self.change("deleted", async |pass| pass.first(first).remove().await).await
    }

    fn pass(&self) -> Pass {
        let bar = progress_bar(Some(0));
        let mut pass =
            self.admin.pass(&self.queue).filter(self.filter.clone()).on_progress(move |tally| {
                bar.set_length(tally.depth.into());
                bar.set_position(tally.seen.into());
            });
        pass = self.pick.first.into_iter().fold(pass, Pass::first);
        pass = self.pick.count.into_iter().fold(pass, Pass::count);
        self.pick.limit.into_iter().fold(pass, Pass::limit)
    }
}
