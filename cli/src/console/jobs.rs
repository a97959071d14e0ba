//! Recent orders, with their progress and outcome.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use askama::Template;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::format::{number, with_field};
use super::lock::lock;
use super::order::Order;
use super::params::local;
use super::record::Record;
use crate::internal::cut_off;

pub(super) const CHANGES_KEPT: usize = 1000;
const LOOKS_KEPT: usize = 100;
const MOST_UNFINISHED: usize = 8;

#[derive(Default)]
pub(super) struct Jobs(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    by_id: BTreeMap<i64, Job>,
    record: Option<Record>,
    record_error: Option<String>,
}

/// An order that was accepted. It renders as a banner, and is a line of the record.
#[derive(Clone, Template, Serialize, Deserialize)]
#[template(path = "job.html")]
pub(super) struct Job {
    #[serde(rename = "job")]
    pub id: i64,
    pub what: String,
    pub who: String,
    pub started_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    pub progress: Progress,
    /// `None` while it waits or runs.
    pub outcome: Option<Outcome>,
    queue: Option<String>,
    home: String,
    identity: Option<String>,
    /// Such a job is not recorded.
    #[serde(skip)]
    changes_nothing: bool,
    /// The same order, for an operator who accepts the risk that stopped it.
    #[serde(skip)]
    insist: Option<Order>,
    #[serde(skip)]
    pub stop: CancellationToken,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub seen: u64,
    pub total: u64,
    pub done: u64,
    pub in_doubt: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Done(String),
    Stopped(String),
    Failed(String),
}

pub(super) enum NotAdded {
    /// It is this job already.
    Repeated(i64),
    TooMany,
}

impl Job {
    pub fn new(order: &Order, count: Option<u64>, who: String, stop: CancellationToken) -> Self {
        Self {
            id: 0,
            what: order.describe_with(count),
            who,
            started_at: Utc::now(),
            ended_at: None,
            progress: Progress::default(),
            outcome: None,
            queue: order.queue.clone(),
            home: order.home(),
            identity: order.identity(),
            changes_nothing: order.is_read_only(),
            insist: None,
            stop,
        }
    }

    /// To its list, with its banner above that.
    pub fn link(&self) -> String {
        with_field(local(&self.home).unwrap_or("/"), "job", self.id)
    }

    /// A look that is under way will do for another like it.
    fn stands_for(&self, new: &Self) -> bool {
        let is_like = self.changes_nothing
            && self.outcome.is_none()
            && (&self.what, &self.home) == (&new.what, &new.home);
        (is_like && new.changes_nothing)
            || (new.identity.is_some() && self.identity == new.identity)
    }
}

impl Jobs {
    pub fn recorded_in(path: &Path) -> io::Result<Self> {
        let mut jobs = Inner::default();
        jobs.record = Some(Record::open(path, |job| jobs.insert(job))?);
        let unfinished = Vec::from_iter(jobs.unfinished().map(|job| (job.id, job.progress)));
        let jobs = Self(Mutex::new(jobs));
        for (id, Progress { done, in_doubt, .. }) in unfinished {
            let text = format!("the console ended before it did; {}", cut_off(done, in_doubt));
            jobs.finish(id, Outcome::Failed(text), None);
        }
        Ok(jobs)
    }

    pub fn get(&self, id: i64) -> Option<Job> {
        lock(&self.0).by_id.get(&id).cloned()
    }

    /// The job that this very order has started.
    pub fn started_by(&self, order: &Order) -> Option<Job> {
        let identity = Some(order.identity()?);
        lock(&self.0).by_id.values().find(|job| job.identity == identity).cloned()
    }

    pub fn running_on(&self, queue: &str) -> Option<Job> {
        lock(&self.0).unfinished().find(|job| job.queue.as_deref() == Some(queue)).cloned()
    }

    pub fn newest_first(&self) -> Vec<Job> {
        lock(&self.0).by_id.values().rev().cloned().collect()
    }

    /// Why jobs would not outlive the process.
    pub fn record_problem(&self) -> Option<String> {
        let jobs = lock(&self.0);
        match (&jobs.record, &jobs.record_error) {
            (None, _) => {
                Some("The console has no file for it. Start it with --record FILE.".into())
            }
            (Some(_), error) => {
                error.as_ref().map(|error| format!("Its file could not be written: {error}"))
            }
        }
    }

    /// Gives the job its id.
    pub fn add(&self, mut job: Job) -> Result<Job, NotAdded> {
        let mut jobs = lock(&self.0);
        if let Some(earlier) = jobs.by_id.values().find(|earlier| earlier.stands_for(&job)) {
            return Err(NotAdded::Repeated(earlier.id));
        }
        if jobs.unfinished().count() >= MOST_UNFINISHED {
            return Err(NotAdded::TooMany);
        }
        job.id = jobs.by_id.last_key_value().map_or(1, |(newest, _)| newest.saturating_add(1));
        jobs.insert(job.clone());
        jobs.record(job.id);
        Ok(job)
    }

    /// It is on record before the step that it announces.
    pub fn set_progress(&self, id: i64, progress: Progress) {
        let mut jobs = lock(&self.0);
        let Some(job) = jobs.by_id.get_mut(&id) else { return };
        let before = std::mem::replace(&mut job.progress, progress);
        if progress.done + progress.in_doubt > before.done + before.in_doubt {
            jobs.record(id);
        }
    }

    pub fn finish(&self, id: i64, outcome: Outcome, insist: Option<Order>) {
        let mut jobs = lock(&self.0);
        let Some(job) = jobs.by_id.get_mut(&id) else { return };
        (job.outcome, job.ended_at, job.insist) = (Some(outcome), Some(Utc::now()), insist);
        jobs.record(id);
    }
}

impl Inner {
    fn unfinished(&self) -> impl Iterator<Item = &Job> {
        self.by_id.values().filter(|job| job.outcome.is_none())
    }

    /// Looks never push changes out.
    fn insert(&mut self, job: Job) {
        let (is_look, is_new) = (job.changes_nothing, !self.by_id.contains_key(&job.id));
        self.by_id.insert(job.id, job);
        let alike = || self.by_id.values().filter(|job| job.changes_nothing == is_look);
        if is_new && alike().count() > if is_look { LOOKS_KEPT } else { CHANGES_KEPT } {
            let oldest = alike().find(|job| job.outcome.is_some()).map(|job| job.id);
            self.by_id.retain(|id, _| Some(*id) != oldest);
        }
    }

    fn record(&mut self, id: i64) {
        let job = self.by_id.get(&id).filter(|job| !job.changes_nothing);
        if let (Some(record), Some(job)) = (&mut self.record, job)
            && let Err(error) = record.add(job)
            && self.record_error.replace(error.to_string()).is_none()
        {
            warn!(%error, "cannot write the console's record");
        }
    }
}
