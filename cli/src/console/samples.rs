//! The dead letters that the latest looks saw. Pages show these, so that viewing one takes no
//! message from a queue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use surehop_consumer::Queued;

use super::lock::lock;
use super::order::Order;
use crate::internal::{Detail, address};

pub(super) const SAMPLE_SIZE: u32 = 1000;
const SAMPLES_KEPT: usize = 4;

#[derive(Default)]
pub(super) struct Samples {
    newest_first: Mutex<VecDeque<Sample>>,
}

#[derive(Clone)]
pub(super) struct Sample {
    pub queue: String,
    pub depth: u32,
    pub taken_at: DateTime<Utc>,
    pub letters: Vec<Arc<Letter>>,
    /// Whether the operator has accepted that each pass counts towards a delivery limit.
    pub despite_limit: bool,
}

pub(super) struct Letter {
    pub fingerprint: String,
    pub id: String,
    pub address: String,
    pub group: String,
    pub since: Option<DateTime<Utc>>,
    pub detail: Detail,
}

impl Letter {
    pub fn new(queued: &Queued) -> Self {
        let message = queued.message();
        let mut detail = Detail::of_message(queued);
        if detail.reason.is_empty() {
            detail.reason = queued.reason().to_owned();
        }
        Self {
            fingerprint: queued.fingerprint(),
            id: message.id.clone(),
            address: address(&message.exchange, &message.routing_key),
            group: queued.group(),
            since: queued.since(),
            detail,
        }
    }

    pub fn searchable_texts(&self) -> impl Iterator<Item = &str> {
        let Detail { reason, headers, body, .. } = &self.detail;
        let header_values = headers.iter().map(|(_, value)| value);
        [&self.id, &self.address, reason, body].into_iter().chain(header_values).map(String::as_str)
    }
}

impl Samples {
    pub fn get(&self, queue: &str) -> Option<Sample> {
        lock(&self.newest_first).iter().find(|sample| sample.queue == queue).cloned()
    }

    pub fn letter(&self, queue: &str, fingerprint: &str) -> Option<Arc<Letter>> {
        let samples = lock(&self.newest_first);
        let sample = samples.iter().find(|sample| sample.queue == queue)?;
        sample.letters.iter().find(|letter| letter.fingerprint == fingerprint).cloned()
    }

    pub fn was_taken_despite_limit(&self, queue: &str) -> bool {
        lock(&self.newest_first).iter().any(|sample| sample.queue == queue && sample.despite_limit)
    }

    /// Replaces the earlier sample of the same queue.
    pub fn keep(&self, sample: Sample) {
        let mut samples = lock(&self.newest_first);
        samples.retain(|earlier| earlier.queue != sample.queue);
        samples.push_front(sample);
        samples.truncate(SAMPLES_KEPT);
    }

    pub fn forget(&self, queue: &str) {
        lock(&self.newest_first).retain(|sample| sample.queue != queue);
    }

    /// Takes out the `count` messages that `order` took out of the queue.
    pub fn remove_letters(&self, order: &Order, count: u32) {
        let Some(queue) = &order.queue else { return };
        let mut samples = lock(&self.newest_first);
        let Some(sample) = samples.iter_mut().find(|sample| sample.queue == *queue) else { return };
        let picked = |letter: &mut Arc<Letter>| {
            order.message.as_ref().is_none_or(|fingerprint| *fingerprint == letter.fingerprint)
                && order.group.as_ref().is_none_or(|group| *group == letter.group)
        };
        sample.letters.extract_if(.., picked).take(count as usize).for_each(drop);
        sample.depth = sample.depth.saturating_sub(count);
    }
}
