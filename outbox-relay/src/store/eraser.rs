use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use surehop_migrations::Table;
use surehop_migrations::sql::{Session, Statement, list};

use super::{Eraser, MAX_LIST, Result};
use crate::Relay;
use crate::schedule::Id;

/// It needs no fence: a confirmed row is sent, whoever holds the lease by now.
pub(crate) struct SqlEraser {
    session: Session,
    table: Table,
    keep_history: bool,
    loaded_at: LoadedAt,
    spares_newer_rows: bool,
}

/// When the store last loaded rows, in microseconds on the database's clock.
pub(crate) type LoadedAt = Arc<AtomicI64>;

impl SqlEraser {
    pub fn new(relay: &Relay, loaded_at: LoadedAt) -> Self {
        Self {
            session: relay.database.session(),
            table: relay.table.clone(),
            keep_history: relay.history.is_some(),
            loaded_at,
            spares_newer_rows: false,
        }
    }

    /// From now on, a row that is younger than the last load is not the one that was sent. A
    /// database that has lost commits, as in a failover, hands their ids out again.
    pub fn spare_newer_rows(&mut self) {
        self.spares_newer_rows = true;
    }
}

impl Eraser for SqlEraser {
    async fn delete(&mut self, ids: &[Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (dialect, table) = (self.session.dialect(), &self.table);
        let (mut statements, mut old_enough) = (Vec::new(), String::new());
        if self.spares_newer_rows {
            let loaded_at = dialect.plus(dialect.epoch(), self.loaded_at.load(Relaxed));
            old_enough = format!(" AND created_at <= {loaded_at}");
        }
        for ids in ids.chunks(MAX_LIST) {
            let sent = format!("WHERE id IN ({}){old_enough}", list(ids.iter().copied()));
            if self.keep_history {
                statements.push(format!(
                    "INSERT INTO {table}_sent (message_id, exchange, routing_key, sent_at) \
                     SELECT message_id, exchange, routing_key, {} FROM {table} {} {sent}",
                    dialect.now(),
                    dialect.by_index("PRIMARY")
                ));
            }
            statements.push(format!("{} {sent}", dialect.delete_from(table)));
        }
        self.session.execute(Statement::once(dialect.atomically(&statements))).await.map(drop)
    }
}
