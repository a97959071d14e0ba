//! What this process knows of messages that went back to the broker with no count to show for it.
//! Without that, one that outlasts the broker's ack timeout would start afresh for ever.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Job;

const MOST_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Tries(Mutex<HashMap<i64, Tried>>);

struct Tried {
    retries: u32,
    overran: Option<Duration>,
}

impl Tries {
    /// Keeps the job's retries, and after how long the broker took it from its handler, if it did.
    pub fn remember(&self, job: &Job, overran: Option<Duration>) {
        let mut tries = self.lock();
        if tries.len() >= MOST_REMEMBERED {
            tries.clear();
        }
        tries.insert(job.received.identity(), Tried { retries: job.retries, overran });
    }

    /// Lets a delivery go on where the last one of its message ended.
    pub fn recall(&self, job: &mut Job) {
        if !job.received.redelivered || self.lock().is_empty() {
            return;
        }
        let identity = job.received.identity();
        if let Some(tried) = self.lock().get(&identity) {
            (job.retries, job.overran) = (job.retries.max(tried.retries), tried.overran);
            job.is_remembered = true;
        }
    }

    /// For a job that is settled.
    pub fn forget(&self, job: &Job) {
        if job.is_remembered {
            self.lock().remove(&job.received.identity());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, Tried>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
