use std::convert::Infallible;
use std::time::Duration;

use surehop_migrations::sql::{Session, Statement, list};
use tokio::time::sleep;
use tracing::warn;

use super::{MAX_LIST, Result};
use crate::Relay;

/// Leaves the database, and SQLite's one write lock, to others between two steps.
const BETWEEN_STEPS: Duration = Duration::from_millis(10);

/// Deletes send history that is past its retention, in bounded steps.
pub(crate) async fn clean(relay: &Relay) -> Infallible {
    let Some(retention) = relay.history else { return std::future::pending().await };
    let rest = (retention / 10).clamp(Duration::from_secs(1), Duration::from_secs(60));
    let (mut session, table) = (relay.database.session(), format!("{}_sent", relay.table));
    loop {
        let more = step(&mut session, &table, retention).await.unwrap_or_else(|error| {
            warn!(%error, "cannot clean the send history");
            false
        });
        sleep(if more { BETWEEN_STEPS } else { rest }).await;
    }
}

async fn step(session: &mut Session, table: &str, retention: Duration) -> Result<bool> {
    let dialect = session.dialect();
    let cutoff = dialect.plus(dialect.now(), format_args!("-{}", retention.as_micros()));
    let old = format!(
        "SELECT id FROM {table} {} WHERE sent_at < {cutoff} ORDER BY sent_at LIMIT {MAX_LIST}",
        dialect.by_index("by_sent_at")
    );
    let ids = session.integers(Statement::cached(old)).await?;
    let more = ids.len() == MAX_LIST;
    if !ids.is_empty() {
        let delete = format!("{} WHERE id IN ({})", dialect.delete_from(table), list(ids));
        session.execute(Statement::once(delete)).await?;
    }
    Ok(more)
}
