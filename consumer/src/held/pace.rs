//! How replays and the queue share a consumer. It does no I/O.
//!
//! Keys that keep failing must leave the handlers to the healthy ones. Keys that recover must be
//! replayed faster than they are stored, or they would stay held for as long as the queue has a backlog.

use std::time::Duration;

use tokio::time::Instant;

use crate::dispatch::BETWEEN_TRIALS;

/// While the queue has work, a failed replay is followed by so many times its length without one.
const REST_PER_FAILURE: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// For each message that is stored behind a key that recovers.
const REPLAYS_PER_ARRIVAL: usize = 2;
/// Bridges the gap between one key's turn and the next.
const RECOVERY_LINGERS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pace {
    /// How many keyed deliveries are on their way to a handler, or in it.
    pub deliveries: usize,
    /// How many keys are being replayed.
    pub replays: usize,
    /// Since the last head that had failed before has succeeded.
    has_failures: bool,
    rests_until: Option<Instant>,
    /// Unless a replay has failed since.
    replay_succeeded_at: Option<Instant>,
    owed_replays: usize,
}

impl Pace {
    pub fn succeeded(&mut self, had_failed: bool, now: Instant) {
        self.replay_succeeded_at = Some(now);
        self.owed_replays = self.owed_replays.saturating_sub(1);
        if had_failed {
            self.has_failures = false;
            self.rests_until = None;
        }
    }

    /// `took` is the replay's part of the consumer's time, so its length over the concurrency.
    pub fn failed(&mut self, took: Duration, is_outage: bool, now: Instant) {
        self.has_failures = true;
        self.replay_succeeded_at.take_if(|at| now - *at > RECOVERY_LINGERS);
        let for_the_queue =
            if self.deliveries > 0 { took * REST_PER_FAILURE } else { Duration::ZERO };
        let rest = for_the_queue.max(if is_outage { BETWEEN_TRIALS } else { Duration::ZERO });
        let from = self.rests_until.map_or(now, |until| until.max(now));
        self.rests_until = Some((from + rest).min(now + LONGEST_REST));
    }

    /// How long heads that have failed before must still wait.
    pub fn rest_left(&self, now: Instant) -> Duration {
        self.rests_until.map_or(Duration::ZERO, |until| until - now)
    }

    /// How many more keys may be replayed at once.
    pub fn free_places(&self, concurrency: usize) -> usize {
        let leaves_room = self.has_failures && self.deliveries > 0;
        let places = if leaves_room { concurrency.div_ceil(4) } else { concurrency };
        places.saturating_sub(self.replays)
    }

    pub fn is_recovering(&self, now: Instant) -> bool {
        self.replay_succeeded_at.is_some_and(|at| self.replays > 0 || now - at < RECOVERY_LINGERS)
    }

    /// Whether messages must wait before they are stored behind a key that recovers.
    pub fn owes_replays(&mut self, now: Instant) -> bool {
        if !self.is_recovering(now) {
            self.owed_replays = 0;
        }
        self.owed_replays > 0
    }

    /// If so, their replays are owed from now on.
    pub fn admits_behind_recovery(&mut self, messages: usize, now: Instant) -> bool {
        let admits = !self.owes_replays(now);
        if admits {
            self.owed_replays = messages * REPLAYS_PER_ARRIVAL;
        }
        admits
    }
}
