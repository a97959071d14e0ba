//! Under a deferrable primary key, two rows can have one key for a while, as when they swap. The
//! delete for the row that leaves would then remove, at each consumer, the row that has come.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use pg_walstream::{ColumnData, TupleData};
use serde_json::{Map, Value};
use surehop_migrations::internal::{Session, Statement};

use crate::log::capture::{TableName, quoted};
use crate::log::{LogError, LogProblem, Result};

const MAX_KEYS: usize = 1_500_000;
const MAX_VACATED_BYTES: usize = 32 << 20;
/// What a vacated key counts against that limit, besides the values of its row.
const BYTES_PER_VACATED_KEY: usize = 1024;

/// Tracks which row has which key, in one such table and through one transaction.
pub(super) struct SharedKeys {
    table: TableName,
    columns: Vec<String>,
    /// The indexes of the key's columns.
    key: Vec<usize>,
    hasher: RandomState,
    /// For the hash of each key that a row has taken, the hash of the row that consumers now hold.
    taken: HashMap<u64, u64>,
    /// Whether `taken` is full, and so may lack keys.
    has_overflowed: bool,
    /// By hash, the keys that a row took and then left. Consumers got a delete for each, but an
    /// older row may still have that key.
    vacated: HashMap<u64, Vacated>,
    last_sequence: u64,
    vacated_bytes: usize,
}

struct Vacated {
    /// Gives the order of the log, which must be the same on each reading.
    sequence: u64,
    row: TupleData,
}

#[derive(Clone, Copy)]
struct Hashes {
    key: u64,
    row: u64,
}

impl SharedKeys {
    pub fn new(table: &TableName, columns: Vec<String>, key: &[String]) -> Self {
        Self {
            table: table.clone(),
            key: (0..columns.len()).filter(|&index| key.contains(&columns[index])).collect(),
            columns,
            hasher: RandomState::new(),
            taken: HashMap::new(),
            has_overflowed: false,
            vacated: HashMap::new(),
            last_sequence: 0,
            vacated_bytes: 0,
        }
    }

    /// The server can describe a table again in the middle of a transaction. What `earlier` has
    /// tracked is kept, unless the columns or the key have changed.
    pub fn continuing(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) if earlier.columns == self.columns && earlier.key == self.key => earlier,
            _ => self,
        }
    }

    /// Notes a change, and says whether the key that its row leaves belongs to another row by now.
    pub fn note(&mut self, before: Option<&TupleData>, after: Option<&TupleData>) -> Result<bool> {
        let old = before.map(|row| self.hashes(row));
        let new = after.map(|row| self.hashes(row));
        let key_changes = old.map(|old| old.key) != new.map(|new| new.key);
        let mut old_key_lives_on = false;
        if key_changes && let Some((old, before)) = old.zip(before) {
            match self.taken.get(&old.key) {
                Some(&holder) if holder != old.row => old_key_lives_on = true,
                Some(_) => self.vacate(old.key, before)?,
                None if self.has_overflowed => return Err(self.too_many()),
                None => {}
            }
        }
        if let Some(new) = new
            && (key_changes || self.taken.contains_key(&new.key))
        {
            self.take(new);
        }
        Ok(old_key_lives_on)
    }

    fn take(&mut self, Hashes { key, row }: Hashes) {
        self.vacated.remove(&key);
        self.has_overflowed |= self.taken.len() >= MAX_KEYS;
        if !self.has_overflowed || self.taken.contains_key(&key) {
            self.taken.insert(key, row);
        }
    }

    fn vacate(&mut self, key: u64, row: &TupleData) -> Result<()> {
        self.taken.remove(&key);
        self.last_sequence += 1;
        self.vacated.insert(key, Vacated { sequence: self.last_sequence, row: row.clone() });
        let row_bytes: usize = row.columns.iter().map(|cell| cell.as_bytes().len()).sum();
        self.vacated_bytes += BYTES_PER_VACATED_KEY + row_bytes;
        if self.vacated_bytes > MAX_VACATED_BYTES { Err(self.too_many()) } else { Ok(()) }
    }

    /// Ends the transaction. Returns the rows to send again: consumers got a delete for each,
    /// although the table still has an identical row. `newest_xid` is the highest id of the
    /// transactions that have committed, up to this one.
    pub async fn commit(
        &mut self,
        session: &mut Session,
        newest_xid: u32,
    ) -> Result<Vec<TupleData>> {
        let mut vacated: Vec<_> = std::mem::take(&mut self.vacated).into_values().collect();
        vacated.sort_unstable_by_key(|vacated| vacated.sequence);
        self.taken = HashMap::new();
        self.has_overflowed = false;
        self.vacated_bytes = 0;

        let mut to_resend = Vec::new();
        for Vacated { row, .. } in vacated {
            let answer = session.integer(self.survivor_query(&row, newest_xid)).await?;
            let Some(is_identical) = answer.map(|answer| answer == 1) else { continue };
            if !is_identical {
                let why = "a row passed through the deferrable key of another, which the log does not show";
                return Err(LogProblem::unfollowable(&self.table, why).into());
            }
            to_resend.push(row);
        }
        Ok(to_resend)
    }

    /// Asks what the table has under the key of `row`: 1 for an identical row, 0 for a different
    /// one, and no result for none.
    ///
    /// A different row from a later transaction does not count, as it has messages of its own. An
    /// identical row always counts, as a savepoint's id looks like a later transaction's.
    fn survivor_query(&self, row: &TupleData, newest_xid: u32) -> Statement {
        let text = |cell: &ColumnData| match cell.is_null() {
            true => Value::Null,
            false => String::from_utf8_lossy(cell.as_bytes()).into(),
        };
        let values: Map<_, _> =
            self.columns.iter().cloned().zip(row.columns.iter().map(text)).collect();
        let all_columns: Vec<_> = (0..self.columns.len()).collect();
        let stored = self.row_expression("stored", &all_columns);
        let gone = self.row_expression("gone", &all_columns);
        let stored_key = self.row_expression("stored", &self.key);
        let gone_key = self.row_expression("gone", &self.key);
        let query = format!(
            "SELECT ({stored}::text = {gone}::text)::int FROM {0} stored, json_populate_record(NULL::{0}, ?::json) gone \
             WHERE {stored_key} = {gone_key} AND ({stored}::text = {gone}::text OR age(stored.xmin) >= age('{newest_xid}'::xid))",
            self.table.quoted('"')
        );
        Statement::once(query).text(Value::from(values).to_string())
    }

    /// Such as `ROW(alias."a", alias."b")`.
    fn row_expression(&self, alias: &str, indexes: &[usize]) -> String {
        let column = |&index: &usize| format!("{alias}.{}", quoted(&self.columns[index], '"'));
        let columns: Vec<_> = indexes.iter().map(column).collect();
        format!("ROW({})", columns.join(", "))
    }

    fn hashes(&self, row: &TupleData) -> Hashes {
        let cell =
            |index: usize| row.columns.get(index).map(|cell| (cell.is_null(), cell.as_bytes()));
        let key: Vec<_> = self.key.iter().copied().map(cell).collect();
        let whole: Vec<_> = (0..self.columns.len()).map(cell).collect();
        Hashes { key: self.hasher.hash_one(key), row: self.hasher.hash_one(whole) }
    }

    fn too_many(&self) -> LogError {
        let why = "one transaction moved too many rows between the values of a deferrable key";
        LogProblem::unfollowable(&self.table, why).into()
    }
}
