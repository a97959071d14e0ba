//! Whose fault it is when the answer may be that of something in front of the worker.
//!
//! A proxy's 502 or a stale token's 401 meets every message, but a message can also cause them. So
//! such an answer counts against a message only if another has got through since its last one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use reqwest::StatusCode;
use surehop_consumer::{Delivery, Raw};

use super::{MOST_REMEMBERED, identity};

const MAY_MEET_ALL: [StatusCode; 4] = [
    StatusCode::UNAUTHORIZED,
    StatusCode::PROXY_AUTHENTICATION_REQUIRED,
    StatusCode::BAD_GATEWAY,
    StatusCode::GATEWAY_TIMEOUT,
];

#[derive(Default)]
pub struct Gateway {
    successes: AtomicU64,
    /// For each message, how many successes there had been when it was last turned away.
    turned_away: Mutex<HashMap<i64, u64>>,
}

impl Gateway {
    /// Notes an answer, and says whether any other message would have got it too.
    pub fn turns_all_away(&self, status: StatusCode, delivery: &Delivery<Raw>) -> bool {
        let successes = self.successes.fetch_add(status.is_success().into(), Relaxed);
        if !MAY_MEET_ALL.contains(&status) {
            return false;
        }
        let mut turned_away = self.turned_away.lock().unwrap_or_else(PoisonError::into_inner);
        if turned_away.len() >= MOST_REMEMBERED {
            turned_away.clear();
        }
        turned_away.insert(identity(delivery), successes).is_none_or(|then| then == successes)
    }
}
