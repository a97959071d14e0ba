//! What differs between PostgreSQL's log and MySQL's. A position is a number that only grows.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use serde_json::Value;
use tokio::sync::watch;

use super::backfill::Shape;
use super::bookmark::{Bookmark, Storage};
use super::capture::{TableName, Watched};
use super::change::{Change, Mark};
use super::{LogProblem, Result};

/// Something in the log that the follower must act on.
#[derive(Debug)]
pub(super) enum Entry {
    /// Outbox rows were inserted or updated.
    OutboxWritten,
    OutboxDeleted,
    Change(Change),
    /// The changes between `after` and `before` were rolled back. They were to these tables.
    #[cfg_attr(not(feature = "log-mysql"), allow(dead_code))]
    RolledBack {
        tables: Vec<Arc<Watched>>,
        after: Mark,
        before: Mark,
    },
    /// What happened to a table at this place cannot be made into messages.
    Trouble {
        watched: Arc<Watched>,
        mark: Mark,
        problem: LogProblem,
    },
    /// The partition with this id has had a change.
    #[cfg_attr(not(feature = "log-postgres"), allow(dead_code))]
    Partition(Arc<Watched>, u32),
    /// A table's next changes have these columns. The mark is after all of the open transaction's.
    Columns {
        watched: Arc<Watched>,
        mark: Mark,
        names: Vec<String>,
    },
    /// The global ids of all transactions before the next boundary, or that they are not known.
    #[cfg_attr(not(feature = "log-mysql"), allow(dead_code))]
    Gtids(Option<String>),
    /// No transaction is open, and reading can resume from here.
    Boundary(u64),
}

/// One item for each event. An empty one still shows that the connection lives.
pub(super) type Entries = BoxStream<'static, Result<Vec<Entry>>>;

/// Where reading begins after a new set-up.
pub(super) struct Start {
    pub origin: String,
    pub position: u64,
}

/// One database's log. An `origin` names what positions belong to: the replication slot on
/// PostgreSQL, and the server on MySQL.
#[async_trait]
pub(super) trait Engine: Send {
    /// The server settings that are missing.
    async fn setting_problems(&mut self, capturing: bool) -> Result<Vec<LogProblem>>;

    /// Tries a replication connection, as no catalog tells for sure whether one is allowed.
    async fn access_problem(&mut self) -> Result<Option<LogProblem>>;

    async fn table_problems(&mut self, table: &TableName) -> Result<Vec<LogProblem>>;

    /// Brings `known` up to date with the catalog, and notes in it if rows came or went unlogged.
    async fn follow_storage(
        &mut self,
        _origin: &str,
        _table: &TableName,
        _known: &mut Storage,
    ) -> Result<()> {
        Ok(())
    }

    /// The origin that a set-up would get if it were made now.
    async fn new_origin(&mut self) -> Result<String>;

    /// Whether positions of this origin are this server's.
    async fn is_own(&mut self, _origin: &str) -> Result<bool> {
        Ok(true)
    }

    /// Makes the log include the outbox and exactly these tables.
    async fn publish(&mut self, origin: &str, tables: &[TableName]) -> Result<()>;

    /// Whether the database itself keeps the set-up from failing the application's statements.
    async fn is_guarded(&mut self, _origin: &str) -> Result<bool> {
        Ok(true)
    }

    /// Repairs whatever in the set-up would fail the application's statements, as far as this
    /// login may.
    async fn run_guard(&mut self, _origin: &str) -> Result<()> {
        Ok(())
    }

    /// What in the set-up fails the application's statements now.
    async fn hazards(&mut self, _origin: &str) -> Result<Vec<LogProblem>> {
        Ok(Vec::new())
    }

    /// Whether the log includes all changes to `table`, which is quoted as in standard SQL.
    async fn is_published(&mut self, origin: &str, table: &str) -> Result<bool>;

    /// Makes the server keep its log from now on.
    async fn start_over(&mut self, origin: &str) -> Result<Start>;

    async fn remove(&mut self, origin: &str) -> Result<()>;

    /// The bookmark's place in this server's log, if the bookmark is from the server that it has replaced.
    async fn carry_over(&mut self, _bookmark: &Bookmark) -> Result<Option<Start>> {
        Ok(None)
    }

    /// Why reading cannot resume at the bookmark, if it cannot.
    async fn why_position_is_lost(&mut self, bookmark: &Bookmark) -> Result<Option<String>>;

    /// Why the server itself does not give out its log up to `position`, if it does not.
    async fn why_held_up(&mut self, _position: u64) -> Result<Option<LogProblem>> {
        Ok(None)
    }

    /// The end of the log.
    async fn head(&mut self) -> Result<u64>;

    /// How to read a table's rows with the values that its changes have.
    async fn shape(&mut self, table: &TableName) -> Result<Shape>;

    /// The open transactions whose writes to `table` the log may lack.
    async fn open_writers(&mut self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether a query now sees these transactions, which were read from the log.
    async fn are_visible(&mut self, _transactions: &[u32]) -> Result<bool> {
        Ok(true)
    }

    /// A position after each commit that a query has seen so far, and the `source` of a row that is sent there.
    async fn place_after_reading(
        &mut self,
        origin: &str,
        table: &TableName,
    ) -> Result<(u64, Value)>;

    /// Reads from the position in `saved`. The follower advances `saved` as it stores changes, and
    /// the server may then discard its log up to there.
    async fn read(
        &mut self,
        bookmark: &Bookmark,
        watched: Vec<Arc<Watched>>,
        saved: watch::Receiver<u64>,
    ) -> Result<Entries>;
}
