//! A slow walk over what the rows in the table wait for. It finds keys and destinations that the
//! lease's last holder or an operator left with nothing in memory to move them.

use std::time::Duration;

use surehop_migrations::DatabaseError;
use tokio::time::Instant;

use super::State;
use super::sequencer::SharedSequencer;
use super::store::Store;

const BETWEEN_STEPS: Duration = Duration::from_millis(25);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

/// A round goes through the destinations of the deferred rows, and then the keys of those behind.
pub(super) struct Sweep {
    state: State,
    /// The last `waits_for` that it found in this state. None is as low as zero.
    after: i64,
    pub next_step: Instant,
    pub rounds: u64,
}

impl Sweep {
    pub fn new() -> Self {
        Self { state: State::Deferred, after: 0, next_step: Instant::now(), rounds: 0 }
    }

    /// Takes one step, if it is time for one.
    pub async fn step(
        &mut self,
        store: &mut impl Store,
        sequencer: &SharedSequencer,
    ) -> Result<(), DatabaseError> {
        if Instant::now() < self.next_step || sequencer.lock().is_crowded() {
            return Ok(());
        }
        let found = store.list_waited_for(self.state, self.after).await?;
        self.after = found.last().copied().unwrap_or(0);
        let wait = match self.state {
            State::Deferred if found.is_empty() => {
                self.state = State::Behind;
                Duration::ZERO
            }
            State::Deferred => {
                sequencer.lock().note_deferred(&found);
                BETWEEN_STEPS
            }
            _ if found.is_empty() => {
                self.state = State::Deferred;
                self.rounds += 1;
                BETWEEN_ROUNDS
            }
            _ => {
                sequencer.lock().note_aside(&found);
                BETWEEN_STEPS
            }
        };
        self.next_step = Instant::now() + wait;
        Ok(())
    }
}
