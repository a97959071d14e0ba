//! Actions on the messages that wait in a queue. Each is one pass over it.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use surehop_consumer::{AdminError, Broker, Filter, Pass, Queued, Tally};
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::controls::{Controls, Progress};
use super::error::ActionError;
use super::report::{Ending, Figures, Report};
use super::work::{Attempt, Count, Look, Reach, Verb, Work, for_good, so_many};
use crate::Deployment;
use crate::internal::{Groups, counted, cut_off, without_time};

/// How often an action that waits for its turn asks whether it is stopped.
const STOP_CHECK: Duration = Duration::from_millis(100);

/// Which messages of a queue an [`Action`](crate::Action) takes. They meet every condition.
#[derive(Debug, Clone)]
#[must_use]
pub struct Messages {
    queue: String,
    ids: Vec<String>,
    /// Boxed, as it would make every action large.
    filter: Box<Filter>,
    /// A filter cannot be read back, so whoever builds one may say what it picks.
    filter_in_words: Option<String>,
    /// What a list calls each of them, such as "dead letter".
    noun: Option<&'static str>,
    /// The hashes of those that were ticked in a list.
    ticked: Option<Vec<i64>>,
    first: u32,
    count: u32,
}

/// What an [`Action`](crate::Action) does to messages.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum MessageChange {
    /// Sends dead letters back to the queue that they failed in, with a fresh allowance of retries.
    Replay,
    /// Replays only the first of them, with this body and a new id.
    Edit(Vec<u8>),
    /// Deletes them.
    Drop,
    /// Moves them to the end of another queue.
    Move {
        /// The broker of that queue.
        broker: Broker,
        /// It must exist.
        queue: String,
    },
    /// Copies them to a new file, as JSON Lines.
    Export(PathBuf),
    /// The same, and takes each out of the queue once its line is on disk.
    ExportAndRemove(PathBuf),
}

impl Messages {
    /// All that wait in this queue and its partitions.
    pub fn in_queue(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            ids: Vec::new(),
            filter: Box::default(),
            filter_in_words: None,
            noun: None,
            ticked: None,
            first: u32::MAX,
            count: u32::MAX,
        }
    }

    /// Those with this message id or fingerprint, or one given before. It is a failure if there
    /// is none.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.ids.push(id.into());
        self
    }

    /// Those that this filter picks, in place of one given before.
    pub fn matching(mut self, filter: Filter) -> Self {
        *self.filter = filter;
        self
    }

    /// Among the first so many in the queue.
    pub fn first(mut self, messages: u32) -> Self {
        self.first = messages;
        self
    }

    /// No more than so many.
    pub fn count(mut self, messages: u32) -> Self {
        self.count = messages;
        self
    }

    /// Says what the filter picks, such as ` mentioning “order 7”`.
    #[doc(hidden)]
    pub fn described_as(mut self, words: String) -> Self {
        self.filter_in_words = Some(words);
        self
    }

    pub(crate) fn called(mut self, noun: &'static str) -> Self {
        self.noun = Some(noun);
        self
    }

    pub(crate) fn ticked(mut self, hashes: Vec<i64>) -> Self {
        self.ticked = Some(hashes);
        self
    }

    pub(crate) fn queue(&self) -> &str {
        &self.queue
    }

    /// Their hashes, if they are named by those.
    pub(crate) fn hashes(&self) -> Option<Vec<i64>> {
        match self.only_id() {
            Some(id) => Some(vec![hash_in(id)?]),
            None => self.ticked.clone(),
        }
    }

    fn only_id(&self) -> Option<&str> {
        match &self.ids[..] {
            [id] if self.count == 1 => Some(id),
            _ => None,
        }
    }

    fn in_words(&self, count: Option<u64>) -> String {
        let queue = &self.queue;
        if let Some(id) = self.only_id().filter(|_| count != Some(0)) {
            return format!("message {id} in {queue}");
        }
        let noun = self.noun.unwrap_or("message");
        let most = self.count.min(self.first);
        let messages = match (&self.ticked, count) {
            (Some(ticked), _) => so_many(Some(ticked.len() as u64), &format!("ticked {noun}")),
            (None, None) if most < u32::MAX => {
                format!("up to {}", so_many(Some(most.into()), noun))
            }
            (None, Some(_)) if self.noun.is_none() => format!("the {}", so_many(count, noun)),
            (None, count) => so_many(count, noun),
        };
        let mut words = format!("{messages} in {queue}");
        if !self.ids.is_empty() {
            words += &format!(" with the id “{}”", self.ids.join("” or “"));
        }
        match &self.filter_in_words {
            Some(described) => words += described,
            None if *self.filter != Filter::new() => words += " that match the filter",
            None => {}
        }
        words
    }

    /// A pass over them. No other pass of this deployment takes their queue while the guard lives.
    #[doc(hidden)]
    pub async fn pass(
        &self,
        deployment: &Deployment,
        controls: &Controls,
    ) -> Result<(Pass, OwnedMutexGuard<()>), ActionError> {
        let admin = deployment.queue_admin().ok_or(ActionError::NoBroker)?;
        let turn = self.turn(deployment, controls).await?;
        let filter = self.ids.iter().fold(Filter::clone(&self.filter), Filter::id);
        let (reporter, stopper) = (controls.clone(), controls.clone());
        let mut pass = admin
            .pass(&self.queue)
            .filter(filter)
            .first(self.first)
            .count(self.count)
            .on_progress(move |tally| reporter.report(progress_of(tally)))
            .stop_when(move || stopper.is_stopped());
        if let Some(ticked) = &self.ticked {
            pass = only(pass, ticked);
        }
        if controls.despite_delivery_limit {
            pass = pass.despite_delivery_limit();
        }
        Ok((pass, turn))
    }

    async fn turn(
        &self,
        deployment: &Deployment,
        controls: &Controls,
    ) -> Result<OwnedMutexGuard<()>, ActionError> {
        let began = Instant::now();
        let mut turn = pin!(deployment.turns.take(&self.queue));
        loop {
            match timeout(STOP_CHECK, &mut turn).await {
                Ok(turn) => return Ok(turn),
                Err(_) if controls.is_stopped() => return Err(ActionError::Stopped),
                Err(_) if began.elapsed() > controls.longest_wait => {
                    return Err(ActionError::Busy(self.queue.clone()));
                }
                Err(_) => {}
            }
        }
    }
}

