use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::Attempt;
use crate::received::Received;

/// What a message has been through in its queue. It goes with the message from run to run.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    /// The retries that it has used.
    pub retries: u32,
    /// Its failed runs.
    pub attempts: Vec<Attempt>,
    /// When it was first postponed.
    pub postponed_at: Option<DateTime<Utc>>,
    /// Whether its tenant's rate limit has a slot booked for its next run.
    pub is_booked: bool,
    /// What its failed runs, and the waits after them, have taken in this process.
    pub time_on_retries: Duration,
}

impl History {
    /// As its headers tell it.
    pub fn of(received: &Received) -> Self {
        Self {
            retries: received.retries,
            attempts: received.attempts.clone(),
            postponed_at: received.postponed_at,
            is_booked: received.is_booked,
            time_on_retries: Duration::ZERO,
        }
    }
}
