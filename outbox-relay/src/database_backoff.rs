use std::time::Duration;

use surehop_core::Backoff;
use surehop_migrations::DatabaseError;
use tokio::time::sleep;
use tracing::warn;

use crate::vitals::{Caller, Vitals};

/// One task's way through a database outage. It also reports the outage to the vitals.
pub(crate) struct DatabaseBackoff<'a> {
    vitals: &'a Vitals,
    caller: Caller,
    failures: u32,
}

impl<'a> DatabaseBackoff<'a> {
    pub fn new(vitals: &'a Vitals, caller: Caller) -> Self {
        Self { vitals, caller, failures: 0 }
    }

    pub fn succeeded(&mut self) {
        self.failures = 0;
        self.vitals.report(self.caller, true);
    }

    /// Waits before the next try. It gives the error back if waiting cannot mend it.
    pub async fn wait_after(&mut self, error: DatabaseError) -> Result<(), DatabaseError> {
        if matches!(error, DatabaseError::Pooler(_)) {
            return Err(error);
        }
        self.vitals.lock().database_error = Some(error.to_string());
        self.vitals.report(self.caller, false);
        let backoff = Backoff::exponential(Duration::from_millis(50)).cap(Duration::from_secs(2));
        let wait = backoff.wait(self.failures);
        warn!(error = %error.in_full(), ?wait, "a database call failed; trying again");
        self.failures = self.failures.saturating_add(1);
        sleep(wait).await;
        Ok(())
    }
}
