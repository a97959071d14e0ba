//! The row that says what is captured and how far the log was read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surehop_core::Message;
use surehop_migrations::internal::{Dialect, Draft, Session, Sql, Statement, Value, sql};
use surehop_migrations::{Database, Table};
use surehop_producer::{Outbox, OutboxError};

use super::capture::{TableName, one_called};
use super::change::Mark;
use super::engine::Start;
use super::secrets::Secrets;
use super::{LogError, LogProblem, Result};

#[derive(Debug, Clone)]
pub(super) struct Bookmark {
    pub origin: String,
    pub captured: Vec<Captured>,
    pub resume_at: u64,
    /// The last change that is in the outbox. It may lie in a transaction after `resume_at`.
    pub stored: Mark,
    /// On MySQL and MariaDB, the transactions before `resume_at`, by which another server finds that place.
    pub gtids: Option<String>,
    /// By the name of a captured table.
    pub notes: BTreeMap<String, TableNotes>,
    pub lag: Duration,
    pub stopped: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Captured {
    #[serde(flatten)]
    pub table: TableName,
    pub since: u64,
    /// Where the log ended at its last recovery.
    #[serde(default)]
    pub recovered_at: u64,
    /// As they were at its set-up.
    #[serde(default)]
    pub secrets: Secrets,
}

/// What the log's reader remembers of a captured table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableNotes {
    /// Its last change that is in the outbox, if other tables have gone on without it.
    pub behind_at: Option<Mark>,
    /// `None` until the reader has taken them over from the set-up.
    pub secrets: Option<Secrets>,
    /// `None` until it was first looked up.
    pub storage: Option<Storage>,
}

/// On PostgreSQL, what the catalog has shown of a table since a set-up or a recovery.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Storage {
    /// The position of that set-up or recovery.
    pub since: u64,
    /// The OID of its entry in the publication, or 0 until the catalog was asked.
    pub published_as: u32,
    /// The file of each partition, by its OID.
    pub files: BTreeMap<u32, u32>,
    /// The partitions that have had rows.
    pub filled: BTreeSet<u32>,
    /// How rows came or went unlogged, once they have.
    pub gap: Option<String>,
}

/// The column `last_change`. Only MySQL and MariaDB have `gtids`, and not always.
#[derive(Serialize, Deserialize)]
struct LastChange {
    #[serde(flatten)]
    mark: Mark,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gtids: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    notes: BTreeMap<String, TableNotes>,
}

impl Bookmark {
    pub fn table_called(&self, typed: &str) -> std::result::Result<TableName, LogProblem> {
        one_called(&self.tables(), typed)
    }

    fn last_change(&self) -> String {
        json(&LastChange {
            mark: self.stored,
            gtids: self.gtids.clone(),
            notes: self.notes.clone(),
        })
    }

    pub fn notes_on(&mut self, table: &TableName) -> &mut TableNotes {
        self.notes.entry(table.to_string()).or_default()
    }

    pub fn secrets_of(&mut self, table: &TableName) -> &mut Secrets {
        let set_up = self.captured.iter().find(|own| own.table == *table);
        let secrets = &mut self.notes.entry(table.to_string()).or_default().secrets;
        secrets.get_or_insert_with(|| set_up.map(|own| own.secrets.clone()).unwrap_or_default())
    }

    pub fn behind_at(&self, table: &str) -> Option<Mark> {
        self.notes.get(table)?.behind_at
    }

    /// Whether the table's changes up to `mark` are in the outbox.
    pub fn has_stored(&self, table: &str, mark: Mark) -> bool {
        mark <= self.behind_at(table).unwrap_or(self.stored)
    }

    pub fn note_stored(&mut self, table: &str, mark: Mark) {
        self.stored = self.stored.max(mark);
        if let Some(TableNotes { behind_at: Some(own), .. }) = self.notes.get_mut(table) {
            *own = mark;
        }
    }

    pub fn tables(&self) -> Vec<TableName> {
        self.captured.iter().map(|captured| captured.table.clone()).collect()
    }
}

pub(super) struct Bookmarks {
    session: Session,
    table: Table,
}

impl Bookmarks {
    pub fn new(database: &Database, table: &Table) -> Self {
        Self { session: database.session(), table: table.clone() }
    }

    /// `None` if the log is not set up.
    pub async fn load(&mut self) -> Result<Option<Bookmark>> {
        if self.session.dialect() == Dialect::Sqlite {
            return Ok(None);
        }
        let rows = self.session.query(self.draft(sql!("load" in postgres, mysql)).once()).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let damaged = |error: serde_json::Error| sqlx::Error::Decode(error.into());
        let LastChange { mark, gtids, notes } =
            serde_json::from_slice(row.bytes(3)?.unwrap_or_default()).map_err(damaged)?;
        Ok(Some(Bookmark {
            origin: row.lossy_text(0)?.unwrap_or_default(),
            captured: serde_json::from_slice(row.bytes(1)?.unwrap_or_default()).map_err(damaged)?,
            resume_at: row.integer(2)?.cast_unsigned(),
            stored: mark,
            gtids,
            notes,
            lag: Duration::from_micros(row.integer(4)?.max(0).cast_unsigned()),
            stopped: row.lossy_text(5)?,
        }))
    }

