//! Runs a pass over a queue for a command, with its questions, its progress bar and its report.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{anyhow, bail};
use serde_json::json;
use surehop::internal::{Groups, counted, cut_off};
use surehop_consumer::{AdminError, Broker, Filter, Pass, QueueAdmin, Queued, Tally};

use crate::interrupt::Interruptible;
use crate::pick::Pick;
use crate::terminal::{Terminal, groups_table, progress_bar};

/// Some messages of one queue.
pub struct Selection<'a> {
    pub queue: String,
    pub filter: Filter,
    pub pick: &'a Pick,
    pub terminal: &'a Terminal,
    admin: QueueAdmin,
    /// How far the latest pass has come.
    progress: Arc<Mutex<Tally>>,
}

/// What an operator has said yes to. What arrives while the question is open is no part of it.
pub struct Agreed {
    first: u32,
    count: u32,
    filter: Filter,
}

impl Agreed {
    pub fn limit(&self, pass: Pass) -> Pass {
        pass.first(self.first).count(self.count).filter(self.filter.clone())
    }
}

impl<'a> Selection<'a> {
    pub fn new(broker: &Broker, queue: String, pick: &'a Pick, terminal: &'a Terminal) -> Self {
        Self {
            queue,
            filter: pick.filter(),
            pick,
            terminal,
            admin: QueueAdmin::new(broker),
            progress: Arc::default(),
        }
    }

    /// Runs a pass over them, and asks first if giving messages back can harm them.
    pub async fn run(
        &self,
        mut action: impl AsyncFnMut(Pass) -> Result<Tally, AdminError>,
    ) -> anyhow::Result<Tally> {
        let mut until_interrupted = async |pass: Pass| {
            let _interruptible = Interruptible::begin();
            action(pass.stop_when(Interruptible::was_interrupted)).await
        };
        match until_interrupted(self.pass()).await {
            Err(risk @ AdminError::DeliveryLimit { .. }) => {
                self.terminal.accept(&risk.to_string())?;
                Ok(until_interrupted(self.pass().despite_delivery_limit()).await?)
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
        let tally = self.run(action).await.map_err(|error| {
            match *self.progress.lock().unwrap_or_else(PoisonError::into_inner) {
                Tally { done: 0, in_doubt: 0, .. } => error,
                Tally { done, in_doubt, .. } => {
                    anyhow!("{error}; {}", cut_off(done.into(), in_doubt.into()))
                }
            }
        })?;
        let queue = &self.queue;
        let reported = self
            .terminal
            .report(&tally, || format!("{done} {} of {} in {queue}", tally.done, tally.depth));
        if let Some(failure) = &tally.failure {
            let progress = cut_off(tally.done.into(), tally.in_doubt.into());
            bail!("{} failed and stay in {queue}; the first: {failure}; {progress}", tally.failed);
        }
        if tally.stopped {
            bail!("it was stopped; the rest stay in {queue}");
        }
        if tally.done == 0 && !self.pick.ids().is_empty() {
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
        let agreed = self.agree(|messages| format!("this deletes {messages} for good")).await?;
        self.change("deleted", async |pass| agreed.limit(pass).remove().await).await
    }

    /// Asks the question that `consequence` makes of the messages' count and filter.
    pub async fn agree(&self, consequence: impl FnOnce(&str) -> String) -> anyhow::Result<Agreed> {
        let depth = depth(&self.admin, &self.queue).await?;
        let first = self.pick.first.unwrap_or(depth).min(depth);
        let mut agreed = Agreed {
            first,
            count: self.pick.count.unwrap_or(first).min(first),
            filter: self.filter.clone(),
        };
        // This costs a pass, so it is left out where nobody would answer and the depth is the count.
        if !self.terminal.yes && (self.filter != Filter::new() || std::io::stdin().is_terminal()) {
            let mut hashes = Vec::new();
            let mut note = |queued: Queued| {
                hashes.push(queued.hash());
                Ok(())
            };
            let tally = self.run(async |pass| pass.first(first).look(&mut note).await).await?;
            anyhow::ensure!(!tally.stopped, "it was stopped, and nothing was changed");
            agreed =
                Agreed { first: u32::MAX, count: tally.done, filter: Filter::new().among(hashes) };
        }
        let messages = counted(agreed.count.into(), "message");
        self.terminal.agree(&consequence(&format!(
            "the {messages} in {}{}",
            self.queue,
            self.pick.in_words()
        )))?;
        Ok(agreed)
    }

    fn pass(&self) -> Pass {
        let (bar, progress) = (progress_bar(Some(0)), self.progress.clone());
        let pass =
            self.admin.pass(&self.queue).filter(self.filter.clone()).on_progress(move |tally| {
                bar.set_length(tally.depth.into());
                bar.set_position(tally.seen.into());
                *progress.lock().unwrap_or_else(PoisonError::into_inner) = tally.clone();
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
