//! Recent jobs, with their progress and outcome.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use chrono::Utc;
use tracing::warn;

use super::job::{Insist, Job, Outcome};
use super::lock::lock;
use super::record::Record;
use crate::Progress;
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

pub(super) enum NotAdded {
    /// It is this job already.
    Repeated(i64),
    TooMany,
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

    /// The job that the link with this identity has started.
    pub fn started_by(&self, identity: Option<String>) -> Option<Job> {
        let identity = identity?;
        lock(&self.0).by_id.values().find(|job| job.identity.as_ref() == Some(&identity)).cloned()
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

    /// Progress is written before the step that it announces, so that the record of a crash covers
    /// that step.
    pub fn set_progress(&self, id: i64, progress: Progress) {
        let mut jobs = lock(&self.0);
        let Some(job) = jobs.by_id.get_mut(&id) else { return };
        let before = std::mem::replace(&mut job.progress, progress);
        if progress.done + progress.in_doubt > before.done + before.in_doubt {
            jobs.record(id);
        }
    }

    pub fn finish(&self, id: i64, outcome: Outcome, insist: Option<Insist>) {
        let mut jobs = lock(&self.0);
        let Some(job) = jobs.by_id.get_mut(&id) else { return };
        job.outcome = Some(outcome);
        job.ended_at = Some(Utc::now());
        job.insist = insist;
        jobs.record(id);
    }
}

impl Inner {
    fn unfinished(&self) -> impl Iterator<Item = &Job> {
        self.by_id.values().filter(|job| job.outcome.is_none())
    }

    /// Looks and changes each have a limit of their own, so that many looks push no change out.
    fn insert(&mut self, job: Job) {
        let is_look = job.changes_nothing;
        let is_new = self.by_id.insert(job.id, job).is_none();
        let most_kept = if is_look { LOOKS_KEPT } else { CHANGES_KEPT };
        let of_its_kind = || self.by_id.values().filter(|job| job.changes_nothing == is_look);
        if is_new && of_its_kind().count() > most_kept {
            let oldest_finished = of_its_kind().find(|job| job.outcome.is_some());
            if let Some(id) = oldest_finished.map(|job| job.id) {
                self.by_id.remove(&id);
            }
        }
    }

    fn record(&mut self, id: i64) {
        let Some(record) = &mut self.record else { return };
        let Some(job) = self.by_id.get(&id).filter(|job| !job.changes_nothing) else { return };
        if let Err(error) = record.add(job) {
            if self.record_error.is_none() {
                warn!(%error, "cannot write the console's record");
            }
            self.record_error = Some(error.to_string());
        }
    }
}
