//! What each verdict costs a row, its key and its destination.

use std::time::Duration;

use tracing::{error, warn};

use super::{Id, Phase, Sequencer, State};

const REFUSED: &str = "refused by the broker: a queue is full or unavailable";
const REFUSED_ROW_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Confirmed and routed.
    Sent,
    /// No verdict, through no fault of the row.
    Outage,
    /// A nack, which is backpressure.
    Refused,
    /// The broker takes nothing from this login, for this reason.
    Denied(String),
    /// The row's own failure, which costs an attempt.
    Failed(String),
    /// No further attempt could do better.
    Malformed(String),
}

impl Sequencer {
    pub fn settle(&mut self, id: Id, outcome: Outcome) {
        self.in_flight -= 1;
        match outcome {
            Outcome::Sent => self.confirm(id),
            Outcome::Outage => self.release(id),
            Outcome::Refused => self.back_off(id, REFUSED.into()),
            Outcome::Denied(reason) => self.back_off(id, reason),
            Outcome::Failed(reason) => self.charge(id, reason, self.policy.max_attempts),
            Outcome::Malformed(reason) => self.charge(id, reason, 1),
        }
    }

    fn confirm(&mut self, id: Id) {
        let capacity = self.policy.capacity;
        let row = self.row(id);
        row.phase = Phase::Sent;
        let (key, destination, weight) = (row.key, row.destination, row.weight);
        let fingerprint = row.fingerprint.clone();
        self.unwritten.remove(&id);
        self.sent.push((id, fingerprint));
        self.destination(destination).took(weight, capacity);
        let Some(key) = key else { return };
        let lane = self.lane(key);
        lane.moving.pop_front();
        lane.moving_weight -= weight;
        if let Some(&next) = lane.moving.front() {
            self.release(next);
        }
    }

    fn charge(&mut self, id: Id, reason: String, max_attempts: u32) {
        let row = self.row(id);
        row.attempts = row.attempts.saturating_add(1);
        let attempts = row.attempts;
        if attempts >= max_attempts {
            error!(row = id, attempts, reason, "parked a row");
            self.set_first_aside(id, State::Parked, None, Some(reason));
        } else {
            if attempts == 1 {
                warn!(row = id, reason, "a row failed, and will be tried again");
            }
            let wait = self.policy.backoff.wait(attempts - 1);
            self.set_first_aside(id, State::Retrying, Some(wait), Some(reason));
        }
    }

    fn back_off(&mut self, id: Id, reason: String) {
        self.count_against_route(id);
        let (destination, queue) = (self.row(id).destination, self.row(id).queue);

        if !self.destination(destination).is_throttled() {
            let throttled = self.destinations.values().filter(|other| other.is_throttled());
            if throttled.count() >= self.policy.max_throttled {
                return self.set_first_aside(
                    id,
                    State::Retrying,
                    Some(REFUSED_ROW_WAIT),
                    Some(reason),
                );
            }
            warn!(row = id, reason, "the broker refused a row; its destination backs off");
        }
        self.set_first_aside(id, State::Deferred, None, Some(reason));
        if !self.destination(destination).is_paused() {
            self.destination(destination).pause();
            // Releasing again defers the rows of the destination that is now paused.
            for waiting in std::mem::take(&mut self.ready[queue.index()]) {
                self.release(waiting);
            }
        }
    }
}
