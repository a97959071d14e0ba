//! One delivery, from its arrival until it is acked, rejected or handed back.

use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::Blame;
use tokio::time::Instant;

use super::history::History;
use super::messages::{CopyTo, Id, RunEnd, Work};
use crate::received::Received;

/// In ordered mode, a delivery in any state keeps the later ones of its key `BehindKey`.
#[derive(Debug)]
pub(super) enum State {
    /// An earlier delivery of its ordering key is not settled, or a barrier holds it back.
    BehindKey,
    /// It waits for a free handler.
    Ready,
    /// It may be what killed an earlier consumer, so it waits to run alone.
    Suspect,
    /// It came before the end of its delay, and waits a moment for that.
    Early { until: Instant },
    /// Its task waits at a gate, or runs the handler.
    Running,
    /// It has run, and its claim in Redis is being marked as done, or freed.
    EndingClaim { end: RunEnd, blame: Blame },
    /// It has failed, and stays in this process until its next try.
    Resting { until: Instant },
    /// Its retry or its dead letter awaits the broker's confirm, or its held copy the database's.
    Copying(CopyTo),
    /// It is dead-lettered, and the user's hook runs.
    Announcing { then: Settlement },
    /// It goes back to the queue when the channel closes.
    GivenUp,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Settlement {
    Ack,
    /// Leaves it to the broker to dead-letter.
    Reject,
}

impl State {
    /// Whether it is past its run, and awaits the answer to a command.
    pub fn is_settling(&self) -> bool {
        matches!(self, Self::EndingClaim { .. } | Self::Copying(_) | Self::Announcing { .. })
    }

    /// Whether nothing outside the dispatcher works on it.
    pub fn is_waiting(&self) -> bool {
        !matches!(self, Self::Running) && !self.is_settling()
    }

    /// When it ends by itself, if it does.
    pub fn alarm(&self) -> Option<Instant> {
        match *self {
            Self::Early { until } | Self::Resting { until } => Some(until),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Delivery {
    pub state: State,
    /// It means something only on the channel that delivered it.
    pub tag: u64,
    pub received: Arc<Received>,
    pub history: History,
    pub arrived_at: Instant,
    /// When its turn last came, or else when it arrived.
    pub last_turn_at: Instant,
    /// When its last run failed.
    pub failed_at: Option<Instant>,
    /// When its delay ends, if it came before that.
    pub not_before: Option<Instant>,
    /// Whether it has yet to run alone.
    pub is_suspect: bool,
    /// Whether it is taken to kill its consumers, and is dead-lettered without a further run.
    pub is_poison: bool,
    /// If the broker's ack timeout ended the message's last run: how long that had lasted.
    pub overran: Option<Duration>,
    /// Whether `Tries` has an entry for its message.
    pub is_remembered: bool,
}

impl Delivery {
    pub fn new(tag: u64, received: Arc<Received>, now: Instant) -> Self {
        Self {
            history: History::of(&received),
            state: State::BehindKey,
            tag,
            arrived_at: now,
            last_turn_at: now,
            failed_at: None,
            not_before: (!received.early_by.is_zero()).then(|| now + received.early_by),
            is_suspect: received.is_suspect(),
            is_poison: false,
            overran: None,
            is_remembered: false,
            received,
        }
    }

    pub fn delay_left(&self, now: Instant) -> Duration {
        self.not_before.map_or(Duration::ZERO, |due| due.saturating_duration_since(now))
    }

    pub fn work(&self, id: Id) -> Work {
        let waited = self.last_turn_at - self.arrived_at;
        Work { id, received: self.received.clone(), history: self.history.clone(), waited }
    }
}
