//! Deletes old records for as long as an inbox's handler lives, in steps that hold no lock for long.
//!
//! Inboxes of one name share their records, so the longest of their retentions counts.

use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::simulation;
use surehop_migrations::adapter::{Adapter, Connection};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Inbox, Pool, Settings, on_own_table};
use crate::Failure;

const ROWS_PER_STEP: u64 = 1000;
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const BETWEEN_STEPS: Duration = Duration::from_millis(10);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

/// An inbox with the user's handler. Dropping it stops the cleaning.
pub(super) struct Running<I, H> {
    pub inbox: Arc<I>,
    pub handler: H,
    _cleaning: AbortOnDropHandle<()>,
}

impl<A: Adapter, P: Pool<A>, Calls: 'static> Inbox<A, P, Calls> {
    /// Starts the cleaning. `step` runs [`delete_old_records`](Self::delete_old_records), which a
    /// blocking inbox does on a thread.
    pub(super) fn start<H, Step: Future<Output = Result<bool, Failure>> + Send + 'static>(
        self,
        handler: H,
        step: impl Fn(Arc<Self>, u64) -> Step + Send + 'static,
    ) -> Arc<Running<Self, H>> {
        let inbox = Arc::new(self);
        let cleaning = tokio::spawn(inbox.clone().keep_clean(step));
        Arc::new(Running { inbox, handler, _cleaning: AbortOnDropHandle::new(cleaning) })
    }

    async fn keep_clean<Step: Future<Output = Result<bool, Failure>>>(
        self: Arc<Self>,
        step: impl Fn(Arc<Self>, u64) -> Step,
    ) {
        // The first step only makes its retention known, as others that start beside it do meanwhile.
        let mut most_rows = 0;
        loop {
            loop {
                let step = timeout(STEP_TIMEOUT, step(self.clone(), most_rows));
                match step.await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(true) => sleep(BETWEEN_STEPS).await,
                    Ok(false) => break,
                    Err(error) => {
                        warn!(%error, "cannot clean the inbox");
                        break;
                    }
                }
            }
            let longest_rest = simulation::between_chores(LONGEST_REST);
            sleep((self.settings.retention / 10).clamp(SHORTEST_REST, longest_rest)).await;
            most_rows = ROWS_PER_STEP;
        }
    }

    /// One step of the cleaning. Says whether more may be left.
    pub(super) async fn delete_old_records(
        self: Arc<Self>,
        most_rows: u64,
    ) -> Result<bool, Failure> {
        let _time_stands_still = simulation::hold_clock();
        let Settings { statements, retention, saga, .. } = &self.settings;
        let delete = async {
            let mut transaction = self.pool.begin().await?;
            let dialect = transaction.dialect();
            transaction.run(statements.ask_for_retention(dialect, *retention)).await?;
            let asked = transaction.query_ids(statements.list_retentions(dialect)).await?;
            let asked =
                asked.into_iter().map(|micros| Duration::from_micros(micros.unsigned_abs()));
            let retention = asked.fold(*retention, Duration::max);
            let step = statements.delete_old_records(dialect, retention, most_rows);
            let mut deleted = transaction.run(step).await?;
            if let Some(saga) = saga {
                let step = saga.delete_completed(dialect, retention, most_rows);
                deleted = deleted.max(transaction.run(step).await?);
            }
            P::commit(transaction).await?;
            Ok(deleted >= ROWS_PER_STEP)
        };
        let inbox = statements.outbox.inbox();
        let privileges =
            format!("SELECT, INSERT, UPDATE on {inbox}_retentions, and DELETE on {inbox},");
        delete.await.map_err(|error| on_own_table::<A>(error, &privileges))
    }
}
