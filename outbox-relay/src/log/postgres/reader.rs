//! Turns pgoutput messages into entries.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pg_walstream::{
    ColumnInfo, LogicalReplicationMessage as Pgoutput, LogicalReplicationParser, TupleData,
};
use pgwire_replication::{Lsn, ReplicationEvent};
use serde_json::{Value, json};
use surehop_migrations::internal::{Session, Statement};
use surehop_migrations::{Database, Table};
use tokio::sync::watch;

use super::connection::Client;
use super::shared_keys::SharedKeys;
use super::values::Kind;
use crate::log::capture::{TableName, Watched};
use crate::log::catalog::{first, texts};
use crate::log::change::{Change, Image, Mark};
use crate::log::engine::{Entries, Entry};
use crate::log::{LogError, LogProblem, Result};

/// PostgreSQL counts time from the year 2000.
const MICROS_UNTIL_2000: i64 = 946_684_800_000_000;
const WHOLE_OLD_ROW: char = 'O';
const FULL_IDENTITY: u8 = b'f';

type Layout = crate::log::layout::Layout<Kind>;

pub(super) async fn read(
    client: Client,
    database: &Database,
    outbox: &Table,
    watched: Vec<Arc<Watched>>,
    saved: watch::Receiver<u64>,
) -> Result<Entries> {
    let mut session = database.session();
    let mut oid = async |name: String| {
        let query = Statement::once("SELECT to_regclass(?)::oid::bigint").text(name);
        session.integer(query).await.map(|oid| oid.unwrap_or_default() as u32)
    };
    let outbox_oid = oid(outbox.to_string()).await?;
    let mut tables = Vec::new();
    for watched in watched {
        tables.push(CapturedTable { oid: oid(watched.table.quoted('"')).await?, watched });
    }
    let [name] = first(&mut session, Statement::once("SELECT current_database()::text")).await?;
    let reader = Reader {
        client,
        saved,
        parser: LogicalReplicationParser::with_protocol_version(1),
        session,
        database_name: name,
        outbox_oid,
        tables,
        domains: HashMap::new(),
        layouts: HashMap::new(),
        just_described: None,
        described_partition: None,
        partial_partitions: HashMap::new(),
        shared_keys: BTreeMap::new(),
        newest_xid: None,
        transaction: None,
        mark: Mark::default(),
    };
    Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).boxed())
}

/// Its maps are keyed by OID.
struct Reader {
    client: Client,
    saved: watch::Receiver<u64>,
    parser: LogicalReplicationParser,
    session: Session,
    database_name: String,
    outbox_oid: u32,
    tables: Vec<CapturedTable>,
    domains: HashMap<u32, Kind>,
    layouts: HashMap<u32, Layout>,
    /// The captured table that the server has just described. The server describes a partition
    /// right after its table, and names no other link between the two.
    just_described: Option<u32>,
    /// The partition that the next row is in, if the server has just described one.
    described_partition: Option<u32>,
    /// By table, the partitions that log only the key of an old row, each with the names of that
    /// key. The log calls those rows whole, and does not say which partition a row is in.
    partial_partitions: HashMap<u32, HashMap<u32, Vec<Arc<str>>>>,
    /// For each table with a deferrable key.
    shared_keys: BTreeMap<u32, SharedKeys>,
    newest_xid: Option<u32>,
    transaction: Option<Transaction>,
    mark: Mark,
}

struct CapturedTable {
    /// Its OID when reading began.
    oid: u32,
    watched: Arc<Watched>,
}

/// What the log has of a row as it was before a change.
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each row")]
enum OldRow {
    /// An insert or a truncate has none.
    Absent,
    Whole(TupleData),
    /// There was one, and the log has only its key or nothing.
    Incomplete,
}

#[derive(Default)]
struct PrimaryKey {
    columns: Arc<[String]>,
    is_deferrable: bool,
}

#[derive(Clone, Copy)]
struct Transaction {
    xid: u32,
    committed_at_micros: i64,
}

