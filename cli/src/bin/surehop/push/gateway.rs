//! Whose fault it is when the answer may be that of something in front of the worker.
//!
//! A proxy's 502 or a stale token's 401 meets every message, but a message can also cause them. So such an
//! answer counts against a message only if another has got through since its last one. A 404 or a redirect
//! is more often the worker's own word, and so it must first have met several messages in a row.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use reqwest::StatusCode;
use surehop_consumer::{Delivery, Raw};

use super::MOST_REMEMBERED;

const SEVERAL: usize = 5;

#[derive(Default)]
pub struct Gateway(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    successes: u64,
    /// For each message, how many successes there had been when it was last turned away.
    turned_away: HashMap<i64, u64>,
    /// The last status, and up to `SEVERAL` of the messages that have got it in a row.
    run: (StatusCode, HashSet<i64>),
}

/// How many messages must get this status in a row before it is taken to meet all.
fn evidence_needed(status: StatusCode) -> Option<usize> {
    match status.as_u16() {
        // From 520, a CDN says that it cannot reach what is behind it.
        401 | 407 | 502 | 504 | 511 | 520..=530 => Some(1),
        300..=399 | 403..=405 | 408 | 410 | 421 | 426 | 501 | 505 => Some(SEVERAL),
        _ => None,
    }
}

impl Gateway {
    /// Notes an answer, and says whether any other message would have got it too.
    pub fn turns_all_away(&self, status: StatusCode, delivery: &Delivery<Raw>) -> bool {
        let Answers { successes, turned_away, run: (last_status, in_a_row) } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *successes += u64::from(status.is_success());
        if std::mem::replace(last_status, status) != status {
            in_a_row.clear();
        }
        let Some(needed) = evidence_needed(status) else { return false };
        let message = delivery.identity();
        if in_a_row.len() < SEVERAL {
            in_a_row.insert(message);
        }
        if turned_away.len() >= MOST_REMEMBERED {
            turned_away.clear();
        }
        let none_got_through =
            turned_away.insert(message, *successes).is_none_or(|then| then == *successes);
        none_got_through && in_a_row.len() >= needed
    }
}
