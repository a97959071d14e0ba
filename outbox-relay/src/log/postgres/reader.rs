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
use crate::log::capture::Watched;
use crate::log::catalog::{first, texts};
use crate::log::change::{Change, Image, Mark, UNCHANGED};
use crate::log::engine::{Entries, Entry};
use crate::log::{LogError, LogProblem, Result};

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
    let (outbox, mut with_oids) = (oid(outbox.to_string()).await?, Vec::new());
    for watched in watched {
        with_oids.push((oid(watched.table.quoted('"')).await?, watched));
    }
    let [name] = first(&mut session, Statement::once("SELECT current_database()::text")).await?;
    let reader = Reader {
        client,
        saved,
        parser: LogicalReplicationParser::with_protocol_version(1),
        session,
        database_name: name,
        outbox,
        watched: with_oids,
        domains: HashMap::new(),
        layouts: HashMap::new(),
        just_described: None,
        partial_partitions: HashMap::new(),
        shared_keys: BTreeMap::new(),
        newest_xid: None,
        transaction: None,
        mark: Mark::default(),
    };
    Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).boxed())
}

struct Reader {
    client: Client,
    saved: watch::Receiver<u64>,
    parser: LogicalReplicationParser,
    session: Session,
    database_name: String,
    outbox: u32,
    watched: Vec<(u32, Arc<Watched>)>,
    domains: HashMap<u32, Kind>,
    layouts: HashMap<u32, Layout>,
    /// A partition is described right after the table as which it is published.
    just_described: Option<u32>,
    /// By table, the partitions that log only the key of an old row, each with the names of that
    /// key. The log calls those rows whole, and does not say which partition a row is in.
    partial_partitions: HashMap<u32, HashMap<u32, Vec<Arc<str>>>>,
    /// For each table with a deferrable key.
    shared_keys: BTreeMap<u32, SharedKeys>,
    newest_xid: Option<u32>,
    transaction: Option<Transaction>,
    mark: Mark,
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
                let mut entries = self.twins_that_stay().await?;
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
        let (oid, before, after) = match message {
            Pgoutput::Insert { relation_id, tuple } => (relation_id, None, Some(tuple)),
            Pgoutput::Update { relation_id, old_tuple, new_tuple, key_type } => (
                relation_id,
                Some(old_tuple.filter(|_| key_type == Some(WHOLE_OLD_ROW))),
                Some(new_tuple),
            ),
            Pgoutput::Delete { relation_id, old_tuple, key_type } => {
                (relation_id, Some(Some(old_tuple).filter(|_| key_type == WHOLE_OLD_ROW)), None)
            }
            Pgoutput::Truncate { relation_ids, .. } => {
                // Numbered by table, as one statement may truncate several, captured or not.
                self.just_described = None;
                let mut oids = relation_ids;
                oids.sort_unstable();
                let mut entries = Vec::new();
                for oid in oids {
                    (self.mark.step, self.mark.row) = (lsn, oid.into());
                    entries.extend(self.entry(oid, None, None)?);
                }
                return Ok(entries);
            }
            Pgoutput::Relation {
                relation_id,
                namespace,
                relation_name,
                replica_identity,
                columns,
            } => {
                if let Some(layout) =
                    self.learn(relation_id, &namespace, &relation_name, &columns).await?
                {
                    let warning =
                        layout.misses_an_excluded_column().then_some(Entry::ExcludedColumnMissing);
                    self.layouts.insert(relation_id, layout);
                    self.just_described = Some(relation_id);
                    return Ok(warning.into_iter().collect());
                }
                if let Some(table) =
                    self.just_described.take().filter(|_| relation_id != self.outbox)
                {
                    let partial = self.partial_partitions.entry(table).or_default();
                    partial.remove(&relation_id);
                    if replica_identity != FULL_IDENTITY {
                        let key = columns.iter().filter(|column| column.is_key());
                        partial
                            .insert(relation_id, key.map(|column| column.name.clone()).collect());
                    }
                }
                return Ok(Vec::new());
            }
            // For a domain, this names the type under it. An empty namespace is pg_catalog.
            Pgoutput::Type { type_id, namespace, type_name }
                if namespace.is_empty() || namespace == "pg_catalog" =>
            {
                self.domains.insert(type_id, Kind::named(&type_name));
                return Ok(Vec::new());
            }
            _ => return Ok(Vec::new()),
        };
        self.just_described = None;
        let before = before.map(|row| row.filter(|row| self.is_whole(oid, row)));
        // COPY logs many rows under one LSN.
        self.mark.row = if self.mark.step == lsn { self.mark.row + 1 } else { 0 };
        self.mark.step = lsn;
        Ok(self.entry(oid, before, after)?.into_iter().collect())
    }

    /// An old row is whole if it has a value that no partial partition would have logged.
    fn is_whole(&self, table: u32, row: &TupleData) -> bool {
        let (Some(layout), Some(partial)) =
            (self.layouts.get(&table), self.partial_partitions.get(&table))
        else {
            return true;
        };
        partial.values().all(|key| {
            let mut others = layout
                .names()
                .zip(&row.columns)
                .filter(|(name, _)| !key.iter().any(|own| **own == **name))
                .peekable();
            others.peek().is_none() || others.any(|(_, cell)| !cell.is_null())
        })
    }

    async fn twins_that_stay(&mut self) -> Result<Vec<Entry>> {
        let (xid, mut twins) = (self.transaction.map_or(0, |open| open.xid), Vec::new());
        // Transaction ids wrap round.
        let is_newer = |seen: &u32| seen.wrapping_sub(xid).cast_signed() > 0;
        let newest_xid = *self.newest_xid.insert(self.newest_xid.filter(is_newer).unwrap_or(xid));
        for (&oid, keys) in &mut self.shared_keys {
            twins.extend(
                keys.commit(&mut self.session, newest_xid).await?.into_iter().map(|row| (oid, row)),
            );
        }
        let mut entries = Vec::new();
        for (row, (oid, twin)) in (0..).zip(twins) {
            self.mark = Mark { step: self.mark.transaction, row, ..self.mark };
            entries.extend(self.change(oid, None, Some(twin), false)?);
        }
        Ok(entries)
    }

    /// `before` is `Some(None)` if there was an old row that the log does not have whole.
    fn entry(
        &mut self,
        oid: u32,
        before: Option<Option<TupleData>>,
        after: Option<TupleData>,
    ) -> Result<Option<Entry>> {
        if oid == self.outbox {
            return Ok(Some(if after.is_some() {
                Entry::OutboxWritten
            } else {
                Entry::OutboxDeleted
            }));
        }
        let Some(layout) = self.layouts.get(&oid) else { return Ok(None) };
        let Watched { table, since, .. } = &*layout.watched;
        if self.mark.transaction < *since {
            return Ok(None);
        }
        let no_old_row =
            || LogProblem::unfollowable(table, "it was made without REPLICA IDENTITY FULL");
        let before = before.map(|row| row.ok_or_else(no_old_row)).transpose()?;
        let keys = self.shared_keys.get_mut(&oid);
        let lives_on = keys.map(|keys| keys.note(before.as_ref(), after.as_ref())).transpose()?;
        self.change(oid, before, after, lives_on == Some(true))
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

    async fn learn(
        &mut self,
        oid: u32,
        schema: &str,
        name: &str,
        columns: &[ColumnInfo],
    ) -> Result<Option<Layout>> {
        // By number for a table that was renamed, and by name for one that was made again.
        let found = self.watched.iter().find(|(own, _)| *own == oid).or_else(|| {
            self.watched
                .iter()
                .find(|(_, watched)| watched.table.schema == schema && watched.table.name == name)
        });
        let Some((_, watched)) = found else { return Ok(None) };
        let (key, is_deferrable) = primary_key(&mut self.session, oid, columns).await?;
        let earlier = self.shared_keys.remove(&oid);
        if is_deferrable {
            let names = columns.iter().map(|column| column.name.to_string()).collect();
            self.shared_keys
                .insert(oid, SharedKeys::new(&watched.table, names, &key).after(earlier));
        }
        let columns = columns.iter().map(|column| {
            let kind =
                self.domains.get(&column.type_id).copied().unwrap_or(Kind::of(column.type_id));
            (column.name.to_string(), kind)
        });
        Ok(Some(Layout::new(watched.clone(), key, columns)))
    }
}

