//! Whether the relay can record the scoped keys of the timers that it takes. A database that was not
//! migrated, or a login without the privileges, must not keep any timer from firing.

use std::time::Duration;

use surehop_migrations::Database;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Result, Statements};

/// `docs/delay.md` and `TimerChange::NotFound` give this figure.
const MEMORY: Duration = Duration::from_secs(7 * 86_400);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct TimerMemory {
    database: Database,
    knowledge: Knowledge,
}

enum Knowledge {
    Untried,
    Works,
    RefusedAt(Instant),
}

impl TimerMemory {
    pub fn new(database: &Database) -> Self {
        Self { database: database.clone(), knowledge: Knowledge::Untried }
    }

    /// For how long keys are recorded, if they can be.
    pub async fn length(&mut self, statements: &Statements) -> Result<Option<Duration>> {
        match self.knowledge {
            Knowledge::Works => return Ok(Some(MEMORY)),
            Knowledge::RefusedAt(time) if time.elapsed() < TRY_AGAIN_AFTER => return Ok(None),
            Knowledge::Untried | Knowledge::RefusedAt(_) => {}
        }
        // On a connection of its own, as a refusal closes that.
        let Err(error) = self.database.session().execute(statements.try_fired()).await else {
            self.knowledge = Knowledge::Works;
            return Ok(Some(MEMORY));
        };
        if error.is_connection_loss() {
            return Err(error);
        }
        match std::mem::replace(&mut self.knowledge, Knowledge::RefusedAt(Instant::now())) {
            Knowledge::Untried => {
                warn!(%error, "fired timers are not recorded, so `withdraw` may not find one; run `outbox-relay migrate`, and see docs/privileges.md")
            }
            _ => debug!(%error, "fired timers are still not recorded"),
        }
        Ok(None)
    }

    /// Call it after a failure, which a revoked privilege may have caused.
    pub fn doubt(&mut self) {
        if matches!(self.knowledge, Knowledge::Works) {
            self.knowledge = Knowledge::Untried;
        }
    }
}
