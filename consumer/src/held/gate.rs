//! The gate that keeps a message from overtaking the held ones of its key.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::lookups::Lookups;
use super::store::{Store, backoff};
use super::table::key_hash;
use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, Gate, Run};
use crate::waits::Waits;

pub(super) struct HeldKeyGate {
    pub lookups: Lookups,
    pub store: Arc<Store>,
}

impl HeldKeyGate {
    /// It waits through any outage, and counts in `waits` meanwhile.
    async fn is_held(&self, key: &str, waits: &Waits) -> bool {
        let key = key_hash(key);
        let mut failures = 0;
        let mut waiting = None;
        loop {
            match self.lookups.is_held(key).await {
                Ok(is_held) => return is_held,
                Err(reason) => self.store.warn(&reason).await,
            }
            waiting.get_or_insert_with(|| waits.begin());
            sleep(backoff().wait(failures)).await;
            failures = failures.saturating_add(1);
        }
    }
}

impl Gate for HeldKeyGate {
    fn applies_to(&self, work: &Work) -> bool {
        work.received.message.ordering_key.is_some()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let key = run.work.received.message.ordering_key.as_deref().unwrap_or_default();
            let lookup = self.is_held(key, &run.runner.waits);
            match run.session.draining.run_until_cancelled(lookup).await {
                Some(false) => run.proceed().await,
                Some(true) => RunEnd::KeyIsHeld.into(),
                None => RunEnd::NotRun.into(),
            }
        })
    }
}
