//! What differs between PostgreSQL's log and MySQL's. A position is a number that only grows.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use tokio::sync::watch;

use super::bookmark::Bookmark;
use super::capture::{TableName, Watched};
use super::change::{Change, Mark};
use super::{LogProblem, Result};

#[derive(Debug)]
pub(super) enum Entry {
    /// Outbox rows were inserted or updated.
    OutboxWritten,
    OutboxDeleted,
    Change(Change),
    /// The changes between these two were rolled back. One of them was to `table`.
    #[cfg_attr(not(feature = "log-mysql"), allow(dead_code))]
    Undone {
        table: TableName,
        after: Mark,
        before: Mark,
    },
    /// It may have been renamed, and would then be sent under its new name.
    ExcludedColumnMissing,
    /// No transaction is open, and reading can resume from here.
    Boundary(u64),
}

/// One item for each event. An empty one still shows that the connection lives.
pub(super) type Entries = BoxStream<'static, Result<Vec<Entry>>>;

#[async_trait]
pub(super) trait Engine: Send {
    /// The server settings that are missing.
    async fn setting_problems(&mut self, capturing: bool) -> Result<Vec<LogProblem>>;

    /// Tries a replication connection, as no catalog tells for sure whether one is allowed.
    async fn access_problem(&mut self) -> Result<Option<LogProblem>>;

    async fn table_problems(&mut self, table: &TableName) -> Result<Vec<LogProblem>>;

    /// The name under which a new set-up holds positions: a slot, or a server.
    async fn new_origin(&mut self) -> Result<String>;

    /// Makes the log carry the outbox and exactly these tables.
    async fn carry(&mut self, origin: &str, tables: &[TableName]) -> Result<()>;

    /// Whether the database itself keeps the set-up from failing the application's statements.
    async fn is_guarded(&mut self, _origin: &str) -> Result<bool> {
        Ok(true)
    }

    /// Does that once, as far as this login may.
    async fn guard(&mut self, _origin: &str) -> Result<()> {
        Ok(())
    }

    /// What in the set-up fails the application's statements now.
    async fn hazards(&mut self, _origin: &str) -> Result<Vec<LogProblem>> {
        Ok(Vec::new())
    }

    /// `table` is quoted as in standard SQL.
    async fn carries(&mut self, origin: &str, table: &str) -> Result<bool>;

    /// Makes the server keep its log from now on, and gives the origin and the first position.
    async fn start_over(&mut self, origin: &str) -> Result<(String, u64)>;

    async fn remove(&mut self, origin: &str) -> Result<()>;

    /// Why reading cannot resume at the bookmark, if it cannot.
    async fn loss(&mut self, bookmark: &Bookmark) -> Result<Option<String>>;

    /// The end of the log.
    async fn head(&mut self) -> Result<u64>;

    /// Reads from the position in `saved`, which later tells what the server may forget.
    async fn read(
        &mut self,
        origin: &str,
        watched: Vec<Arc<Watched>>,
        saved: watch::Receiver<u64>,
    ) -> Result<Entries>;
}
