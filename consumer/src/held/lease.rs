//! The right to run one held message. It ends by itself, so a key goes on after its runner crashes.

use std::time::Duration;

use surehop_migrations::internal::{Draft, Sql, sql};
use tokio::time::{Instant, sleep, timeout_at};

use super::envelope::{self, Stored};
use super::store::{Result, Store, progress};
use crate::dispatch::{Until, Work};

/// How long a key waits after its runner has crashed.
const LEASE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// A lease counts as lost so long before it would end, so that its handler has stopped by then.
const MARGIN: Duration = Duration::from_secs(2);

pub(super) struct Lease<'a> {
    store: &'a Store,
    row: i64,
    /// Only the runner whose token is in the row can change that.
    token: i64,
    taken_at: Instant,
}

impl<'a> Lease<'a> {
    /// `None` if the row is not due, or another runner has it.
    pub async fn take(store: &'a Store, row: i64) -> Result<Option<Self>> {
        let lease = Self { store, row, token: fastrand::i64(..), taken_at: Instant::now() };
        let is_taken = lease.execute(lease.draft(sql!("take"))).await?;
        Ok(is_taken.then_some(lease))
    }

    /// Renews the lease, and returns only once that is lost.
    pub async fn keep(&self) {
        let mut renewed_at = self.taken_at;
        while let Ok(Some(at)) = timeout_at(renewed_at + LEASE - MARGIN, self.renew()).await {
            renewed_at = at;
        }
    }

    /// Tries until the database answers. Gives the time from which the lease counts now, or `None`
    /// if another runner has the row.
    async fn renew(&self) -> Option<Instant> {
        loop {
            sleep(RENEW_EVERY).await;
            let asked_at = Instant::now();
            if let Ok(is_renewed) = self.execute(self.draft(sql!("renew"))).await {
                return is_renewed.then_some(asked_at);
            }
        }
    }

    /// Deletes the message. False if the lease was lost.
    pub async fn finish(self) -> Result<bool> {
        self.execute(self.draft(sql!("finish"))).await
    }

    /// Leaves the message at the head of its key. False if the lease was lost.
    pub async fn put_back(self, head: &Stored, work: &Work, until: &Until) -> Result<bool> {
        // The envelope has the attempts. One that cannot be read stays as it is.
        let has_news = head.message.is_ok() && head.attempts != work.history.attempts;
        let envelope = if has_news { envelope::write(work, head.parts) } else { Vec::new() };
        let update = self.draft(sql!("put_back")).with("envelope", envelope);
        self.execute(update.with_all(progress(work, until))).await
    }

    fn draft(&self, sql: Sql) -> Draft {
        self.store.draft(sql).with("id", self.row).with("runner", self.token).with("lease", LEASE)
    }

    /// Says whether the statement has found the row.
    async fn execute(&self, draft: Draft) -> Result<bool> {
        Ok(self.store.execute(draft).await? > 0)
    }
}