/// The hash that a fingerprint stands for.
pub(crate) fn hash_in(fingerprint: &str) -> Option<i64> {
    u64::from_str_radix(fingerprint.strip_prefix('@')?, 16).ok().map(u64::cast_signed)
}

/// Makes a pass take these messages, wherever they are in the queue, and no others.
fn only(pass: Pass, hashes: &[i64]) -> Pass {
    let filter = Filter::new().among(hashes.iter().copied());
    pass.filter(filter).first(u32::MAX).count(hashes.len() as u32)
}

fn progress_of(tally: &Tally) -> Progress {
    Progress {
        seen: tally.seen.into(),
        total: tally.depth.into(),
        done: tally.done.into(),
        in_doubt: tally.in_doubt.into(),
    }
}

impl MessageChange {
    async fn apply(&self, pass: Pass) -> Result<Tally, AdminError> {
        match self {
            Self::Replay => pass.replay().await,
            Self::Edit(body) => pass.replay_edited(body.clone()).await,
            Self::Drop => pass.remove().await,
            Self::Move { broker, queue } => pass.move_to(broker, queue).await,
            Self::Export(file) => pass.export(file).await,
            Self::ExportAndRemove(file) => pass.export_and_remove(file).await,
        }
    }
}

pub(super) struct OnMessages<'a> {
    pub messages: &'a Messages,
    pub change: &'a MessageChange,
}

