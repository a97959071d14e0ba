//! Notices a row that no pass over new transactions will list, such as one that a restore or
//! logical replication copied in with a transaction id of no meaning here.
//!
//! Such a row ends up as the first of the table, and stays there. Finding the first row may walk
//! over very many deleted ones, so it has a connection of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::{Dialect, Session};
use tokio_util::task::AbortOnDropHandle;

use super::Statements;

const LOOK_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Stragglers {
    found: Arc<AtomicBool>,
    _watcher: Option<AbortOnDropHandle<()>>,
}

impl Stragglers {
    pub fn watch(mut session: Session, statements: &Statements) -> Self {
        let found = Arc::new(AtomicBool::new(false));
        let first = statements.first_ready_row();
        let report = found.clone();
        let watch = async move {
            let mut before = None;
            loop {
                tokio::time::sleep(between_chores(LOOK_EVERY)).await;
                // The cycle reports an outage, and starts over after it.
                let now = session.integer(first.clone()).await.unwrap_or_default();
                report.fetch_or(now.is_some() && now == before, Relaxed);
                before = now;
            }
        };
        let needed = statements.dialect == Dialect::Postgres;
        Self { found, _watcher: needed.then(|| AbortOnDropHandle::new(tokio::spawn(watch))) }
    }

    /// Whether a row has stayed first since the last call, so that all must be listed again.
    pub fn were_found(&self) -> bool {
        self.found.swap(false, Relaxed)
    }
}
