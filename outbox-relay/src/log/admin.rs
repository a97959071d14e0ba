use std::time::Duration;

use surehop_migrations::{Database, Table};

use super::bookmark::{Bookmark, Bookmarks, Captured};
use super::checks::Checks;
use super::choose_engine::engine_for;
use super::engine::{Engine, Start};
use super::secrets::Secrets;
use super::{Capture, LogError, LogProblem, Result};

/// What it means if [`LogAdmin::is_guarded`] is false.
pub const UNGUARDED: &str = "no event trigger guards the publication, as only a superuser can make \
    one; a change to a published table can then fail its updates until a relay that owns it has noticed";

/// Sets up, checks and removes what a relay needs to read the database's log.
///
/// If a call's future is dropped, repeat the call.
///
/// ```no_run
/// # use surehop_outbox_relay::{Capture, Database, LogAdmin, LogError, LogProblem, Table};
/// # async fn run(database: Database) -> Result<(), LogError> {
/// let log = LogAdmin::new(database, Table::default());
/// log.set_up(&[Capture::new("customers", "changes")]).await?;
///
/// // Later, in a health check:
/// for LogProblem { found, fix, .. } in log.problems().await? {
///     eprintln!("{found}: {fix}");
/// }
/// if let Some(status) = log.status().await? {
///     println!("{:?} are captured, {:?} late", status.captured, status.lag);
/// }
///
/// // To undo it, for one table or for all:
/// log.stop_capturing("customers").await?;
/// log.remove().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct LogAdmin {
    pub(super) database: Database,
    pub(super) table: Table,
}

/// How far an outbox's log was read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogStatus {
    /// Everything that was committed longer ago than this was read. A second or two is normal.
    pub lag: Duration,
    /// The captured tables.
    pub captured: Vec<String>,
    /// Why the relay does not read on, and what to do.
    pub stopped: Option<String>,
}

impl LogStatus {
    /// [`stopped`](Self::stopped), with each fix apart.
    #[doc(hidden)]
    pub fn stop_problems(&self) -> Option<Vec<LogProblem>> {
        Some(self.stopped.as_ref()?.lines().map(LogProblem::from_stored).collect())
    }
}

impl LogAdmin {
    /// For the outbox `table` in a [`Database`] or a `&sqlx::Pool`.
    pub fn new(database: impl Into<Database>, table: Table) -> Self {
        Self { database: database.into(), table }
    }

    /// Makes the server keep its log for this outbox, and captures these tables from now on. Tables
    /// that are captured already stay so. Call it after [`migrate`](crate::migrate).
    ///
    /// On PostgreSQL, the first call waits up to a minute for open transactions to end.
    pub async fn set_up(&self, captures: &[Capture]) -> Result<()> {
        let mut checks = Checks::new(&self.database, &self.table)?;
        let mut problems = checks.server(!captures.is_empty()).await?;
        let added = checks.find_all(captures).await?;
        let mut bookmarks = self.bookmarks();
        let bookmark = bookmarks.load().await?;
        if let Some(bookmark) = &bookmark {
            // Publishing such a table again would hide that changes were missed.
            problems.extend(checks.unpublished_tables(bookmark).await?);
        }
        let engine = &mut checks.engine;
        for table in &added {
            problems.extend(engine.table_problems(table).await?);
        }
        LogError::unless_empty(problems)?;
        let mut to_backfill = Vec::new();
        for (_, table) in captures.iter().zip(&added).filter(|(capture, _)| capture.backfills) {
            if bookmark.as_ref().is_none_or(|bookmark| !bookmark.tables().contains(table)) {
                to_backfill.push(self.readable_shape(table, &[]).await?);
            }
        }

        let (origin, mut captured) = match resumable(bookmark, engine.as_mut()).await? {
            Some(bookmark) => (bookmark.origin, bookmark.captured),
            None => {
                self.remove().await?;
                let origin = engine.new_origin().await?;
                engine.publish(&origin, &[]).await?;
                let Start { origin, position } = engine.start_over(&origin).await?;
                bookmarks.create(&origin, position).await?;
                (origin, Vec::new())
            }
        };
        let mut tables: Vec<_> = captured.iter().map(|captured| captured.table.clone()).collect();
        let mut added = Vec::from_iter(added.into_iter().zip(captures));
        added.retain(|(table, _)| !tables.contains(table));
        tables.extend(added.iter().map(|(table, _)| table.clone()));
        engine.publish(&origin, &tables).await?;
        if added.is_empty() {
            return Ok(());
        }
        // These come first, as a set-up that is repeated passes over the tables that it has captured.
        for shape in &to_backfill {
            self.backfill_anew(shape).await?;
        }
        let since = engine.head().await?;
        for (table, capture) in added {
            let mut secrets = Secrets::default();
            secrets.survey(&table.to_string(), capture, &checks.columns_of(capture).await?)?;
            captured.push(Captured { table, since, recovered_at: 0, secrets });
        }
        bookmarks.set_captured(&captured).await
    }

