//! Whose fault a failure is that may come from the worker as a whole, or from something in front of it.
//!
//! A proxy's 502 or a frozen worker meets every message, but a message can also cause either. So once such a
//! trouble seems to meet all, it counts against a message only if another has got through since its last one.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use reqwest::StatusCode;
use surehop_consumer::{Delivery, Raw};

use super::MOST_REMEMBERED;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trouble {
    Status(StatusCode),
    Timeout,
    BrokenConnection,
}

#[derive(Default)]
pub struct Blame(Mutex<Record>);

#[derive(Default)]
struct Record {
    got_through: u64,
    /// For each message, how many had got through when it last met a trouble.
    last_trouble: HashMap<i64, u64>,
    /// The first few messages that have met each trouble since one got through.
    witnesses: HashMap<Trouble, HashSet<i64>>,
}

impl Trouble {
    /// How many messages must meet it before it is taken to meet all. `None` for the worker's own verdict.
    fn witnesses_needed(self) -> Option<usize> {
        let Self::Status(status) = self else { return Some(2) };
        match status.as_u16() {
            // From 520, a CDN says that it cannot reach what is behind it.
            401 | 407 | 502 | 504 | 511 | 520..=530 => Some(1),
            300..=399 | 403..=405 | 408 | 410 | 421 | 426 | 501 | 505 => Some(2),
            _ => None,
        }
    }
}

impl Blame {
    /// The worker has handled a message, or has called it invalid.
    pub fn one_got_through(&self) {
        let mut record = self.record();
        record.got_through += 1;
        record.witnesses.clear();
    }

    /// Notes a trouble, and says whether any other message would have met it too.
    pub fn meets_all(&self, trouble: Trouble, delivery: &Delivery<Raw>) -> bool {
        let Some(needed) = trouble.witnesses_needed() else { return false };
        let message = delivery.identity();
        let Record { got_through, last_trouble, witnesses } = &mut *self.record();
        let witnesses = witnesses.entry(trouble).or_default();
        if witnesses.len() < needed {
            witnesses.insert(message);
        }
        if last_trouble.len() >= MOST_REMEMBERED {
            last_trouble.clear();
        }
        let then = last_trouble.insert(message, *got_through);
        witnesses.len() >= needed && then.is_none_or(|then| then == *got_through)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
