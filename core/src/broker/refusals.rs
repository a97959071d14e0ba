//! The broker closes a channel, and logs an error, each time that it is asked for a destination
//! that is missing or forbidden. So an answer that keeps coming is believed for a moment.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::topology::Destination;

/// Whoever fails once or twice, and then mends the cause, is never told old news.
const BELIEVED_AFTER: u32 = 3;
const BELIEVED_FOR: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 10_000;

/// The destinations that the broker has lately refused.
#[derive(Debug, Default)]
pub struct Refusals(Mutex<HashMap<Destination, Repeated>>);

/// Why a destination takes no message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// It does not exist.
    Missing,
    /// This login may not publish to it, in the broker's words.
    Forbidden(String),
}

#[derive(Debug)]
struct Repeated {
    refusal: Refusal,
    times: u32,
    last: Instant,
}

impl Refusals {
    /// Notes an answer of the broker's.
    pub fn note(&self, destination: Destination, refusal: Refusal) {
        let mut known = self.lock();
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        let earlier = known.get(&destination).filter(|old| old.last.elapsed() < FORGOTTEN_AFTER);
        let times = earlier.map_or(1, |earlier| earlier.times.saturating_add(1));
        known.insert(destination, Repeated { refusal, times, last: Instant::now() });
    }

    /// The answer, if the broker need not be asked again yet.
    pub fn recall(&self, destination: &Destination) -> Option<Refusal> {
        let is_believed = |known: &&Repeated| {
            known.times >= BELIEVED_AFTER && known.last.elapsed() < BELIEVED_FOR
        };
        self.lock().get(destination).filter(is_believed).map(|known| known.refusal.clone())
    }

    /// For when the destination may just have been declared.
    pub(super) fn forget(&self, destination: &Destination) {
        self.lock().remove(destination);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Destination, Repeated>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
