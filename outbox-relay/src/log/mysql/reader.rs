//! Turns binlog events into entries.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use serde_json::json;

use super::connection::Place;
use super::layout::{Layout, Server};
use super::statements::{Sql, mentions};
use crate::log::capture::{TableName, Watched};
use crate::log::change::{Change, Image, Mark};
use crate::log::engine::{Entries, Entry};
use crate::log::{LogError, LogProblem, Result};

const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
const MARIADB_FLAGS_AT: usize = 12;
const MARIADB_STANDALONE: u8 = 1;
const MARIADB_XA: u8 = 64;

pub(super) struct Reader {
    events: BinlogStream,
    /// The end of the last event.
    place: Place,
    server: Server,
    outbox: TableName,
    watched: Vec<Arc<Watched>>,
    /// By table id, for this transaction. No layout for the outbox.
    tables: HashMap<u64, Option<(Layout, TableMapEvent<'static>)>>,
    transaction: Transaction,
    mark: Mark,
}

#[derive(Default)]
struct Transaction {
    is_open: bool,
    is_xa: bool,
    is_compressed: bool,
    committed_at_micros: i64,
    changed: Option<TableName>,
    savepoints: HashMap<String, Mark>,
}

impl Reader {
    pub fn new(
        events: BinlogStream,
        place: Place,
        server: Server,
        outbox: TableName,
        watched: Vec<Arc<Watched>>,
    ) -> Self {
        let mark = Mark { transaction: place.position().unwrap_or_default(), step: 0, row: 0 };
        Self {
            events,
            place,
            server,
            outbox,
            watched,
            tables: HashMap::new(),
            transaction: Transaction::default(),
            mark,
        }
    }

    pub fn into_entries(self) -> Entries {
        stream::unfold(self, |mut reader| async {
            let event = reader.events.next().await?.map_err(LogError::connection);
            Some((event.and_then(|event| reader.decode(&event)), reader))
        })
        .boxed()
    }

    fn decode(&mut self, event: &Event) -> Result<Vec<Entry>> {
        let header = event.header();
        let seconds = i64::from(header.timestamp());
        let data = event.read_data().map_err(LogError::connection)?;
        // Some events are made up for this connection, and those inside a compressed transaction
        // have no place of their own.
        let is_heartbeat = matches!(data, Some(EventData::HeartbeatEvent));
        if header.log_pos() != 0 && !is_heartbeat && !self.transaction.is_compressed {
            self.place.offset += u64::from(header.log_pos().wrapping_sub(self.place.offset as u32));
        }
        let mut entries = Vec::new();
        match data {
            // The first one names the file that was asked for, perhaps with a checksum behind it.
            Some(EventData::RotateEvent(rotate))
                if !rotate.name().starts_with(&self.place.file) =>
            {
                self.place = Place { file: rotate.name().into_owned(), offset: rotate.position() };
                self.transaction = Transaction::default();
            }
            Some(EventData::GtidEvent(gtid)) => {
                return Ok(self.announce(gtid.immediate_commit_timestamp(), seconds));
            }
            Some(EventData::AnonymousGtidEvent(gtid)) => {
                return Ok(self.announce(gtid.0.immediate_commit_timestamp(), seconds));
            }
            Some(EventData::TransactionPayloadEvent(_)) => {
                self.transaction.is_compressed = true;
                return Ok(entries);
            }
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => {
                self.transaction.is_open = false
            }
            Some(EventData::QueryEvent(query)) => {
                entries = self.statement(&query.query(), &query.schema(), header.server_id())?
            }
            Some(EventData::ExecuteLoadQueryEvent(load)) => {
                entries = self.statement(&load.query(), &load.schema(), header.server_id())?;
            }
            Some(EventData::TableMapEvent(map)) => entries.extend(self.learn(&map, event)?),
            Some(EventData::RowsEvent(rows)) => entries = self.rows(&rows, header.server_id())?,
            Some(EventData::IncidentEvent(_)) => {
                self.stop_any(|_| true, "the server says that its binlog misses changes")?
            }
            _ if header.event_type_raw() == MARIADB_GTID => {
                let flags = event.data().get(MARIADB_FLAGS_AT).copied().unwrap_or_default();
                self.announce(0, seconds);
                self.transaction.is_open = flags & MARIADB_STANDALONE == 0;
                self.transaction.is_xa = flags & MARIADB_XA != 0;
                return Ok(entries);
            }
            _ if MARIADB_COMPRESSED.contains(&header.event_type_raw()) => {
                self.stop_any(|_| true, "the binlog was written with log_bin_compress")?;
                entries.push(Entry::OutboxWritten);
            }
            _ => {}
        }
        if !self.transaction.is_open {
            self.transaction.is_compressed = false;
            self.tables.clear();
            if let Some(position) =
                self.place.position().filter(|position| *position > self.mark.transaction)
            {
                self.mark = Mark { transaction: position, step: 0, row: 0 };
            }
            entries.push(Entry::Boundary(self.mark.transaction));
        }
        Ok(entries)
    }

    /// A GTID comes before a transaction or a lone statement, so no boundary follows it.
    fn announce(&mut self, micros: u64, seconds: i64) -> Vec<Entry> {
        let committed_at_micros =
            if micros == 0 { seconds * 1_000_000 } else { micros.cast_signed() };
        self.transaction = Transaction { committed_at_micros, ..Transaction::default() };
        Vec::new()
    }

