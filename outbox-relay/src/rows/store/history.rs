use std::convert::Infallible;
use std::time::Duration;

use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::Session;
use tokio::time::sleep;
use tracing::warn;

use super::{Result, Statements, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::MAX_LIST;

/// Leaves the database, and SQLite's one write lock, to others between two steps.
const BETWEEN_STEPS: Duration = Duration::from_millis(10);

/// Deletes send history that is past its retention, in bounded steps.
pub(crate) async fn clean(outbox: &OutboxTable, retention: Option<Duration>) -> Infallible {
    let Some(retention) = retention else { return std::future::pending().await };
    let longest_rest = between_chores(Duration::from_secs(60));
    let rest = (retention / 10).clamp(Duration::from_secs(1), longest_rest);
    let (mut session, statements) = (outbox.database.session(), statements_for(outbox));
    loop {
        let more = step(&mut session, &statements, retention).await.unwrap_or_else(|error| {
            warn!(%error, "cannot clean the send history");
            false
        });
        sleep(if more { BETWEEN_STEPS } else { rest }).await;
    }
}

/// Says whether more may be left.
async fn step(session: &mut Session, statements: &Statements, retention: Duration) -> Result<bool> {
    let ids = session.integers(statements.list_old_history(retention)).await?;
    let more = ids.len() == MAX_LIST;
    if !ids.is_empty() {
        session.execute(statements.delete_history(ids)).await?;
    }
    Ok(more)
}
