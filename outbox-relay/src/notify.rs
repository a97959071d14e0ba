use std::sync::Arc;
use std::time::Duration;

use sqlx::Postgres;
use sqlx::postgres::PgListener;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::outbox_table::OutboxTable;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Turns each `NOTIFY` into a nudge. What it misses while it reconnects, polling finds.
pub(crate) fn listen(outbox: &OutboxTable, nudges: Arc<Notify>) -> AbortOnDropHandle<()> {
    let (database, channel) = (outbox.database.clone(), outbox.table.to_string());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let Some(pool) = database.pool::<Postgres>() else { return };
        loop {
            match database.session().is_shared().await {
                Ok(false) => {}
                Ok(true) => return warn!("NOTIFY cannot pass a pooler, so the outbox is polled"),
                // The relay's other connections report an outage.
                Err(_) => {
                    tokio::time::sleep(RETRY_AFTER).await;
                    continue;
                }
            }
            let Err::<std::convert::Infallible, sqlx::Error>(error) = async {
                database.ask_for_url().await;
                let mut listener = PgListener::connect_with(pool).await?;
                listener.listen(&channel).await?;
                loop {
                    nudges.notify_one();
                    listener.recv().await?;
                }
            }
            .await;
            warn!(%error, "cannot listen for NOTIFY; polling covers for it");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }))
}
