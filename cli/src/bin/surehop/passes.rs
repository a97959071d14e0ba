//! Runs a pass over a queue for a command, with its questions, its progress bar and its report.

use anyhow::bail;
use serde_json::json;
use surehop::internal::{Groups, counted};
use surehop_consumer::{AdminError, Broker, Filter, Pass, QueueAdmin, Queued, Tally};

use crate::pick::Pick;
use crate::terminal::{Terminal, groups_table, progress_bar};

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
        mut action: impl AsyncFnMut(Pass) -> Result<Tally, AdminError>,
    ) -> anyhow::Result<Tally> {
        match action(self.pass()).await {
            Err(risk @ AdminError::DeliveryLimit { .. }) => {
                self.terminal.accept(&risk.to_string())?;
                Ok(action(self.pass().despite_delivery_limit()).await?)
            }
            result => Ok(result?),
        }
    }

    /// Runs a pass that changes something, and reports it. `done` is a word such as "moved".
    pub async fn change(
        &self,
        done: &str,
        action: impl AsyncFnMut(Pass) -> Result<Tally, AdminError>,
    ) -> anyhow::Result<()> {
        let tally = self.run(action).await?;
        let queue = &self.queue;
        let reported = self
            .terminal
            .report(&tally, || format!("{done} {} of {} in {queue}", tally.done, tally.depth));
        if let Some(failure) = &tally.failure {
            bail!("{} failed and stay in {queue}; the first: {failure}", tally.failed);
        }
        if tally.done == 0 && self.pick.names_ids() {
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
        let value = json!({
            "dry_run": true,
            "depth": tally.depth,
            "matched": tally.done,
            "groups": groups.largest_first(),
        });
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
        let depth = depth(&self.admin, &self.queue).await?;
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
        let pass =
            self.admin.pass(&self.queue).filter(self.filter.clone()).on_progress(move |tally| {
                bar.set_length(tally.depth.into());
                bar.set_position(tally.seen.into());
            });
        self.pick.bound(pass)
    }
}

/// How many messages wait in a queue, which must exist, and in its partitions.
pub async fn depth(admin: &QueueAdmin, queue: &str) -> Result<u32, AdminError> {
    let stats = admin.stats(queue).await?;
    let own = stats.ok_or_else(|| AdminError::NoQueue(queue.to_owned()))?.messages;
    let partitions = admin.partitions(queue).await?;
    Ok(partitions.iter().map(|(_, stats)| stats.messages).fold(own, u32::saturating_add))
}
