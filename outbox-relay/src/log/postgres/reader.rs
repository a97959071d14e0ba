//! Turns pgoutput messages into entries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pg_walstream::{
    ColumnInfo, LogicalReplicationMessage as Pgoutput, LogicalReplicationParser, TupleData,
};
use pgwire_replication::{Lsn, ReplicationEvent};
use serde_json::{Value, json};
use surehop_migrations::sql::{Session, Statement};
use surehop_migrations::{Database, Table};
use tokio::sync::watch;

use super::connection::Client;
use super::values::Kind;
use crate::log::capture::Watched;
use crate::log::change::{Change, Image, Mark, UNCHANGED};
use crate::log::engine::{Entries, Entry, first, texts};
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
        database: database.clone(),
        database_name: name,
        outbox,
        watched: with_oids,
        domains: HashMap::new(),
        layouts: HashMap::new(),
        just_described: None,
        partial_partitions: HashMap::new(),
        transaction: None,
        mark: Mark::default(),
    };
    Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).boxed())
}

struct Reader {
    client: Client,
    saved: watch::Receiver<u64>,
    parser: LogicalReplicationParser,
    database: Database,
    database_name: String,
    outbox: u32,
    watched: Vec<(u32, Arc<Watched>)>,
    domains: HashMap<u32, Kind>,
    layouts: HashMap<u32, Layout>,
    /// A partition is described right after the table as which it is published.
    just_described: Option<u32>,
    /// By table, the partitions that log only the key of an old row. The log calls those rows whole.
    partial_partitions: HashMap<u32, HashSet<u32>>,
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
                self.transaction = None;
                Ok(vec![Entry::Boundary(end_lsn.0)])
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
                    partial.extend((replica_identity != FULL_IDENTITY).then_some(relation_id));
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
        let is_partial =
            self.partial_partitions.get(&oid).is_some_and(|partitions| !partitions.is_empty());
        let before = before.map(|row| row.filter(|_| !is_partial));
        // COPY logs many rows under one LSN.
        self.mark.row = if self.mark.step == lsn { self.mark.row + 1 } else { 0 };
        self.mark.step = lsn;
        Ok(self.entry(oid, before, after)?.into_iter().collect())
    }

    /// `before` is `Some(None)` if there was an old row that the log does not have whole.
    fn entry(
        &self,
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
        let (Some(layout), Some(transaction)) = (self.layouts.get(&oid), self.transaction) else {
            return Ok(None);
        };
        let Watched { table, since, .. } = &*layout.watched;
        if self.mark.transaction < *since {
            return Ok(None);
        }
        let no_old_row =
            || LogProblem::unfollowable(table, "it was made without REPLICA IDENTITY FULL");
        let before = before.map(|row| layout.read(&row.ok_or_else(no_old_row)?)).transpose()?;
        Ok(Some(Entry::Change(Change {
            watched: layout.watched.clone(),
            mark: self.mark,
            committed_at_micros: transaction.committed_at_micros,
            source: json!({
                "connector": "postgresql",
                "db": self.database_name,
                "schema": table.schema,
                "lsn": self.mark.transaction,
                "txId": transaction.xid,
            }),
            key: layout.key.clone(),
            before,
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
        let key = primary_key(&mut self.database.session(), oid, columns).await?;
        let columns = columns.iter().map(|column| {
            let kind =
                self.domains.get(&column.type_id).copied().unwrap_or(Kind::of(column.type_id));
            (column.name.to_string(), kind)
        });
        Ok(Some(Layout::new(watched.clone(), key, columns)))
    }
}

/// With a full replica identity, the log calls every column a key, so the catalog is asked. If the
/// key has changed since, there is none, and the whole table is kept in order.
async fn primary_key(
    session: &mut Session,
    oid: u32,
    columns: &[ColumnInfo],
) -> Result<Arc<[String]>> {
    let query = Statement::once(format!(
        "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
         AND attnum = ANY(indkey[:indnkeyatts - 1]) WHERE indrelid = {oid} AND indisprimary"
    ));
    let key: Arc<[String]> = texts(session, query).await?.into_iter().map(|[name]| name).collect();
    let is_logged = key.iter().all(|name| columns.iter().any(|column| *column.name == **name));
    Ok(if is_logged { key } else { Arc::default() })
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
