//! What this process knows of messages that went back to the broker with no count in a header.
//! Without that, a message that outlasts the broker's ack timeout would start afresh for ever.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::delivery::Delivery;
use super::history::History;

const MOST_REMEMBERED: usize = 10_000;

/// By the message's identity.
#[derive(Default)]
pub(super) struct Tries(HashMap<i64, Tried>);

struct Tried {
    retries: u32,
    postponed_at: Option<DateTime<Utc>>,
    overran: Option<Duration>,
}

impl Tries {
    /// `overran` is how long the handler had run, if the broker's ack timeout stopped it.
    pub fn remember(&mut self, delivery: &Delivery, overran: Option<Duration>) {
        if self.0.len() >= MOST_REMEMBERED {
            self.0.clear();
        }
        let History { retries, postponed_at, .. } = delivery.history;
        self.0.insert(delivery.received.identity(), Tried { retries, postponed_at, overran });
    }

    /// Lets a delivery go on where the last one of its message ended.
    pub fn recall(&self, delivery: &mut Delivery) {
        if !delivery.received.redelivered || self.0.is_empty() {
            return;
        }
        if let Some(tried) = self.0.get(&delivery.received.identity()) {
            let history = &mut delivery.history;
            history.retries = history.retries.max(tried.retries);
            history.postponed_at = history.postponed_at.or(tried.postponed_at);
            delivery.overran = tried.overran;
            delivery.is_remembered = true;
        }
    }

    /// For a delivery that is settled.
    pub fn forget(&mut self, delivery: &Delivery) {
        if delivery.is_remembered {
            self.0.remove(&delivery.received.identity());
        }
    }
}
