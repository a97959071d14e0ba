//! Makes the inbox's statements. It knows no driver, and runs nothing.

use std::time::Duration;

use sha2::{Digest, Sha256};
use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, sql};

const LONGEST_COLUMN: usize = 255;

#[derive(Debug)]
pub(super) struct Statements {
    consumer: String,
    pub pooler: bool,
}

impl Statements {
    pub fn new(consumer: &str) -> Self {
        Self { consumer: storable(consumer), pooler: false }
    }

    pub fn record(&self, dialect: Dialect, key: &str) -> Statement {
        self.finish(self.draft(sql!("record"), dialect).with("key", storable(key)))
    }

    pub fn is_recorded(&self, dialect: Dialect, key: &str) -> Statement {
        self.finish(self.draft(sql!("is_recorded"), dialect).with("key", storable(key)))
    }

    pub fn delete_old_records(
        &self,
        dialect: Dialect,
        retention: Duration,
        limit: u64,
    ) -> Statement {
        let draft = self.draft(sql!("delete_old_records"), dialect);
        let draft = draft.with("retention", Value::number(retention.as_micros()));
        self.finish(draft.with("limit", Value::number(limit)))
    }

    fn draft(&self, sql: Sql, dialect: Dialect) -> Draft {
        sql.draft(dialect, &Table::default()).with("consumer", &*self.consumer)
    }

    fn finish(&self, draft: Draft) -> Statement {
        if self.pooler { draft.once() } else { draft.cached() }
    }
}

/// Text that a column cannot hold is stored as its digest.
fn storable(text: &str) -> String {
    if text.len() <= LONGEST_COLUMN && !text.contains('\0') {
        return text.to_owned();
    }
    format!("sha256:{}", hex::encode(Sha256::digest(text)))
}
