//! The row that says what is captured and how far the log was read.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surehop_core::Message;
use surehop_migrations::sql::{Dialect, Param, Session, Statement};
use surehop_migrations::{Database, Table};
use surehop_producer::{Outbox, OutboxError};

use super::capture::TableName;
use super::change::Mark;
use super::{LogError, LogProblem, Result};

#[derive(Debug, Clone)]
pub(super) struct Bookmark {
    pub origin: String,
    pub captured: Vec<Captured>,
    pub resume_at: u64,
    /// The last change that is in the outbox. It may lie in a transaction after `resume_at`.
    pub stored: Mark,
    pub lag: Duration,
    pub stopped: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Captured {
    #[serde(flatten)]
    pub table: TableName,
    pub since: u64,
}

impl Bookmark {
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
        let dialect = self.session.dialect();
        if dialect == Dialect::Sqlite {
            return Ok(None);
        }
        let query = format!(
            "SELECT origin, captured, resume_at, last_change, {}, stopped FROM {}_log WHERE id = 1",
            dialect.micros_between("read_up_to", dialect.now()),
            self.table
        );
        let rows = self.session.query(Statement::once(query)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let damaged = |error: serde_json::Error| sqlx::Error::Decode(error.into());
        Ok(Some(Bookmark {
            origin: row.lossy_text(0)?.unwrap_or_default(),
            captured: serde_json::from_slice(row.bytes(1)?.unwrap_or_default()).map_err(damaged)?,
            resume_at: row.integer(2)?.cast_unsigned(),
            stored: serde_json::from_slice(row.bytes(3)?.unwrap_or_default()).map_err(damaged)?,
            lag: Duration::from_micros(row.integer(4)?.max(0).cast_unsigned()),
            stopped: row.lossy_text(5)?,
        }))
    }

    pub async fn create(&mut self, origin: &str, position: u64) -> Result<()> {
        let insert = Statement::once(format!(
            "INSERT INTO {}_log (id, token, origin, captured, resume_at, last_change, read_up_to) \
             VALUES (1, 0, ?, '[]', ?, ?, {})",
            self.table,
            self.session.dialect().now()
        ));
        let insert =
            insert.text(origin).integer(position.cast_signed()).text(json(&Mark::default()));
        Ok(self.session.execute(insert).await.map(drop)?)
    }

    /// Takes the row from the relay that reads by the old list, which then looks again.
    pub async fn set_captured(&mut self, captured: &[Captured]) -> Result<()> {
        let update = format!("UPDATE {}_log SET captured = ?, token = 0 WHERE id = 1", self.table);
        Ok(self.session.execute(Statement::once(update).text(json(&captured))).await.map(drop)?)
    }

    pub async fn delete(&mut self) -> Result<()> {
        let delete = Statement::once(format!("DELETE FROM {}_log WHERE id = 1", self.table));
        Ok(self.session.execute(delete).await.map(drop)?)
    }

    /// Fences out earlier relays, if `token` still holds the lease.
    pub async fn claim(&mut self, token: i64) -> Result<()> {
        let update = format!(
            "UPDATE {0}_log SET token = {token} WHERE id = 1 AND token <= {token} \
             AND EXISTS (SELECT 1 FROM {0}_lease WHERE token = {token})",
            self.table
        );
        Ok(self.session.execute(Statement::once(update)).await.map(drop)?)
    }

    pub async fn note_stop(&mut self, token: i64, reason: &str) -> Result<()> {
        let update =
            format!("UPDATE {}_log SET stopped = ? WHERE id = 1 AND token = ?", self.table);
        Ok(self
            .session
            .execute(Statement::once(update).text(reason).integer(token))
            .await
            .map(drop)?)
    }

    /// Writes the bookmark and the messages, or neither. `lag` is given when it is newly known.
    pub async fn save(
        &mut self,
        token: i64,
        bookmark: &Bookmark,
        lag: Option<Duration>,
        messages: Vec<Message>,
    ) -> Result<()> {
        let dialect = self.session.dialect();
        // A frozen relay must not keep the row locked, and the server is told to forget its log
        // only after a commit that is on disk.
        let begin = dialect.pick(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; \
             SELECT set_config('synchronous_commit', 'local', true) \
             WHERE current_setting('synchronous_commit') = 'off'",
            "SET SESSION wait_timeout = 10; START TRANSACTION",
            "BEGIN",
        );
        self.session.execute(Statement::once(begin)).await?;
        let written = async {
            self.enqueue(messages).await?;
            let mut update = Statement::cached(format!(
                "UPDATE {}_log SET origin = ?, resume_at = ?, last_change = ?, stopped = ?, \
                 read_up_to = COALESCE({}, read_up_to) WHERE id = 1 AND token = ?",
                self.table,
                dialect.plus(dialect.now(), "?")
            ));
            update.params = vec![
                Param::Text(Some(bookmark.origin.clone())),
                Param::Integer(Some(bookmark.resume_at.cast_signed())),
                Param::Text(Some(json(&bookmark.stored))),
                Param::Text(bookmark.stopped.clone()),
                Param::Integer(lag.map(|lag| -(lag.as_micros() as i64))),
                Param::Integer(Some(token)),
            ];
            match self.session.execute(update).await? {
                0 => Err(LogError::connection("its set-up or its reader has changed")),
                _ => Ok(()),
            }
        };
        let written = written.await;
        let end = if written.is_ok() { "COMMIT" } else { "ROLLBACK" };
        let ended = self.session.execute(Statement::once(end)).await;
        written.and(ended.map(drop).map_err(Into::into))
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