    /// Ends the capture of one table. Its changes that were not yet read are never sent.
    pub async fn stop_capturing(&self, table: &str) -> Result<()> {
        let mut bookmarks = self.bookmarks();
        let mut bookmark = bookmarks.load().await?.ok_or_else(LogProblem::not_set_up)?;
        let table = bookmark.table_called(table)?;
        bookmark.captured.retain(|captured| captured.table != table);
        bookmarks.set_captured(&bookmark.captured).await?;
        self.publish_again(&bookmark).await?;
        self.store().forget(&table.to_string()).await
    }

    /// Makes the log include just those of the bookmark's tables that it still does.
    pub(super) async fn publish_again(&self, bookmark: &Bookmark) -> Result<()> {
        let mut engine = engine_for(&self.database, &self.table)?;
        let mut still_published = Vec::new();
        for table in bookmark.tables() {
            // Publishing a table again would hide that its changes were missed.
            if engine.is_published(&bookmark.origin, &table.quoted('"')).await? {
                still_published.push(table);
            }
        }
        engine.publish(&bookmark.origin, &still_published).await
    }

    /// Removes the slot, the publication and the position, so that the server keeps no log for
    /// this outbox. No outbox row is lost, but changes that were not yet read are never sent.
    pub async fn remove(&self) -> Result<()> {
        let mut engine = engine_for(&self.database, &self.table)?;
        let mut bookmarks = self.bookmarks();
        let bookmark = bookmarks.load().await?;
        // The bookmark goes first, so that a running relay does not make the slot again.
        bookmarks.delete().await?;
        let current_origin = engine.new_origin().await?;
        if let Some(bookmark) = &bookmark {
            engine.remove(&bookmark.origin).await?;
        }
        // A set-up that was cut short may have left a slot or a publication with no bookmark.
        engine.remove(&current_origin).await?;
        for table in bookmark.iter().flat_map(Bookmark::tables) {
            self.store().forget(&table.to_string()).await?;
        }
        Ok(())
    }

    /// `None` if the log is not set up.
    pub async fn status(&self) -> Result<Option<LogStatus>> {
        Ok(self.bookmarks().load().await?.map(|bookmark| LogStatus {
            lag: bookmark.lag,
            captured: bookmark.tables().iter().map(ToString::to_string).collect(),
            stopped: bookmark.stopped,
        }))
    }

    /// Each missing setting, privilege or piece of set-up, with its fix.
    pub async fn problems(&self) -> Result<Vec<LogProblem>> {
        let mut checks = match Checks::new(&self.database, &self.table) {
            Err(LogError::Problems(problems)) => return Ok(problems),
            checks => checks?,
        };
        let bookmark = self.bookmarks().load().await?;
        let capturing = bookmark.as_ref().is_some_and(|bookmark| !bookmark.captured.is_empty());
        let mut problems = checks.server(capturing).await?;
        let Some(bookmark) = bookmark else {
            problems.push(LogProblem::not_set_up());
            return Ok(problems);
        };
        if capturing
            && problems.is_empty()
            && let Some(why) = checks.engine.why_position_is_lost(&bookmark).await?
        {
            problems.push(LogProblem::position_lost(&why));
        }
        problems.extend(checks.tables(&bookmark).await?);
        Ok(problems)
    }

    /// False if a change to a table could make its writes fail until a relay has noticed.
    #[doc(hidden)]
    pub async fn is_guarded(&self) -> Result<bool> {
        let Some(bookmark) = self.bookmarks().load().await? else { return Ok(true) };
        engine_for(&self.database, &self.table)?.is_guarded(&bookmark.origin).await
    }

    pub(super) fn bookmarks(&self) -> Bookmarks {
        Bookmarks::new(&self.database, &self.table)
    }
}

/// The bookmark, if reading can resume at it. A lost position is an error only if tables are
/// captured, as outbox rows are read from their table anyway.
async fn resumable(
    bookmark: Option<Bookmark>,
    engine: &mut dyn Engine,
) -> Result<Option<Bookmark>> {
    let Some(bookmark) = bookmark else { return Ok(None) };
    match engine.why_position_is_lost(&bookmark).await? {
        None => Ok(Some(bookmark)),
        Some(_) if bookmark.captured.is_empty() => Ok(None),
        Some(why) => Err(LogProblem::position_lost(&why).into()),
    }
}
