//! The keys in the send history, and cleaning that up. The eraser records the ids themselves.

use std::convert::Infallible;
use std::time::Duration;

use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::Session;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::statements::History;
use super::{Result, Statements, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::MAX_LIST;
use crate::rows::sequencer::{Fingerprint, Id};
use crate::side_tables::{Refusals, SideTable, WAIT_AFTER_REFUSAL};

/// Leaves the database, and SQLite's one write lock, to others between two steps.
const BETWEEN_STEPS: Duration = Duration::from_millis(10);

/// Records by which keys sent messages can be found. A login that may not do so must still delete
/// its rows, so this has a connection of its own, and never fails.
pub(super) struct SentKeys {
    session: Session,
    refusals: Refusals,
    next_try: Instant,
}

impl SentKeys {
    pub fn new(outbox: &OutboxTable) -> Self {
        Self {
            session: outbox.database.session(),
            refusals: outbox.refusals.clone(),
            next_try: Instant::now(),
        }
    }

    pub async fn record(&mut self, statements: &Statements, rows: &[(Id, Fingerprint)]) {
        if Instant::now() < self.next_try {
            return;
        }
        for rows in rows.chunks(MAX_LIST) {
            let Err(error) = self.session.execute(statements.record_sent_keys(rows)).await else {
                continue;
            };
            if !self.refusals.note(SideTable::SentKeys, &error) {
                warn!(%error, "these sent messages can be found by their ids only");
            }
            // A failure with a known fault would come again with the next rows.
            if error.fault().is_some() {
                self.next_try = Instant::now() + WAIT_AFTER_REFUSAL;
            }
            return;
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
            let Err(error) = clean_one(&mut session, &statements, history, retention).await else {
                continue;
            };
            let is_refused =
                history == History::Keys && outbox.refusals.note(SideTable::SentKeys, &error);
            if !is_refused {
                warn!(%error, "cannot clean the send history");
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
