//! Turns binlog events into entries.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{
    BinlogEventHeader, Event, EventData, RowsEventData, TableMapEvent,
};
use serde_json::json;
use surehop_migrations::Database;

use super::gtids::{Gtid, Tracker};
use super::layout::{Layout, Server};
use super::place::Place;
use super::statements::{Sql, mentions};
use super::torn_file::{NextFile, is_torn, read_on};
use crate::log::capture::{TableName, Watched};
use crate::log::change::{Change, Image, Mark};
use crate::log::engine::{Entries, Entry};
use crate::log::{LogError, LogProblem, Result};

// The types of the MariaDB events that the decoder does not know.
pub(super) const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
// Where MariaDB's GTID event has its flags, and the two that matter.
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
    /// By table id, for this transaction.
    tables: HashMap<u64, MappedTable>,
    /// The last columns of each captured table.
    described: HashMap<String, Vec<String>>,
    transaction: Transaction,
    mark: Mark,
    gtids: Tracker,
}

/// A table whose rows matter, as a table map event has described it.
enum MappedTable {
    Outbox,
    Captured { layout: Layout, map: Box<TableMapEvent<'static>> },
}

/// A row before and after a change. A truncate has neither.
#[derive(Default)]
struct Images {
    before: Option<Image>,
    after: Option<Image>,
}

#[derive(Default)]
struct Transaction {
    is_open: bool,
    is_xa: bool,
    is_compressed: bool,
    committed_at_micros: i64,
    /// Whether it was read from the server that this one has replaced.
    was_read: bool,
    /// The captured tables that it has changed.
    changed: Vec<Arc<Watched>>,
    savepoints: HashMap<String, Mark>,
}

impl Reader {
    pub fn new(
        events: BinlogStream,
        place: Place,
        server: Server,
        outbox: TableName,
        watched: Vec<Arc<Watched>>,
        gtids: Tracker,
    ) -> Self {
        let mark = Mark { transaction: place.position().unwrap_or_default(), step: 0, row: 0 };
        Self {
            events,
            place,
            server,
            outbox,
            watched,
            tables: HashMap::new(),
            described: HashMap::new(),
            transaction: Transaction::default(),
            mark,
            gtids,
        }
    }

    pub fn into_entries(self, database: Database) -> Entries {
        stream::unfold((self, database), |(mut reader, database)| async {
            let entries = match reader.events.next().await? {
                Ok(event) => reader.decode(&event),
                Err(error) if reader.server.is_mariadb && is_torn(&error) => {
                    reader.leave_torn_file(&database, error).await
                }
                Err(error) => Err(LogError::connection(error)),
            };
            Some((entries, (reader, database)))
        })
        .boxed()
    }

    async fn leave_torn_file(
        &mut self,
        database: &Database,
        error: mysql_async::Error,
    ) -> Result<Vec<Entry>> {
        let last_boundary =
            Place { offset: (self.mark.transaction as u32).into(), ..self.place.clone() };
        let next = read_on(database, &last_boundary).await?;
        let NextFile { events, start, follows_on } =
            next.ok_or_else(|| LogError::connection(error))?;
        self.mark.step += 1;
        let mut entries = vec![self.roll_back(None)];
        if !follows_on {
            entries.extend(self.gaps(|_| true, "a binlog file has lost its end"));
        }
        self.gtids.abandon();
        (self.events, self.place, self.transaction) = (events, start, Transaction::default());
        Ok(entries)
    }

    fn decode(&mut self, event: &Event) -> Result<Vec<Entry>> {
        let header = event.header();
        let seconds = i64::from(header.timestamp());
        let data = event.read_data().map_err(LogError::connection)?;
        if !matches!(data, Some(EventData::HeartbeatEvent)) {
            self.advance_past(&header);
        }
        let mut entries = Vec::new();
        // A GTID or the start of a compressed transaction returns early, as no boundary follows it.
        match data {
            // The first rotation only names the file that we asked for, perhaps with a checksum
            // after the name.
            Some(EventData::RotateEvent(rotate))
                if !rotate.name().starts_with(&self.place.file) =>
            {
                self.place = Place { file: rotate.name().into_owned(), offset: rotate.position() };
                self.transaction = Transaction::default();
            }
            Some(EventData::GtidEvent(gtid)) => {
                self.gtids.begin(
                    (!gtid.is_tagged())
                        .then(|| Gtid::MySql { source: gtid.sid(), number: gtid.gno() }),
                );
                self.start_transaction(gtid.immediate_commit_timestamp(), seconds);
                self.transaction.was_read = self.gtids.has_seen_the_open_one();
                return Ok(entries);
            }
            Some(EventData::AnonymousGtidEvent(gtid)) => {
                self.gtids.begin(None);
                self.start_transaction(gtid.0.immediate_commit_timestamp(), seconds);
                return Ok(entries);
            }
            Some(EventData::TransactionPayloadEvent(_)) => {
                self.transaction.is_compressed = true;
                return Ok(entries);
            }
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => {
                self.transaction.is_open = false
            }
            Some(EventData::QueryEvent(query)) => {
                entries = self.statement(&query.query(), &query.schema(), header.server_id())
            }
            Some(EventData::ExecuteLoadQueryEvent(load)) => {
                entries = self.statement(&load.query(), &load.schema(), header.server_id());
            }
            Some(EventData::TableMapEvent(map)) => entries.extend(self.learn_table(&map, event)),
            Some(EventData::RowsEvent(rows)) => entries = self.rows(&rows, header.server_id()),
            Some(EventData::IncidentEvent(_)) => {
                entries = self.gaps(|_| true, "the server says that its binlog misses changes")
            }
            _ if header.event_type_raw() == MARIADB_GTID => {
                let flags = event.data().get(MARIADB_FLAGS_AT).copied().unwrap_or_default();
                self.gtids.begin(mariadb_gtid(event));
                self.start_transaction(0, seconds);
                self.transaction.is_open = flags & MARIADB_STANDALONE == 0;
                self.transaction.is_xa = flags & MARIADB_XA != 0;
                return Ok(entries);
            }
            _ if MARIADB_COMPRESSED.contains(&header.event_type_raw()) => {
                entries = self.gaps(|_| true, "the binlog was written with log_bin_compress");
                entries.push(Entry::OutboxWritten);
            }
            _ => {}
        }
        if !self.transaction.is_open {
            let position = self.boundary();
            entries.extend(self.gtids.end(position).map(Entry::Gtids));
            entries.push(Entry::Boundary(position));
        }
        Ok(entries)
    }

