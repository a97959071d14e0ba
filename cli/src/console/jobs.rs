//! The record of recent orders, with their progress and outcome.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;

use askama::Template;
use chrono::{DateTime, Utc};

use super::format::number;
use super::lock::lock;
use super::order::Order;

const JOBS_KEPT: usize = 100;
const MOST_UNFINISHED: usize = 8;

#[derive(Default)]
pub(super) struct Jobs {
    newest_first: Mutex<VecDeque<Job>>,
}

/// An order that was accepted. It renders as a banner.
#[derive(Clone, Template)]
#[template(path = "job.html")]
pub(super) struct Job {
    pub id: u64,
    pub order: Order,
    pub by: SocketAddr,
    pub started_at: DateTime<Utc>,
    pub progress: u64,
    pub total: u64,
    /// `None` while it waits or runs.
    pub outcome: Option<Result<String, String>>,
    /// The same order, for an operator who accepts the risk that stopped it.
    pub insist: Option<Order>,
}

pub(super) struct TooManyJobs;

impl Jobs {
    pub fn get(&self, id: u64) -> Option<Job> {
        lock(&self.newest_first).iter().find(|job| job.id == id).cloned()
    }

    pub fn newest_first(&self) -> Vec<Job> {
        lock(&self.newest_first).iter().cloned().collect()
    }

    /// Returns the new job's id.
    pub fn add(&self, order: Order, by: SocketAddr) -> Result<u64, TooManyJobs> {
        let mut jobs = lock(&self.newest_first);
        let unfinished = jobs.iter().filter(|job| job.outcome.is_none()).count();
        if unfinished >= MOST_UNFINISHED {
            return Err(TooManyJobs);
        }
        let id = jobs.front().map_or(1, |newest| newest.id + 1);
        jobs.push_front(Job {
            id,
            order,
            by,
            started_at: Utc::now(),
            progress: 0,
            total: 0,
            outcome: None,
            insist: None,
        });
        jobs.truncate(JOBS_KEPT);
        Ok(id)
    }

    pub fn set_progress(&self, id: u64, progress: u64, total: u64) {
        self.update(id, |job| {
            job.progress = progress;
            job.total = total;
        });
    }

    pub fn finish(&self, id: u64, outcome: Result<String, String>, insist: Option<Order>) {
        self.update(id, |job| {
            job.outcome = Some(outcome);
            job.insist = insist;
        });
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut Job)) {
        if let Some(job) = lock(&self.newest_first).iter_mut().find(|job| job.id == id) {
            change(job);
        }
    }
}
