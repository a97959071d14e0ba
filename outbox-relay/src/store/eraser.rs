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
}

impl SqlEraser {
    pub fn new(relay: &Relay) -> Self {
        Self {
            session: relay.database.session(),
            table: relay.table.clone(),
            keep_history: relay.history.is_some(),
        }
    }
}

impl Eraser for SqlEraser {
    async fn delete(&mut self, ids: &[Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (dialect, table) = (self.session.dialect(), &self.table);
        let mut statements = Vec::new();
        for ids in ids.chunks(MAX_LIST) {
            let sent = format!("WHERE id IN ({})", list(ids.iter().copied()));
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
