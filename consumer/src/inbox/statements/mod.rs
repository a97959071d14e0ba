//! Makes the inbox's statements. It knows no driver, and runs nothing.

use std::time::Duration;

use sha2::{Digest, Sha256};
use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, Values, sql};

const LONGEST_COLUMN: usize = 255;

#[derive(Debug)]
pub(crate) struct Statements {
    consumer: Stored,
    pub outbox: Table,
    pub pooler: bool,
}

/// Text as the inbox stores it. What a column cannot hold is stored as its digest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stored(String);

impl Stored {
    pub fn new(text: String) -> Self {
        if text.len() <= LONGEST_COLUMN && !text.contains('\0') {
            return Self(text);
        }
        Self(format!("sha256:{}", hex::encode(Sha256::digest(text))))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn as_parked(&self) -> Self {
        Self::new(format!("surehop-parked:{}", self.0))
    }
}

impl From<&Stored> for Value {
    fn from(stored: &Stored) -> Self {
        stored.text().into()
    }
}

impl Statements {
    pub fn new(consumer: &str) -> Self {
        Self { consumer: Stored::new(consumer.to_owned()), outbox: Table::default(), pooler: false }
    }

    pub fn record(&self, dialect: Dialect, keys: &[Stored]) -> Statement {
        let row = |key: &Stored| vec![("consumer", (&self.consumer).into()), ("key", key.into())];
        self.for_each(sql!("record"), dialect, keys.iter().map(row).collect())
    }

    /// Gives a row for each of `keys` that is recorded.
    pub fn find_recorded(&self, dialect: Dialect, keys: &[Stored]) -> Statement {
        let each = keys.iter().map(|key| vec![("key", key.into())]);
        self.for_each(sql!("find_recorded"), dialect, each.collect())
    }

    pub fn forget(&self, dialect: Dialect, key: &Stored) -> Statement {
        self.finish(self.draft(sql!("forget"), dialect).with("key", key), dialect)
    }

    pub fn delete_old_records(
        &self,
        dialect: Dialect,
        retention: Duration,
        limit: u64,
    ) -> Statement {
        let draft = self.draft(sql!("delete_old_records"), dialect);
        let draft = draft.with("retention", Value::number(retention.as_micros()));
        self.finish(draft.with("limit", Value::number(limit)), dialect)
    }

    fn draft(&self, sql: Sql, dialect: Dialect) -> Draft {
        sql.draft(dialect, &self.outbox).with("consumer", &self.consumer)
    }

    fn for_each(&self, sql: Sql, dialect: Dialect, repeats: Vec<Values>) -> Statement {
        // Each size of a batch has another text, which is not worth keeping prepared.
        let is_batch = repeats.len() > 1;
        let draft = self.draft(sql, dialect).repeat(repeats);
        if is_batch { draft.once().for_adapter(dialect) } else { self.finish(draft, dialect) }
    }

    fn finish(&self, draft: Draft, dialect: Dialect) -> Statement {
        if self.pooler { draft.once() } else { draft.cached() }.for_adapter(dialect)
    }
}
