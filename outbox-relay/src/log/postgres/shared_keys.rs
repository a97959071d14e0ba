//! Under a deferrable primary key, two rows can have one key for a while, as when they swap. The
//! delete for the row that leaves would then remove, at each consumer, the row that has come.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use pg_walstream::{ColumnData, TupleData};
use serde_json::{Map, Value};
use surehop_migrations::internal::{Session, Statement};

use crate::log::capture::{TableName, quoted};
use crate::log::{LogProblem, Result};

const MOST_KEYS: usize = 1_500_000;
const MOST_DOUBTED_BYTES: usize = 32 << 20;
const BYTES_FOR_EACH_DOUBT: usize = 1024;

/// One such table, through one transaction.
pub(super) struct SharedKeys {
    table: TableName,
    columns: Vec<String>,
    key: Vec<usize>,
    hasher: RandomState,
    /// For each key that a row has entered, the row that consumers now hold.
    entered: HashMap<u64, u64>,
    has_overflowed: bool,
    /// Keys that the row which consumers held has left. An older row may still be there.
    doubted: HashMap<u64, (u64, TupleData)>,
    doubts: u64,
    doubted_bytes: usize,
}

impl SharedKeys {
    pub fn new(table: &TableName, columns: Vec<String>, key: &[String]) -> Self {
        Self {
            table: table.clone(),
            key: (0..columns.len()).filter(|&place| key.contains(&columns[place])).collect(),
            columns,
            hasher: RandomState::new(),
            entered: HashMap::new(),
            has_overflowed: false,
            doubted: HashMap::new(),
            doubts: 0,
            doubted_bytes: 0,
        }
    }

    /// Goes on with the transaction that `earlier` followed, under the table's new columns.
    pub fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) if earlier.columns == self.columns && earlier.key == self.key => earlier,
            _ => self,
        }
    }

    /// Notes a change, and says whether the key that its row leaves belongs to another row by now.
    pub fn note(&mut self, before: Option<&TupleData>, after: Option<&TupleData>) -> Result<bool> {
        let old = before.map(|row| self.hashes(row, None));
        let new = after.map(|row| self.hashes(row, before));
        let (mut lives_on, moves) = (false, old.map(|(key, _)| key) != new.map(|(key, _)| key));
        if let Some(((key, row), before)) = old.zip(before).filter(|_| moves) {
            match self.entered.get(&key) {
                Some(&held) if held != row => lives_on = true,
                Some(_) => self.doubt(key, before)?,
                None if self.has_overflowed => return Err(self.too_many()),
                None => {}
            }
        }
        if let Some((key, row)) = new.filter(|(key, _)| moves || self.entered.contains_key(key)) {
            self.doubted.remove(&key);
            self.has_overflowed |= self.entered.len() >= MOST_KEYS;
            if !self.has_overflowed || self.entered.contains_key(&key) {
                self.entered.insert(key, row);
            }
        }
        Ok(lives_on)
    }

    fn doubt(&mut self, key: u64, row: &TupleData) -> Result<()> {
        self.entered.remove(&key);
        self.doubts += 1;
        self.doubted.insert(key, (self.doubts, row.clone()));
        self.doubted_bytes += BYTES_FOR_EACH_DOUBT
            + row.columns.iter().map(|cell| cell.as_bytes().len()).sum::<usize>();
        if self.doubted_bytes > MOST_DOUBTED_BYTES { Err(self.too_many()) } else { Ok(()) }
    }

    /// At the commit: the rows whose delete was sent although their twin stays, to be sent again.
    /// `newest_xid` is the highest of the transactions that have committed, up to this one.
    pub async fn commit(
        &mut self,
        session: &mut Session,
        newest_xid: u32,
    ) -> Result<Vec<TupleData>> {
        let doubted: BTreeMap<_, _> = std::mem::take(&mut self.doubted).into_values().collect();
        (self.entered, self.has_overflowed, self.doubted_bytes) = (HashMap::new(), false, 0);
        let mut twins = Vec::new();
        for row in doubted.into_values() {
            match session.integer(self.survivor(&row, newest_xid)).await? {
                Some(1) => twins.push(row),
                Some(_) => {
                    let why = "a row passed through the deferrable key of another, which the log does not show";
                    return Err(LogProblem::unfollowable(&self.table, why).into());
                }
                None => {}
            }
        }
        Ok(twins)
    }

    /// 1 if the table has this very row, and 0 if it has another under its key. Another row of a
    /// later transaction does not count, as that has messages of its own. This very row always does,
    /// as a savepoint's id looks like a later transaction's.
    fn survivor(&self, row: &TupleData, newest_xid: u32) -> Statement {
        let text = |cell: &ColumnData| match cell.is_null() {
            true => Value::Null,
            false => String::from_utf8_lossy(cell.as_bytes()).into(),
        };
        let values: Map<_, _> =
            self.columns.iter().cloned().zip(row.columns.iter().map(text)).collect();
        let of = |alias: &str, places: &mut dyn Iterator<Item = usize>| {
            let names =
                places.map(|place| format!("{alias}.{}", quoted(&self.columns[place], '"')));
            format!("ROW({})", names.collect::<Vec<_>>().join(", "))
        };
        let [stored, gone] =
            ["stored", "gone"].map(|alias| of(alias, &mut (0..self.columns.len())));
        let [stored_key, gone_key] =
            ["stored", "gone"].map(|alias| of(alias, &mut self.key.iter().copied()));
        let query = format!(
            "SELECT ({stored}::text = {gone}::text)::int FROM {0} stored, json_populate_record(NULL::{0}, ?::json) gone \
             WHERE {stored_key} = {gone_key} AND ({stored}::text = {gone}::text OR age(stored.xmin) >= age('{newest_xid}'::xid))",
            self.table.quoted('"')
        );
        Statement::once(query).text(Value::from(values).to_string())
    }

    /// Of its key and of all of it. A large value that an update left alone is only in `before`.
    fn hashes(&self, row: &TupleData, before: Option<&TupleData>) -> (u64, u64) {
        let cell = |place: usize| {
            let own = row.columns.get(place).filter(|cell| !cell.is_unchanged());
            own.or(before.and_then(|row| row.columns.get(place)))
                .map(|cell| (cell.is_null(), cell.as_bytes()))
        };
        let key: Vec<_> = self.key.iter().copied().map(cell).collect();
        let whole: Vec<_> = (0..self.columns.len()).map(cell).collect();
        (self.hasher.hash_one(key), self.hasher.hash_one(whole))
    }

    fn too_many(&self) -> crate::log::LogError {
        let why = "one transaction moved too many rows between the values of a deferrable key";
        LogProblem::unfollowable(&self.table, why).into()
    }
}
