//! The gate that keeps a message from overtaking the held ones of its key.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::lookups::Lookups;
use super::store::Store;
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
        self.store.keep_trying(|| self.lookups.is_held(key), waits).await
    }
}

impl Gate for HeldKeyGate {
    fn applies_to(&self, work: &Work) -> bool {
        work.received.message.ordering_key.is_some()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let key = run.work.received.message.ordering_key.as_deref().unwrap_or_default();
            let _counted = Counted::new(&self.store);
            let lookup = self.is_held(key, &run.runner.waits);
            match run.session.draining.run_until_cancelled(lookup).await {
                Some(false) => run.proceed().await,
                Some(true) => RunEnd::KeyIsHeld.into(),
                None => RunEnd::NotRun.into(),
            }
        })
    }
}

/// Tells the replays that the queue has work, until it is dropped.
struct Counted<'a>(&'a Store);

impl<'a> Counted<'a> {
    fn new(store: &'a Store) -> Self {
        store.pace().deliveries += 1;
        Self(store)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.pace().deliveries -= 1;
    }
}