impl OnMessages<'_> {
    /// Runs the pass. If that fails after a change, the error says how far it had come.
    async fn change(&self, pass: Pass, controls: &Controls) -> Result<Tally, ActionError> {
        let latest = Arc::new(Mutex::new(Progress::default()));
        let (noted, reporter) = (latest.clone(), controls.clone());
        let pass = pass.on_progress(move |tally| {
            let progress = progress_of(tally);
            *noted.lock().unwrap_or_else(PoisonError::into_inner) = progress;
            reporter.report(progress);
        });
        self.change.apply(pass).await.map_err(|error| {
            let progress = *latest.lock().unwrap_or_else(PoisonError::into_inner);
            if progress.done + progress.in_doubt == 0 {
                return error.into();
            }
            let reason = format!("{error}; {}", cut_off(progress.done, progress.in_doubt));
            ActionError::CutOff { progress, reason }
        })
    }

    fn remarks(&self, tally: &Tally) -> String {
        let mut remarks = without_time(tally.without_time);
        let replays = matches!(self.change, MessageChange::Replay | MessageChange::Edit(_));
        if replays && tally.over_a_day_old > 0 {
            remarks += &format!(
                " ({} over a day old: if a duplicate was handled longer ago than the consumer's \
                 retention, surehop cannot know, and it runs again)",
                tally.over_a_day_old
            );
        }
        remarks
    }

    fn ending(&self, tally: &Tally) -> Ending {
        let Messages { queue, ids, .. } = self.messages;
        if let Some(failure) = &tally.failure {
            let failed = tally.failed;
            let so_far = cut_off(tally.done.into(), tally.in_doubt.into());
            Ending::Failed(format!(
                "{failed} failed and stay in {queue}; the first: {failure}; {so_far}"
            ))
        } else if tally.stopped {
            Ending::Stopped
        } else if tally.done == 0 && !ids.is_empty() {
            Ending::Failed(format!("no waiting message in {queue} matches"))
        } else {
            Ending::Done
        }
    }
}

impl Work for OnMessages<'_> {
    fn verb(&self) -> Verb {
        match self.change {
            MessageChange::Replay => Verb::new("Replay", "replayed"),
            MessageChange::Edit(_) => Verb::new("Edit and replay", "edited and replayed"),
            MessageChange::Drop => Verb::new("Drop", "deleted"),
            MessageChange::Move { .. } => Verb::new("Move", "moved"),
            MessageChange::Export(_) => Verb::new("Export", "exported"),
            MessageChange::ExportAndRemove(_) => {
                Verb::new("Export and remove", "exported and removed")
            }
        }
    }

    fn object(&self, count: Option<u64>) -> String {
        let messages = self.messages.in_words(count);
        match self.change {
            MessageChange::Move { queue, .. } => format!("{messages} to {queue}"),
            _ => messages,
        }
    }

    fn loss(&self) -> Option<String> {
        match self.change {
            MessageChange::Drop => for_good(),
            MessageChange::Edit(body) => {
                let size = counted(body.len() as u64, "byte");
                Some(format!(" with a new body of {size}, and delete the original"))
            }
            MessageChange::ExportAndRemove(file) => {
                Some(format!(", so that {} has the only copy", file.display()))
            }
            MessageChange::Replay | MessageChange::Move { .. } | MessageChange::Export(_) => None,
        }
    }

    fn reach(&self) -> Reach {
        if self.messages.only_id().is_some() {
            Reach::One
        } else if self.messages.ticked.is_some() {
            Reach::Listed
        } else {
            Reach::Matching
        }
    }

    fn count<'a>(
        &'a self,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Count> {
        Box::pin(async move {
            let (mut pass, _turn) = self.messages.pass(deployment, controls).await?;
            if let MessageChange::Edit(_) = self.change {
                pass = pass.count(1);
            }
            let mut hashes = Vec::new();
            let mut groups = Groups::default();
            let note = |queued: Queued| {
                hashes.push(queued.hash());
                groups.add(queued.group(), queued.since());
                Ok(())
            };
            let tally = pass.look(note).await?;
            if tally.stopped {
                return Err(ActionError::Stopped);
            }
            let look = Look { depth: tally.depth, without_time: tally.without_time, groups };
            Ok(Count { look: Some(look), remark: self.remarks(&tally), ids: hashes })
        })
    }

    fn run<'a>(
        &'a self,
        counted: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report> {
        Box::pin(async move {
            let (mut pass, _turn) = self.messages.pass(deployment, controls).await?;
            if let Some(hashes) = counted {
                pass = only(pass, hashes);
            }
            if let Some(rate) = controls.pace {
                pass = pass.limit(rate);
            }
            let tally = self.change(pass, controls).await?;
            let wanted = match counted.or(self.messages.ticked.as_deref()) {
                Some(hashes) => hashes.len() as u64,
                None => u64::from(tally.done) + u64::from(tally.failed),
            };
            let (changed, queue) = (self.verb().past, &self.messages.queue);
            Ok(Report {
                done: tally.done.into(),
                wanted,
                ending: self.ending(&tally),
                summary: format!(
                    "{changed} {} of {} in {queue}{}",
                    tally.done,
                    tally.depth,
                    self.remarks(&tally)
                ),
                figures: Figures::Pass(tally),
            })
        })
    }
}