    fn advance_past(&mut self, header: &BinlogEventHeader) {
        // An event that the server made up for this connection has no place in the file, and
        // neither has one inside a compressed transaction.
        if header.log_pos() == 0 || self.transaction.is_compressed {
            return;
        }
        // The header's offset has 32 bits and wraps round in a larger file, so we add the distance.
        let distance = header.log_pos().wrapping_sub(self.place.offset as u32);
        self.place.offset += u64::from(distance);
    }

    fn boundary(&mut self) -> u64 {
        self.transaction.is_compressed = false;
        self.tables.clear();
        if let Some(position) = self.place.position()
            && position > self.mark.transaction
        {
            self.mark = Mark { transaction: position, step: 0, row: 0 };
        }
        self.mark.transaction
    }

    /// A GTID comes before each transaction and each lone statement. `micros` is zero if the
    /// server logs no commit time, and the event's own `seconds` then stand in.
    fn start_transaction(&mut self, micros: u64, seconds: i64) {
        let committed_at_micros =
            if micros == 0 { seconds * 1_000_000 } else { micros.cast_signed() };
        self.transaction = Transaction { committed_at_micros, ..Transaction::default() };
    }

    fn statement(&mut self, text: &str, schema: &str, server_id: u32) -> Vec<Entry> {
        self.mark.step += 1;
        match Sql::read(text, schema, self.server.is_mariadb) {
            Sql::Begin => self.transaction.is_open = true,
            Sql::XaStart => {
                self.transaction.is_open = true;
                self.transaction.is_xa = true;
            }
            Sql::Commit => self.transaction.is_open = false,
            Sql::Savepoint(name) => {
                self.transaction.savepoints.insert(name, self.mark);
            }
            Sql::Rollback(savepoint) => return vec![self.roll_back(savepoint)],
            Sql::Truncate(table) => {
                if let Some(watched) =
                    self.captured_tables().find(|own| self.is_same(&own.table, &table))
                {
                    return vec![self.change(
                        watched,
                        Arc::default(),
                        0,
                        server_id,
                        Images::default(),
                    )];
                }
                let why = "a TRUNCATE in another character set may have named it";
                return self.gaps(|own| self.may_be(own, &table), why);
            }
            Sql::Reshape(tables, why) => {
                return self.gaps(|own| tables.iter().any(|table| self.may_be(own, table)), why);
            }
            Sql::DropDatabase(schema) => {
                let in_it = |own: &TableName| TableName { schema: schema.clone(), ..own.clone() };
                return self.gaps(|own| self.may_be(own, &in_it(own)), "its database was dropped");
            }
            Sql::Write(targets) => {
                let why = "it was logged as a statement, not with binlog_format = ROW";
                let targets = targets.as_deref().unwrap_or(text);
                let mut entries = self.gaps(|table| mentions(targets, schema, table), why);
                entries.push(Entry::OutboxWritten);
                return entries;
            }
            Sql::Other => {}
        }
        Vec::new()
    }

    /// Rolls back to a savepoint, or the whole transaction.
    fn roll_back(&mut self, savepoint: Option<String>) -> Entry {
        if savepoint.is_none() {
            self.transaction.is_open = false;
        }
        let set_at = savepoint.and_then(|name| self.transaction.savepoints.get(&name).copied());
        // MySQL does not log a savepoint that came before any change.
        let transaction_start = Mark { step: 0, ..self.mark };
        Entry::RolledBack {
            tables: self.transaction.changed.clone(),
            after: set_at.unwrap_or(transaction_start),
            before: self.mark,
        }
    }

