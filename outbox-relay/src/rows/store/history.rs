//! The keys in the send history, and cleaning that up. The eraser records the ids themselves.

use std::convert::Infallible;
use std::time::Duration;

use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::{Fault, Session};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::statements::History;
use super::{Result, Statements, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::MAX_LIST;
use crate::rows::schedule::{Fingerprint, Id};

/// Leaves the database, and SQLite's one write lock, to others between two steps.
const BETWEEN_STEPS: Duration = Duration::from_millis(10);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);

/// Records by which keys sent messages can be found. A database that was not migrated for that must
/// not stop the relay, so this has a connection of its own, and never fails.
pub(super) struct SentKeys {
    session: Session,
    next_try: Instant,
}

impl SentKeys {
    pub fn new(outbox: &OutboxTable) -> Self {
        Self { session: outbox.database.session(), next_try: Instant::now() }
    }

    pub async fn record(&mut self, statements: &Statements, rows: &[(Id, Fingerprint)]) {
        for rows in rows.chunks(MAX_LIST) {
            if Instant::now() < self.next_try {
                return;
            }
            if let Err(error) = self.session.execute(statements.record_sent_keys(rows)).await {
                if error.fault().is_some() {
                    self.next_try = Instant::now() + AFTER_A_REFUSAL;
                }
                return warn!(%error, "these sent messages can be found by their ids only; after an upgrade, run `outbox-relay migrate`");
            }
        }
    }
}

/// Deletes send history that is past its retention, in bounded steps.
pub(crate) async fn clean(outbox: &OutboxTable, retention: Option<Duration>) -> Infallible {
    let Some(retention) = retention else { return std::future::pending().await };
    let longest_rest = between_chores(Duration::from_secs(60));
    let rest = (retention / 10).clamp(Duration::from_secs(1), longest_rest);
    let (mut session, statements) = (outbox.database.session(), statements_for(outbox));
    loop {
        for history in [History::Ids, History::Keys] {
            match clean_one(&mut session, &statements, history, retention).await {
                Err(error)
                    if history == History::Keys && error.fault() == Some(Fault::MissingTable) => {}
                Err(error) => warn!(%error, "cannot clean the send history"),
                Ok(()) => {}
            }
        }
        sleep(rest).await;
    }
}

async fn clean_one(
    session: &mut Session,
    statements: &Statements,
    history: History,
    retention: Duration,
) -> Result<()> {
    loop {
        let ids = session.integers(statements.list_old(history, retention)).await?;
        let is_last = ids.len() < MAX_LIST;
        if !ids.is_empty() {
            session.execute(statements.delete_old(history, ids)).await?;
        }
        if is_last {
            return Ok(());
        }
        sleep(BETWEEN_STEPS).await;
    }
}