/// With a full replica identity, the log calls every column a key, so the catalog is asked. If the
/// key has changed since, there is none, and the whole table is kept in order. Also says whether the
/// key is deferrable.
async fn primary_key(
    session: &mut Session,
    oid: u32,
    columns: &[ColumnInfo],
) -> Result<(Arc<[String]>, bool)> {
    let query = Statement::once(format!(
        "SELECT attname::text, indimmediate::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
         AND attnum = ANY(indkey[:indnkeyatts - 1]) WHERE indrelid = {oid} AND indisprimary"
    ));
    let found = texts(session, query).await?;
    let is_deferrable = found.iter().any(|[_, is_immediate]| is_immediate == "false");
    let key: Arc<[String]> = found.into_iter().map(|[name, _]| name).collect();
    let is_logged = key.iter().all(|name| columns.iter().any(|column| *column.name == **name));
    Ok(if is_logged { (key, is_deferrable) } else { (Arc::default(), false) })
}

impl Layout {
    fn read(&self, row: &TupleData) -> std::result::Result<Image, LogProblem> {
        self.image(row.columns.iter(), |kind, data| {
            if data.is_null() {
                Ok(Value::Null)
            } else if data.is_unchanged() {
                Ok(UNCHANGED.into())
            } else {
                kind.read(data.as_bytes())
            }
        })
    }
}
