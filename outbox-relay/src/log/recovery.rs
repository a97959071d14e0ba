//! Capturing again after changes were missed.

use super::bookmark::Bookmark;
use super::capture::TableName;
use super::checks::Checks;
use super::error::UNKNOWN_TABLE;
use super::{Capture, LogAdmin, LogError, LogProblem, Result};

impl LogAdmin {
    /// Skips the changes that cannot be read, captures again from now on, and backfills each table
    /// whose changes it has skipped. `captures` are all of the relay's, and the login needs the rights
    /// for [`set_up`](Self::set_up).
    ///
    /// It gives the reason for each table that it could not backfill. If it fails, call it again.
    pub async fn recover(&self, captures: &[Capture]) -> Result<Vec<LogProblem>> {
        let mut checks = Checks::new(&self.database, &self.table)?;
        let tables = checks.find_all(captures).await?;
        let mut problems = checks.server(true).await?;
        for table in &tables {
            problems.extend(checks.engine.table_problems(table).await?);
        }
        LogError::unless_empty(problems)?;

        let mut bookmark = self.bookmarks().load().await?;
        if let Some(found) = &bookmark {
            // This changes nothing. A login that lacks a right fails here, and not half-way.
            self.publish_again(found).await?;
            if checks.engine.why_position_is_lost(found).await?.is_some() {
                bookmark = None;
            }
        }
        let (broken, sound) = match &bookmark {
            Some(bookmark) => broken_and_sound(&mut checks, bookmark).await?,
            None => (Vec::new(), Vec::new()),
        };
        if broken.is_empty() && tables.iter().all(|table| sound.contains(table)) {
            let found = "no change has to be skipped";
            let fix = "`surehop doctor` names any other cause of a stop, and `outbox-relay backfill` sends a table's rows";
            return Err(LogProblem::new(found, fix).into());
        }

        let mut again = captures.to_vec();
        let mut left_out = Vec::new();
        for (capture, table) in again.iter_mut().zip(&tables) {
            if sound.contains(table) {
                continue;
            }
            capture.backfills = !checks.engine.shape(table).await?.key.is_empty();
            if capture.backfills {
                self.readable_shape(table, &[]).await?;
            } else {
                left_out.push(LogProblem::no_primary_key(table));
            }
        }
        if bookmark.is_none() {
            self.remove().await?;
        }
        for table in broken {
            self.stop_capturing(&table.to_string()).await?;
        }
        self.set_up(&again).await?;
        Ok(left_out)
    }
}

/// The captured tables that have a change which cannot be followed, and the others.
async fn broken_and_sound(
    checks: &mut Checks,
    bookmark: &Bookmark,
) -> Result<(Vec<TableName>, Vec<TableName>)> {
    let unpublished = checks.unpublished_tables(bookmark).await?;
    let mut causes: Vec<_> = unpublished.into_iter().map(|problem| problem.found).collect();
    causes.extend(bookmark.stopped.clone());
    let is_named = |name: &str| {
        let start_of_problem = LogProblem::unfollowable(name, "").found;
        causes.iter().any(|cause| cause.contains(&start_of_problem))
    };
    let is_broken = |table: &TableName| is_named(&table.to_string()) || is_named(UNKNOWN_TABLE);
    Ok(bookmark.tables().into_iter().partition(is_broken))
}