    fn statement(&mut self, text: &str, schema: &str, server_id: u32) -> Result<Vec<Entry>> {
        self.mark.step += 1;
        match Sql::read(text, schema, self.server.is_mariadb) {
            Sql::Begin => self.transaction.is_open = true,
            Sql::XaStart => (self.transaction.is_open, self.transaction.is_xa) = (true, true),
            Sql::Commit => self.transaction.is_open = false,
            Sql::Savepoint(name) => drop(self.transaction.savepoints.insert(name, self.mark)),
            Sql::Rollback(savepoint) => {
                self.transaction.is_open &= savepoint.is_some();
                // MySQL does not log a savepoint that came before any change.
                let set_at = savepoint.and_then(|name| self.transaction.savepoints.get(&name));
                let after = set_at.copied().unwrap_or(Mark { step: 0, ..self.mark });
                let undone = |table| Entry::Undone { table, after, before: self.mark };
                return Ok(self.transaction.changed.clone().map(undone).into_iter().collect());
            }
            Sql::Truncate(table) => {
                if let Some(watched) = self.current().find(|own| self.is_same(&own.table, &table)) {
                    return Ok(vec![self.change(
                        watched,
                        Arc::default(),
                        0,
                        server_id,
                        (None, None),
                    )]);
                }
                let why = "a TRUNCATE in another character set may have named it";
                self.stop_any(|own| self.may_be(own, &table), why)?;
            }
            Sql::Reshape(tables, why) => {
                self.stop_any(|own| tables.iter().any(|table| self.may_be(own, table)), why)?;
            }
            Sql::DropDatabase(schema) => {
                let in_it = |own: &TableName| TableName { schema: schema.clone(), ..own.clone() };
                self.stop_any(|own| self.may_be(own, &in_it(own)), "its database was dropped")?;
            }
            Sql::Write => {
                self.stop_any(
                    |table| mentions(text, schema, table),
                    "it was logged as a statement, not with binlog_format = ROW",
                )?;
                return Ok(vec![Entry::OutboxWritten]);
            }
            Sql::Other => {}
        }
        Ok(Vec::new())
    }

    fn learn(&mut self, map: &TableMapEvent, event: &Event) -> Result<Option<Entry>> {
        let is = |table: &TableName| {
            table.name == map.table_name() && table.schema == map.database_name()
        };
        let watched = self.current().find(|watched| is(&watched.table)).cloned();
        if let Some(watched) = watched {
            let (layout, decodable) = Layout::from_event(watched, event, &self.server)?;
            let warning =
                layout.misses_an_excluded_column().then_some(Entry::ExcludedColumnMissing);
            self.tables.insert(map.table_id(), Some((layout, decodable)));
            return Ok(warning);
        }
        if is(&self.outbox) {
            self.tables.insert(map.table_id(), None);
        }
        Ok(None)
    }

    fn rows(&mut self, rows: &RowsEventData, server_id: u32) -> Result<Vec<Entry>> {
        self.mark.step += 1;
        let (layout, map) = match self.tables.get(&rows.table_id()) {
            None => return Ok(Vec::new()),
            Some(None) if rows.columns_after_image().is_some() => {
                return Ok(vec![Entry::OutboxWritten]);
            }
            Some(None) => return Ok(vec![Entry::OutboxDeleted]),
            Some(Some(captured)) => captured,
        };
        let table = &layout.watched.table;
        if self.transaction.is_xa {
            return Err(LogProblem::unfollowable(
                table,
                "an XA transaction is logged before it is known to commit",
            )
            .into());
        }
        if [rows.columns_before_image(), rows.columns_after_image()]
            .iter()
            .flatten()
            .any(|image| !image.all())
        {
            return Err(LogProblem::unfollowable(
                table,
                "it was made without binlog_row_image = FULL",
            )
            .into());
        }
        self.transaction.changed = Some(table.clone());
        let changes = rows.rows(map).zip(0..).map(|(row, index)| {
            let (before, after) = row.map_err(|error| LogProblem::unfollowable(table, error))?;
            let image = |row: Option<_>| row.map(|row| layout.read(row)).transpose();
            Ok(self.change(
                &layout.watched,
                layout.key.clone(),
                index,
                server_id,
                (image(before)?, image(after)?),
            ))
        });
        changes.collect()
    }

    fn change(
        &self,
        watched: &Arc<Watched>,
        key: Arc<[String]>,
        row: u64,
        server_id: u32,
        (before, after): (Option<Image>, Option<Image>),
    ) -> Entry {
        Entry::Change(Change {
            watched: watched.clone(),
            mark: Mark { row, ..self.mark },
            committed_at_micros: self.transaction.committed_at_micros,
            source: json!({
                "connector": if self.server.is_mariadb { "mariadb" } else { "mysql" },
                "db": watched.table.schema,
                "server_id": server_id,
                "file": self.place.file,
                "pos": self.mark.transaction as u32,
                "row": row,
            }),
            key,
            old_key_lives_on: false,
            before,
            after,
        })
    }

    fn is_same(&self, own: &TableName, named: &TableName) -> bool {
        own == named
            || self.server.ignores_case
                && own.to_string().to_lowercase() == named.to_string().to_lowercase()
    }

    /// A statement is logged in its session's character set, which garbles all but ASCII here.
    fn may_be(&self, own: &TableName, named: &TableName) -> bool {
        let ascii = |name: &TableName| name.to_string().replace(|c: char| !c.is_ascii(), "");
        self.is_same(own, named)
            || named.to_string().contains(char::REPLACEMENT_CHARACTER) && ascii(own) == ascii(named)
    }

    /// The tables whose capture had begun at this place.
    fn current(&self) -> impl Iterator<Item = &Arc<Watched>> {
        self.watched.iter().filter(|watched| watched.since <= self.mark.transaction)
    }

    fn stop_any(&self, concerns: impl Fn(&TableName) -> bool, why: &str) -> Result<()> {
        match self.current().find(|watched| concerns(&watched.table)) {
            Some(watched) => Err(LogProblem::unfollowable(&watched.table, why).into()),
            None => Ok(()),
        }
    }
}