    pub async fn create(&mut self, origin: &str, position: u64) -> Result<()> {
        let insert = self
            .draft(sql!("create" in postgres, mysql))
            .with("origin", origin)
            .with("resume_at", position.cast_signed())
            .with("last_change", json(&Mark::default()));
        self.run(insert).await
    }

    /// Also takes the row from a relay that reads by the old list, so that it starts again.
    pub async fn set_captured(&mut self, captured: &[Captured]) -> Result<()> {
        let update = self.draft(sql!("set_captured" in postgres, mysql));
        self.run(update.with("captured", json(&captured))).await
    }

    pub async fn delete(&mut self) -> Result<()> {
        self.run(self.draft(sql!("delete" in postgres, mysql))).await
    }

    /// Fences out the lease's earlier holders, if `token` still holds the lease.
    pub async fn claim(&mut self, token: i64) -> Result<()> {
        let update = self.draft(sql!("claim" in postgres, mysql));
        self.run(update.with("token", Value::number(token))).await
    }

    /// Moves the bookmark to another server's log, where its other positions mean nothing.
    pub async fn carry_over(
        &mut self,
        token: i64,
        bookmark: &mut Bookmark,
        start: Start,
    ) -> Result<()> {
        bookmark.origin = start.origin;
        bookmark.resume_at = start.position;
        bookmark.stored = Mark::default();
        for captured in &mut bookmark.captured {
            (captured.since, captured.recovered_at) = (0, 0);
        }
        for notes in bookmark.notes.values_mut() {
            notes.behind_at = None;
        }
        let update = self
            .draft(sql!("carry_over" in mysql))
            .with("origin", &*bookmark.origin)
            .with("resume_at", bookmark.resume_at.cast_signed())
            .with("last_change", bookmark.last_change())
            .with("captured", json(&bookmark.captured));
        self.run(update.with("token", token)).await
    }

    pub async fn note_stop(&mut self, token: i64, reason: &str) -> Result<()> {
        let update = self.draft(sql!("note_stop" in postgres, mysql));
        self.run(update.with("stopped", reason).with("token", token)).await
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.session.dialect(), &self.table)
    }

    async fn run(&mut self, draft: Draft) -> Result<()> {
        Ok(self.session.execute(draft.once()).await.map(drop)?)
    }

    /// Writes the bookmark and the messages, or neither. `lag` is given when it is newly known.
    pub async fn save(
        &mut self,
        token: i64,
        bookmark: &Bookmark,
        lag: Option<Duration>,
        messages: Vec<Message>,
    ) -> Result<()> {
        self.write(token, bookmark, lag, messages, None).await
    }

    /// The same for a backfill's chunk, with its progress. If that changes no row, the messages are left out.
    pub async fn save_chunk(
        &mut self,
        token: i64,
        bookmark: &Bookmark,
        messages: Vec<Message>,
        progress: Draft,
    ) -> Result<()> {
        let progress = progress.with("sent", messages.len()).cached();
        self.write(token, bookmark, None, messages, Some(progress)).await
    }

    async fn write(
        &mut self,
        token: i64,
        bookmark: &Bookmark,
        lag: Option<Duration>,
        mut messages: Vec<Message>,
        progress: Option<Statement>,
    ) -> Result<()> {
        let update = self
            .draft(sql!("save" in postgres, mysql))
            .with("origin", &*bookmark.origin)
            .with("resume_at", bookmark.resume_at.cast_signed())
            .with("last_change", bookmark.last_change())
            .with("stopped", bookmark.stopped.clone())
            .with("lag", lag.map(|lag| lag.as_micros() as i64))
            .with("token", token)
            .cached();
        self.session.begin().await?;
        let written = async {
            self.run(self.draft(sql!("limit_idling" in postgres, mysql))).await?;
            if let Some(progress) = progress
                && self.session.execute(progress).await? == 0
            {
                messages.clear();
            }
            self.enqueue(messages).await?;
            match self.session.execute(update).await? {
                0 => Err(LogError::connection("its set-up or its reader has changed")),
                _ => Ok(self.session.commit().await?),
            }
        };
        let written = written.await;
        let ended = self.session.roll_back().await;
        written.and(ended.map_err(Into::into))
    }

    async fn enqueue(&mut self, messages: Vec<Message>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        // The relay parks a body that is too large for the broker.
        let mut outbox = Outbox::new().table(self.table.clone()).max_body(usize::MAX);
        if self.session.dialect() == Dialect::MySql {
            let packet = self.session.integer(Statement::cached("SELECT @@max_allowed_packet"));
            outbox = outbox.mysql_max_packet(packet.await?.unwrap_or_default() as usize);
        }
        outbox.enqueue_all(&mut self.session, messages).await.map_err(|error| match error {
            OutboxError::Database(error) => error.into(),
            error => LogProblem::new(
                format!("a captured change does not fit in the outbox: {error}"),
                "raise the server's limit, or add the large column to the capture's `exclude`",
            )
            .into(),
        })
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}
