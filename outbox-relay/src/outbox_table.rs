use surehop_migrations::{Database, Table};

use crate::side_tables::Refusals;

/// The outbox that a relay works on.
#[derive(Debug, Clone)]
pub(crate) struct OutboxTable {
    pub database: Database,
    pub table: Table,
    /// Its name in logs and metrics.
    pub label: String,
    pub refusals: Refusals,
}
