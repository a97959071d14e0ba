//! Capturing again after changes were missed.

use super::bookmark::Bookmark;
use super::capture::TableName;
use super::checks::Checks;
use super::error::UNKNOWN_TABLE;
use super::{Capture, LogAdmin, LogError, LogProblem, Result};

impl LogAdmin {
    /// Skips the changes that cannot be read, captures again, and backfills each table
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
        let verdicts = match &bookmark {
            Some(bookmark) => judge(&mut checks, bookmark, &tables).await?,
            None => Vec::new(),
        };
        let with = |wanted: Verdict| {
            let judged = verdicts.iter().filter(move |(_, verdict)| *verdict == wanted);
            Vec::from_iter(judged.map(|(table, _)| table))
        };
        let sound = with(Verdict::Sound);
        if sound.len() == verdicts.len() && tables.iter().all(|table| sound.contains(&table)) {
            let found = "no change has to be skipped";
            let fix = "`surehop doctor` names any other cause of a stop, and `outbox-relay backfill` sends a table's rows";
            return Err(LogProblem::new(found, fix).into());
        }

        let mut again = captures.to_vec();
        let (mut left_out, mut shapes) = (Vec::new(), Vec::new());
        for (capture, table) in again.iter_mut().zip(&tables) {
            if sound.contains(&table) {
                continue;
            }
            capture.backfills = !checks.engine.shape(table).await?.key.is_empty();
            if capture.backfills {
                shapes.push(self.readable_shape(table, &[]).await?);
            } else {
                left_out.push(LogProblem::no_primary_key(table));
            }
        }
        match bookmark {
            None => self.remove().await?,
            Some(Bookmark { mut captured, origin, .. }) => {
                let gapped = with(Verdict::HasGaps);
                for shape in shapes.iter().filter(|shape| gapped.contains(&&shape.table)) {
                    self.backfill_anew(shape).await?;
                }
                let head = checks.engine.head().await?;
                for own in captured.iter_mut().filter(|own| gapped.contains(&&own.table)) {
                    own.recovered_at = head;
                }
                self.bookmarks().set_captured(&captured).await?;
                // Last, as a call that is repeated knows a table's gap by its being unpublished.
                checks
                    .engine
                    .publish(&origin, &Vec::from_iter(sound.into_iter().chain(gapped).cloned()))
                    .await?;
            }
        }
        for table in with(Verdict::Lost) {
            self.stop_capturing(&table.to_string()).await?;
        }
        self.set_up(&again).await?;
        Ok(left_out)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Sound,
    /// Some of its changes cannot be followed. The others are still sent, as a backfill has no deletes.
    HasGaps,
    /// Its capture must begin anew, or end.
    Lost,
}

/// Judges each captured table. `wanted` are those in the relay's settings.
async fn judge(
    checks: &mut Checks,
    bookmark: &Bookmark,
    wanted: &[TableName],
) -> Result<Vec<(TableName, Verdict)>> {
    let stopped = bookmark.stopped.as_deref().unwrap_or_default();
    let decoder_failed = LogProblem::has_unfollowable(stopped, UNKNOWN_TABLE);
    let mut verdicts = Vec::new();
    for table in bookmark.tables() {
        let is_unpublished = checks.if_unpublished(bookmark, &table).await?.is_some();
        let verdict = match is_unpublished || LogProblem::has_unfollowable(stopped, &table) {
            _ if decoder_failed => Verdict::Lost,
            true if wanted.contains(&table) => Verdict::HasGaps,
            true => Verdict::Lost,
            false => Verdict::Sound,
        };
        verdicts.push((table, verdict));
    }
    Ok(verdicts)
}
