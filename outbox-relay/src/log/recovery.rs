//! Capturing again after changes were missed.

use super::capture::one_called;
use super::checks::Checks;
use super::{Capture, LogAdmin, LogError, LogProblem, Result};

impl LogAdmin {
    /// Skips what cannot be read, captures again from now on, and starts a backfill in place of the
    /// skipped changes. `table` is the one whose change cannot be followed, or `None` after a lost
    /// position. `captures` are all of the relay's.
    ///
    /// It gives the reason for each table that it could not backfill. If it fails, call it again.
    pub async fn recover(
        &self,
        captures: &[Capture],
        table: Option<&str>,
    ) -> Result<Vec<LogProblem>> {
        let mut checks = Checks::new(&self.database, &self.table)?;
        let tables = checks.find_all(captures).await?;
        let mut problems = checks.server(true).await?;
        for table in &tables {
            problems.extend(checks.engine.table_problems(table).await?);
        }
        LogError::unless_empty(problems)?;
        let bookmark = self.bookmarks().load().await?;
        let is_lost = match &bookmark {
            Some(bookmark) => checks.engine.why_position_is_lost(bookmark).await?.is_some(),
            None => true,
        };

        let named =
            table.filter(|_| !is_lost).map(|typed| one_called(&tables, typed)).transpose()?;
        let (mut again, mut left_out) = (Vec::new(), Vec::new());
        for (mut capture, table) in captures.iter().cloned().zip(&tables) {
            if is_lost || named.as_ref() == Some(table) {
                capture.backfills = match self.readable_shape(table, &[]).await {
                    Err(LogError::Problems(problems))
                        if checks.engine.shape(table).await?.key.is_empty() =>
                    {
                        left_out.extend(problems);
                        false
                    }
                    shape => shape.map(|_| true)?,
                };
            }
            again.push(capture);
        }

        match (bookmark, named) {
            _ if is_lost => self.remove().await?,
            // An earlier call has got this far.
            (Some(bookmark), Some(table)) if !bookmark.tables().contains(&table) => {}
            (Some(bookmark), Some(table))
                if bookmark.stopped.is_some() || !checks.tables(&bookmark).await?.is_empty() =>
            {
                self.stop_capturing(&table.to_string()).await?;
            }
            _ => {
                let found = if table.is_some() {
                    "capture has not stopped"
                } else {
                    "the position in the log is not lost"
                };
                let fix = "name a table whose change cannot be followed; to send its rows again, `outbox-relay backfill` is enough";
                return Err(LogProblem::new(found, fix).into());
            }
        }
        self.set_up(&again).await?;
        Ok(left_out)
    }
}