impl Reader {
    async fn next(&mut self) -> Result<Vec<Entry>> {
        self.client.0.update_applied_lsn(Lsn(*self.saved.borrow()));
        let event = self.client.0.recv().await.map_err(LogError::connection)?;
        match event.ok_or_else(|| LogError::connection("the server ended it"))? {
            ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                self.mark = Mark { transaction: final_lsn.0, step: 0, row: 0 };
                self.transaction = Some(Transaction {
                    xid,
                    committed_at_micros: commit_time_micros + MICROS_UNTIL_2000,
                });
                Ok(Vec::new())
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                let mut entries = self.resend_surviving_rows().await?;
                self.transaction = None;
                entries.push(Entry::Boundary(end_lsn.0));
                Ok(entries)
            }
            ReplicationEvent::KeepAlive { wal_end, .. } if self.transaction.is_none() => {
                Ok(vec![Entry::Boundary(wal_end.0)])
            }
            ReplicationEvent::XLogData { wal_start, data, .. } => {
                let parsed =
                    self.parser.parse_wal_message_bytes(data).map_err(LogError::connection)?;
                self.decode(wal_start.0, parsed.message).await
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn decode(&mut self, lsn: u64, message: Pgoutput) -> Result<Vec<Entry>> {
        match message {
            Pgoutput::Insert { relation_id, tuple } => {
                self.row_changed(lsn, relation_id, OldRow::Absent, Some(tuple))
            }
            Pgoutput::Update { relation_id, old_tuple, mut new_tuple, key_type } => {
                let before = self.old_row(relation_id, old_tuple, key_type);
                // A large value that the update left alone is logged only in the old row.
                if let OldRow::Whole(old) = &before {
                    let cells = new_tuple.columns.iter_mut().zip(&old.columns);
                    cells
                        .filter(|(new, _)| new.is_unchanged())
                        .for_each(|(new, old)| new.clone_from(old));
                }
                self.row_changed(lsn, relation_id, before, Some(new_tuple))
            }
            Pgoutput::Delete { relation_id, old_tuple, key_type } => {
                let before = self.old_row(relation_id, Some(old_tuple), Some(key_type));
                self.row_changed(lsn, relation_id, before, None)
            }
            Pgoutput::Truncate { relation_ids, .. } => self.truncated(lsn, relation_ids),
            Pgoutput::Relation {
                relation_id,
                namespace,
                relation_name,
                replica_identity,
                columns,
            } => match self.find_captured(relation_id, &namespace, &relation_name) {
                Some(watched) => self.learn_table(relation_id, watched, &columns).await,
                None => {
                    self.learn_partition(relation_id, replica_identity, &columns);
                    Ok(Vec::new())
                }
            },
            // For a domain, this names the type under it. An empty namespace is pg_catalog.
            Pgoutput::Type { type_id, namespace, type_name }
                if namespace.is_empty() || namespace == "pg_catalog" =>
            {
                self.domains.insert(type_id, Kind::named(&type_name));
                Ok(Vec::new())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn row_changed(
        &mut self,
        lsn: u64,
        oid: u32,
        before: OldRow,
        after: Option<TupleData>,
    ) -> Result<Vec<Entry>> {
        self.just_described = None;
        // COPY logs many rows under one LSN.
        self.mark.row = if self.mark.step == lsn { self.mark.row + 1 } else { 0 };
        self.mark.step = lsn;
        let partition = self.described_partition.take().zip(self.layouts.get(&oid));
        let partition = partition.and_then(|(partition, Layout { watched, .. })| {
            let is_followed = self.mark.transaction >= watched.since.max(watched.recovered_at);
            is_followed.then(|| Entry::Partition(watched.clone(), partition))
        });
        let entry = self.entry(oid, before, after);
        Ok(partition.into_iter().chain(self.or_trouble(oid, entry)?).collect())
    }

    /// A problem with one table does not end the reading.
    fn or_trouble(&self, oid: u32, entry: Result<Option<Entry>>) -> Result<Option<Entry>> {
        match (entry, self.layouts.get(&oid)) {
            (Err(LogError::Problems(mut problems)), Some(Layout { watched, .. })) => {
                Ok(problems.pop().map(|problem| Entry::Trouble {
                    watched: watched.clone(),
                    mark: self.mark,
                    problem,
                }))
            }
            (entry, _) => entry,
        }
    }

    fn truncated(&mut self, lsn: u64, mut oids: Vec<u32>) -> Result<Vec<Entry>> {
        self.just_described = None;
        self.described_partition = None;
        oids.sort_unstable();
        let mut entries = Vec::new();
        for oid in oids {
            // One statement may truncate several tables. With the OID in place of a count, a mark
            // does not depend on which of them are captured.
            self.mark.step = lsn;
            self.mark.row = oid.into();
            entries.extend(self.entry(oid, OldRow::Absent, None)?);
        }
        Ok(entries)
    }

    fn old_row(&self, oid: u32, row: Option<TupleData>, key_type: Option<char>) -> OldRow {
        match row {
            Some(row) if key_type == Some(WHOLE_OLD_ROW) && self.is_whole(oid, &row) => {
                OldRow::Whole(row)
            }
            _ => OldRow::Incomplete,
        }
    }

    /// A partial partition logs NULL for each column outside its key. So an old row is whole if,
    /// for each such partition, it has a value outside that key, or the key covers all columns.
    fn is_whole(&self, table: u32, row: &TupleData) -> bool {
        let Some(layout) = self.layouts.get(&table) else { return true };
        let Some(partitions) = self.partial_partitions.get(&table) else { return true };
        partitions.values().all(|key| {
            let is_in_key = |name: &str| key.iter().any(|column| **column == *name);
            let cells = layout.names().zip(&row.columns);
            let mut outside_key = cells.filter(|(name, _)| !is_in_key(name)).peekable();
            outside_key.peek().is_none() || outside_key.any(|(_, cell)| !cell.is_null())
        })
    }

    /// At a commit, gives an insert for each row that [`SharedKeys::commit`] returns.
    async fn resend_surviving_rows(&mut self) -> Result<Vec<Entry>> {
        let newest_xid = self.advance_newest_xid();
        let mut survivors = Vec::new();
        for (&oid, keys) in &mut self.shared_keys {
            match keys.commit(&mut self.session, newest_xid).await {
                Ok(rows) => survivors.extend(rows.into_iter().map(|row| (oid, Ok(row)))),
                Err(error) => survivors.push((oid, Err(error))),
            }
        }
        let mut entries = Vec::new();
        for (index, (oid, row)) in (0..).zip(survivors) {
            // The commit's LSN sorts these after all of the transaction's own changes.
            self.mark = Mark { step: self.mark.transaction, row: index, ..self.mark };
            let entry = row.and_then(|row| self.change(oid, None, Some(row), false));
            entries.extend(self.or_trouble(oid, entry)?);
        }
        Ok(entries)
    }

    fn advance_newest_xid(&mut self) -> u32 {
        let current = self.transaction.map_or(0, |open| open.xid);
        let newest = match self.newest_xid {
            // Transaction ids wrap round.
            Some(seen) if seen.wrapping_sub(current).cast_signed() > 0 => seen,
            _ => current,
        };
        self.newest_xid = Some(newest);
        newest
    }

    fn entry(
        &mut self,
        oid: u32,
        before: OldRow,
        after: Option<TupleData>,
    ) -> Result<Option<Entry>> {
        if oid == self.outbox_oid {
            let entry = if after.is_some() { Entry::OutboxWritten } else { Entry::OutboxDeleted };
            return Ok(Some(entry));
        }
        let Some(layout) = self.layouts.get(&oid) else { return Ok(None) };
        let Watched { table, since, .. } = &*layout.watched;
        if self.mark.transaction < *since {
            return Ok(None);
        }
        let before = match before {
            OldRow::Absent => None,
            OldRow::Whole(row) => Some(row),
            OldRow::Incomplete => {
                let why = "it was made without REPLICA IDENTITY FULL";
                return Err(LogProblem::unfollowable(table, why).into());
            }
        };
        let old_key_lives_on = match self.shared_keys.get_mut(&oid) {
            Some(keys) => keys.note(before.as_ref(), after.as_ref())?,
            None => false,
        };
        self.change(oid, before, after, old_key_lives_on)
    }

    fn change(
        &self,
        oid: u32,
        before: Option<TupleData>,
        after: Option<TupleData>,
        old_key_lives_on: bool,
    ) -> Result<Option<Entry>> {
        let (Some(layout), Some(transaction)) = (self.layouts.get(&oid), self.transaction) else {
            return Ok(None);
        };
        Ok(Some(Entry::Change(Change {
            watched: layout.watched.clone(),
            mark: self.mark,
            committed_at_micros: transaction.committed_at_micros,
            source: json!({
                "connector": "postgresql",
                "db": self.database_name,
                "schema": layout.watched.table.schema,
                "lsn": self.mark.transaction,
                "txId": transaction.xid,
            }),
            key: layout.key.clone(),
            old_key_lives_on,
            before: before.map(|row| layout.read(&row)).transpose()?,
            after: after.map(|row| layout.read(&row)).transpose()?,
        })))
    }

    /// The OID finds a table that was renamed, and the name finds one that was made again.
    fn find_captured(&self, oid: u32, schema: &str, name: &str) -> Option<Arc<Watched>> {
        let has_name = |table: &TableName| table.schema == schema && table.name == name;
        let by_oid = self.tables.iter().find(|captured| captured.oid == oid);
        let by_name = || self.tables.iter().find(|captured| has_name(&captured.watched.table));
        by_oid.or_else(by_name).map(|captured| captured.watched.clone())
    }

    async fn learn_table(
        &mut self,
        oid: u32,
        watched: Arc<Watched>,
        columns: &[ColumnInfo],
    ) -> Result<Vec<Entry>> {
        let mut key = primary_key(&mut self.session, oid, columns).await?;
        // The catalog has no key for a table that was replaced since.
        let successor =
            self.tables.iter().find(|own| own.watched.table == watched.table && own.oid != oid);
        if let Some(successor) = successor.filter(|_| key.columns.is_empty()) {
            key = primary_key(&mut self.session, successor.oid, columns).await?;
        }
        let earlier = self.shared_keys.remove(&oid);
        if key.is_deferrable {
            let names = columns.iter().map(|column| column.name.to_string()).collect();
            let keys = SharedKeys::new(&watched.table, names, &key.columns).continuing(earlier);
            self.shared_keys.insert(oid, keys);
        }
        let columns = columns.iter().map(|column| {
            let kind =
                self.domains.get(&column.type_id).copied().unwrap_or(Kind::of(column.type_id));
            (column.name.to_string(), kind)
        });
        let layout = Layout::new(watched, key.columns, columns);
        let announcement = layout.announce(Mark { step: u64::MAX, ..self.mark });
        self.layouts.insert(oid, layout);
        self.just_described = Some(oid);
        Ok(announcement.into_iter().collect())
    }

    /// If this relation is a partition of a captured table, notes whether it logs whole old rows.
    fn learn_partition(&mut self, oid: u32, replica_identity: u8, columns: &[ColumnInfo]) {
        let Some(table) = self.just_described.take() else { return };
        if oid == self.outbox_oid {
            return;
        }
        self.described_partition = Some(oid);
        let partial = self.partial_partitions.entry(table).or_default();
        if replica_identity == FULL_IDENTITY {
            partial.remove(&oid);
        } else {
            let key = columns.iter().filter(|column| column.is_key());
            partial.insert(oid, key.map(|column| column.name.clone()).collect());
        }
    }
}

/// With a full replica identity, the log calls every column a key, so we ask the catalog. If the
/// catalog's key has a column that the logged table lacks, the key has changed since. The result is
/// then empty, which keeps the whole table in order.
async fn primary_key(
    session: &mut Session,
    oid: u32,
    columns: &[ColumnInfo],
) -> Result<PrimaryKey> {
    let found = key_columns(session, oid).await?;
    let is_deferrable = found.iter().any(|[_, is_immediate]| is_immediate == "false");
    let key: Arc<[String]> = found.into_iter().map(|[name, _]| name).collect();
    let is_logged = key.iter().all(|name| columns.iter().any(|column| *column.name == **name));
    Ok(if is_logged { PrimaryKey { columns: key, is_deferrable } } else { PrimaryKey::default() })
}

/// Each column of a table's primary key, and whether that key is checked at once.
pub(super) async fn key_columns(session: &mut Session, oid: u32) -> Result<Vec<[String; 2]>> {
    let query = Statement::once(format!(
        "SELECT attname::text, indimmediate::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
         AND attnum = ANY(indkey[:indnkeyatts - 1]) WHERE indrelid = {oid} AND indisprimary"
    ));
    texts(session, query).await
}

impl Layout {
    fn read(&self, row: &TupleData) -> std::result::Result<Image, LogProblem> {
        self.image(row.columns.iter(), |kind, data| {
            if data.is_null() {
                Ok(Value::Null)
            } else if data.is_unchanged() {
                Err("the log lacks its value")
            } else {
                kind.read(data.as_bytes())
            }
        })
    }
}
