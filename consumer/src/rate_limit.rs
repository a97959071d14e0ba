//! The gate that starts a handler only with a permit from the consumer's rate limit.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;
use tracing::warn;

use crate::Control;
use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, Gate, Run};
use crate::waits::Waits;

const AFTER_LIMITER_ERROR: Duration = Duration::from_secs(1);

/// Every consumer has it, as a limit can be set while it runs.
pub(crate) struct RateLimit {
    control: Control,
}

impl RateLimit {
    pub fn new(control: Control) -> Self {
        Self { control }
    }

    /// Waits for the limiter that is in force, which may change meanwhile.
    async fn permit(&self, waits: &Waits) {
        let mut tuning = self.control.tuning();
        let mut waiting = None;
        loop {
            let Some(limiter) = tuning.borrow_and_update().limiter.clone() else { return };
            tokio::select! {
                permit = limiter.acquire() => match permit {
                    Ok(()) => return,
                    Err(error) => {
                        warn!(%error, "handlers wait for their rate limit");
                        waiting.get_or_insert_with(|| waits.begin());
                        sleep(AFTER_LIMITER_ERROR).await;
                    }
                },
                _ = tuning.changed() => {}
            }
        }
    }
}

impl Gate for RateLimit {
    fn applies_to(&self, _: &Work) -> bool {
        self.control.has_limit()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            match run.session.draining.run_until_cancelled(self.permit(&run.runner.waits)).await {
                Some(()) => run.proceed().await,
                None => RunEnd::NotRun.into(),
            }
        })
    }
}