    fn learn_table(&mut self, map: &TableMapEvent, event: &Event) -> Option<Entry> {
        let describes = |table: &TableName| {
            table.name == map.table_name() && table.schema == map.database_name()
        };
        if describes(&self.outbox) {
            self.tables.insert(map.table_id(), MappedTable::Outbox);
        }
        let watched = self.captured_tables().find(|watched| describes(&watched.table))?.clone();
        match Layout::from_event(watched.clone(), event, &self.server) {
            Ok((layout, decodable)) => {
                // The binlog describes a table anew in each transaction.
                let names = Vec::from_iter(layout.names().map(str::to_owned));
                let is_new = self.described.get(&watched.name) != Some(&names);
                self.described.insert(watched.name.clone(), names);
                let announcement =
                    is_new.then(|| layout.announce(Mark { step: u64::MAX, ..self.mark })).flatten();
                self.tables.insert(
                    map.table_id(),
                    MappedTable::Captured { layout, map: Box::new(decodable) },
                );
                announcement
            }
            Err(problem) => Some(self.trouble_ahead(watched, problem)),
        }
    }

    fn rows(&mut self, rows: &RowsEventData, server_id: u32) -> Vec<Entry> {
        self.mark.step += 1;
        let (layout, map) = match self.tables.get(&rows.table_id()) {
            None => return Vec::new(),
            Some(MappedTable::Outbox) if rows.columns_after_image().is_none() => {
                return vec![Entry::OutboxDeleted];
            }
            Some(MappedTable::Outbox) => return vec![Entry::OutboxWritten],
            Some(MappedTable::Captured { layout, map }) => (layout, map),
        };
        let (watched, table) = (&layout.watched, &layout.watched.table);
        if self.transaction.is_xa {
            return self.gaps(
                |own| own == table,
                "an XA transaction is logged before it is known to commit",
            );
        }
        let logged_columns = [rows.columns_before_image(), rows.columns_after_image()];
        let has_all_columns = logged_columns.iter().flatten().all(|columns| columns.all());
        if !has_all_columns {
            return self.gaps(|own| own == table, "it was made without binlog_row_image = FULL");
        }
        if !self.transaction.changed.iter().any(|own| Arc::ptr_eq(own, watched)) {
            self.transaction.changed.push(watched.clone());
        }
        let image = |row: Option<_>| row.map(|row| layout.read(row)).transpose();
        let mut entries = Vec::new();
        for (row, index) in rows.rows(map).zip(0..) {
            let row = row.map_err(|error| LogProblem::unfollowable(table, error));
            match row.and_then(|(before, after)| {
                Ok(Images { before: image(before)?, after: image(after)? })
            }) {
                Ok(images) => {
                    entries.push(self.change(watched, layout.key.clone(), index, server_id, images))
                }
                Err(problem) => {
                    let mark = Mark { row: index, ..self.mark };
                    entries.push(Entry::Trouble { watched: watched.clone(), mark, problem });
                    break;
                }
            }
        }
        entries
    }

    fn change(
        &self,
        watched: &Arc<Watched>,
        key: Arc<[String]>,
        row: u64,
        server_id: u32,
        Images { before, after }: Images,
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
        let lowercase = |name: &TableName| name.to_string().to_lowercase();
        own == named || (self.server.ignores_case && lowercase(own) == lowercase(named))
    }

    /// Whether a statement that has `named` may mean `own`. The server logs a statement in its
    /// session's character set and we read it as UTF-8, which can garble all but ASCII.
    fn may_be(&self, own: &TableName, named: &TableName) -> bool {
        let ascii = |name: &TableName| name.to_string().replace(|c: char| !c.is_ascii(), "");
        let is_garbled = named.to_string().contains(char::REPLACEMENT_CHARACTER);
        self.is_same(own, named) || (is_garbled && ascii(own) == ascii(named))
    }

    /// The tables whose capture had begun at this place.
    fn captured_tables(&self) -> impl Iterator<Item = &Arc<Watched>> {
        self.watched
            .iter()
            .filter(|watched| watched.since <= self.mark.transaction && !self.transaction.was_read)
    }

    /// An entry for each captured table that `concerns` picks.
    fn gaps(&self, concerns: impl Fn(&TableName) -> bool, why: &str) -> Vec<Entry> {
        let concerned = self.captured_tables().filter(|watched| concerns(&watched.table));
        concerned
            .map(|watched| {
                self.trouble_ahead(watched.clone(), LogProblem::unfollowable(&watched.table, why))
            })
            .collect()
    }

    /// Its mark follows those of all rows so far.
    fn trouble_ahead(&self, watched: Arc<Watched>, problem: LogProblem) -> Entry {
        Entry::Trouble { watched, mark: Mark { row: u64::MAX, ..self.mark }, problem }
    }
}

fn mariadb_gtid(event: &Event) -> Option<Gtid> {
    let (number, rest) = event.data().split_first_chunk()?;
    let (number, domain) = (u64::from_le_bytes(*number), u32::from_le_bytes(*rest.first_chunk()?));
    Some(Gtid::MariaDb { domain, server: event.header().server_id(), number })
}
