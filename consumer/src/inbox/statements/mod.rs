//! Makes the inbox's statements. It knows no driver, and runs nothing.

use std::time::Duration;

use sha2::{Digest, Sha256};
use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, Values, sql};

use crate::identity::Identity;

const LONGEST_COLUMN: usize = 255;
const TIME_TO_COMMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Statements {
    consumer: Stored,
    pub outbox: Table,
    pub pooler: bool,
}

/// Text as the inbox stores it. What a column cannot hold is stored as its hash.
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
}

/// A message's row.
pub(crate) struct Record {
    pub key: Stored,
    pub identity: Identity,
    /// After so long without a statement, the handler has surely been given up.
    pub idle_limit: Duration,
}

impl Record {
    pub fn new(identity: Identity, time_for_handler: Duration) -> Self {
        let idle_limit = time_for_handler.saturating_add(TIME_TO_COMMIT);
        Self { key: Stored::new(identity.key.clone()), identity, idle_limit }
    }

    pub fn as_parked(&self) -> Self {
        let key = format!("surehop-parked:{}", self.key.text());
        Self::new(Identity { key, digest: self.identity.digest.clone() }, self.idle_limit)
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

    pub fn record(&self, dialect: Dialect, records: &[Record]) -> Statement {
        self.for_each(sql!("record"), dialect, records)
    }

    /// Gives a row for each of them that is there.
    pub fn find_recorded(&self, dialect: Dialect, records: &[Record]) -> Statement {
        self.for_each(sql!("find_recorded"), dialect, records)
    }

    /// Gives the digest that is recorded for each key, a space, and that key.
    pub fn find_digests(&self, dialect: Dialect, records: &[Record]) -> Statement {
        self.for_each(sql!("find_digests"), dialect, records)
    }

    /// Keeps others of this name from deleting records sooner, until so long from now.
    pub fn ask_for_retention(&self, dialect: Dialect, retention: Duration) -> Statement {
        let draft = self.draft(sql!("ask_for_retention"), dialect);
        self.finish(draft.with("retention", Value::number(retention.as_micros())))
    }

    /// In microseconds.
    pub fn list_retentions(&self, dialect: Dialect) -> Statement {
        self.finish(self.draft(sql!("list_retentions"), dialect))
    }

    pub fn forget(&self, dialect: Dialect, key: &Stored) -> Statement {
        self.finish(self.draft(sql!("forget"), dialect).with("key", key))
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
        sql.draft(dialect, &self.outbox).with("consumer", &self.consumer)
    }

    fn for_each(&self, sql: Sql, dialect: Dialect, records: &[Record]) -> Statement {
        let values = |Record { key, identity, .. }: &Record| -> Values {
            let digest = identity.digest.as_str();
            vec![
                ("consumer", (&self.consumer).into()),
                ("key", key.into()),
                ("digest", digest.into()),
            ]
        };
        // Each size of a batch has another text, which is not worth keeping prepared.
        let is_batch = records.len() > 1;
        let idle_limit = records.first().map_or(0, |record| record.idle_limit.as_millis());
        let draft = self.draft(sql, dialect).repeat(records.iter().map(values));
        let draft = draft.with("idle_limit", Value::number(idle_limit.min(i32::MAX as u128)));
        if is_batch { draft.for_adapter(false) } else { self.finish(draft) }
    }

    fn finish(&self, draft: Draft) -> Statement {
        draft.for_adapter(!self.pooler)
    }
}
