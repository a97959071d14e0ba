//! Whether the relay can record the scoped keys of the timers that it takes. It does so in the
//! transaction that takes them, so it asks first: a missing grant must not keep a timer from firing.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::{Result, Statements};
use crate::outbox_table::OutboxTable;
use crate::side_tables::{SideTable, WAIT_AFTER_REFUSAL};

/// `docs/delay.md` and `TimerChange::NotFound` give this figure.
const MEMORY: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct TimerMemory {
    outbox: OutboxTable,
    knowledge: Knowledge,
}

enum Knowledge {
    Untried,
    Works,
    RefusedAt(Instant),
}

impl TimerMemory {
    pub fn new(outbox: &OutboxTable) -> Self {
        Self { outbox: outbox.clone(), knowledge: Knowledge::Untried }
    }

    /// For how long keys are recorded, if they can be.
    pub async fn length(&mut self, statements: &Statements) -> Result<Option<Duration>> {
        match self.knowledge {
            Knowledge::Works => return Ok(Some(MEMORY)),
            Knowledge::RefusedAt(time) if time.elapsed() < WAIT_AFTER_REFUSAL => return Ok(None),
            Knowledge::Untried | Knowledge::RefusedAt(_) => {}
        }
        // On a connection of its own, as a refusal closes that.
        let mut session = self.outbox.database.session();
        let Err(error) = session.execute(statements.try_fired()).await else {
            self.knowledge = Knowledge::Works;
            return Ok(Some(MEMORY));
        };
        if error.is_connection_loss() {
            return Err(error);
        }
        if !self.outbox.refusals.note(SideTable::FiredTimers, &error) {
            warn!(%error, "cannot record the timers that fire, so `cancel` may not know of one");
        }
        self.knowledge = Knowledge::RefusedAt(Instant::now());
        Ok(None)
    }

    /// Call it after a failure, which a revoked privilege may have caused.
    pub fn doubt(&mut self) {
        if matches!(self.knowledge, Knowledge::Works) {
            self.knowledge = Knowledge::Untried;
        }
    }
}
