//! Makes a saga's statements. It knows no driver, and runs nothing.

use std::time::Duration;

use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, sql};

use crate::inbox::Stored;

#[derive(Debug, Clone)]
pub(crate) struct Statements {
    pub saga: Stored,
    pub outbox: Table,
    pub pooler: bool,
}

impl Statements {
    /// Locks an instance's row, or adds one without a state, so that two starts take turns too.
    pub fn claim(&self, dialect: Dialect, key: &Stored) -> Statement {
        self.finish(self.draft(sql!("claim"), dialect).with("key", key))
    }

    /// Gives its timer key, a space and its state, if it has started.
    pub fn load(&self, dialect: Dialect, key: &Stored) -> Statement {
        self.finish(self.draft(sql!("load"), dialect).with("key", key))
    }

    /// An empty `timer_key` completes it.
    pub fn save(
        &self,
        dialect: Dialect,
        key: &Stored,
        state: String,
        timer_key: &str,
    ) -> Statement {
        let draft = self.draft(sql!("save"), dialect).with("key", key).with("state", state);
        let draft = draft.with("timer_key", timer_key).with("completes", timer_key.is_empty());
        self.finish(draft)
    }

    pub fn delete_completed(&self, dialect: Dialect, retention: Duration, limit: u64) -> Statement {
        let draft = self.draft(sql!("delete_completed"), dialect);
        let draft = draft.with("retention", Value::number(retention.as_micros()));
        self.finish(draft.with("limit", Value::number(limit)))
    }

    fn draft(&self, sql: Sql, dialect: Dialect) -> Draft {
        sql.draft(dialect, &self.outbox).with("saga", &self.saga)
    }

    fn finish(&self, draft: Draft) -> Statement {
        draft.for_adapter(!self.pooler)
    }
}
