use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::Job;
use crate::Consumer;

/// Lets all the suspects of one crash arrive, so that the choice among them is really random.
const GATHER_SUSPECTS: Duration = Duration::from_millis(100);

/// The deliveries that have yet to start. Prefetch bounds it.
pub(super) struct Backlog {
    ordered: bool,
    ready: VecDeque<Job>,
    suspects: Vec<Job>,
    suspects_gathered_at: Instant,
    /// The suspect that follows the last one in its key. A whole key is cleared at a time, so that
    /// only the culprit's key is left when the delivery limit nears.
    next_suspect: Option<usize>,
    /// The first message of a key is parked at this many returns. The broker's own limit would
    /// take the rest of the key with it, as those came back just as often without ever running.
    killer_returns: u32,
    /// A key is here while one of its jobs is ready, running or settling. These wait behind that.
    busy_keys: HashMap<String, VecDeque<Job>>,
}

impl Backlog {
    pub fn new(consumer: &Consumer) -> Self {
        Self {
            ordered: consumer.ordered,
            next_suspect: None,
            killer_returns: consumer
                .queue
                .counted_deliveries()
                .map_or(u32::MAX, |limit| limit.saturating_sub(2)),
            ready: VecDeque::new(),
            suspects: Vec::new(),
            suspects_gathered_at: Instant::now(),
            busy_keys: HashMap::new(),
        }
    }

    fn key<'j>(&self, job: &'j Job) -> Option<&'j String> {
        job.received.message.ordering_key.as_ref().filter(|_| self.ordered)
    }

    pub fn push(&mut self, mut job: Job) {
        if job.suspect && self.suspects.is_empty() {
            self.suspects_gathered_at = Instant::now() + GATHER_SUSPECTS;
        }
        if let Some(key) = self.key(&job) {
            if let Some(waiting) = self.busy_keys.get_mut(key) {
                return waiting.push_back(job);
            }
            self.busy_keys.insert(key.clone(), VecDeque::new());
            job.killer = job.suspect && job.received.returns >= self.killer_returns;
        }
        self.make_ready(job);
    }

    /// Also takes back a job that is to run again, which still holds its key.
    pub fn make_ready(&mut self, job: Job) {
        if job.suspect { self.suspects.push(job) } else { self.ready.push_back(job) }
    }

    /// Lets the job's key go on.
    pub fn finish(&mut self, job: &Job) {
        let Some(key) = self.key(job) else { return };
        match self.busy_keys.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => {
                self.next_suspect =
                    next.suspect.then_some(self.suspects.len()).or(self.next_suspect);
                self.make_ready(next);
            }
            None => drop(self.busy_keys.remove(key)),
        }
    }

    /// When a suspect may start, if there is one. Until none is left, nothing else starts.
    pub fn suspects_from(&self) -> Option<Instant> {
        (!self.suspects.is_empty()).then_some(self.suspects_gathered_at)
    }

    /// Suspects come in random order, so that the culprit does not always die ahead of the rest.
    pub fn pop(&mut self) -> Option<Job> {
        match self.suspects.len() {
            0 => self.ready.pop_front(),
            count => {
                let index = self.next_suspect.take().unwrap_or_else(|| fastrand::usize(..count));
                Some(self.suspects.swap_remove(index))
            }
        }
    }

    /// Gives up all that has not started. The keys of running jobs stay busy.
    pub fn clear(&mut self) -> Vec<Job> {
        self.busy_keys.values_mut().for_each(VecDeque::clear);
        self.next_suspect = None;
        let jobs: Vec<_> = self.ready.drain(..).chain(self.suspects.drain(..)).collect();
        jobs.iter().for_each(|job| self.finish(job));
        jobs
    }
}
