//! Starting, steering and watching backfills.

use std::time::Duration;

use surehop_migrations::internal::Statement;

use super::request::{Backfill, BackfillChange, BackfillState, BackfillStatus, Condition};
use super::shape::Shape;
use super::store::{Backfills, Stored};
use crate::log::bookmark::Bookmark;
use crate::log::capture::TableName;
use crate::log::choose_engine::engine_for;
use crate::log::{LogAdmin, LogProblem, Result};

/// With more lag than this, no relay reads the log, or it has much else to read first.
const USUAL_LAG: Duration = Duration::from_secs(10);

impl LogAdmin {
    /// Asks the active relay to send the rows that a captured table has now, with `op` `r`.
    ///
    /// If the table has an unfinished backfill with the same conditions, that goes on, at this rate.
    pub async fn backfill(&self, backfill: &Backfill) -> Result<()> {
        let table = self.bookmark().await?.table_called(&backfill.table)?;
        let conditions = backfill
            .conditions
            .iter()
            .map(|text| text.parse())
            .collect::<std::result::Result<Vec<Condition>, _>>()?;
        let shape = self.readable_shape(&table, &conditions).await?;
        match self.unfinished(&table).await? {
            None => self.store().create(&shape, &conditions, backfill.rate).await,
            Some(same) if same.conditions == conditions => {
                self.store().steer(&same, BackfillState::Running, backfill.rate).await
            }
            Some(_) => {
                let fix = format!("let it end, or run `outbox-relay backfill {table} --cancel`");
                Err(LogProblem::new(format!("{table} has a backfill with other conditions"), fix)
                    .into())
            }
        }
    }

    /// False if the table has none that is running or paused.
    pub async fn change_backfill(&self, table: &str, change: BackfillChange) -> Result<bool> {
        let table = self.bookmark().await?.table_called(table)?;
        let Some(backfill) = self.unfinished(&table).await? else { return Ok(false) };
        let mut store = self.store();
        match change {
            BackfillChange::Pause => {
                store.steer(&backfill, BackfillState::Paused, backfill.rate).await?
            }
            BackfillChange::Resume => {
                store.steer(&backfill, BackfillState::Running, backfill.rate).await?
            }
            BackfillChange::Cancel => store.forget(&backfill.status.table).await?,
        }
        Ok(true)
    }

    /// The latest of each captured table that had one.
    pub async fn backfills(&self) -> Result<Vec<BackfillStatus>> {
        let Some(bookmark) = self.bookmarks().load().await? else { return Ok(Vec::new()) };
        let captured: Vec<_> = bookmark.tables().iter().map(ToString::to_string).collect();
        let mut stored = self.stored_backfills().await?;
        stored.retain(|backfill| captured.contains(&backfill.status.table));

        let mut store = self.store();
        let mut all = Vec::new();
        for backfill in stored {
            let why_unsent = store.why_unsent(&backfill).await?;
            let mut status = backfill.status;
            if let (None, Some(why)) = (&status.problem, why_unsent) {
                status.problem = Some(format!("rows of it cannot be sent: {why}"));
            }
            let is_behind = |table: &String| bookmark.behind_at(table).is_some();
            let only_others_stand_still =
                captured.iter().any(is_behind) && !is_behind(&status.table);
            if status.state == BackfillState::Running && !only_others_stand_still {
                if let Some(stopped) = &bookmark.stopped {
                    status.problem = Some(stopped.clone());
                }
                if bookmark.lag > USUAL_LAG {
                    status.waits_for =
                        Some("a relay with `--source log` to catch up with the log".into());
                }
            }
            all.push(status);
        }
        Ok(all)
    }

    /// For a table that is about to be captured. What an earlier backfill has read counts for nothing.
    pub(in crate::log) async fn backfill_anew(&self, shape: &Shape) -> Result<()> {
        self.store().create(shape, &[], None).await
    }

    pub(in crate::log) async fn readable_shape(
        &self,
        table: &TableName,
        conditions: &[Condition],
    ) -> Result<Shape> {
        let shape = engine_for(&self.database, &self.table)?.shape(table).await?;
        shape.check(None, conditions)?;
        let mut session = self.database.session();
        session.begin().await?;
        session.execute(Statement::once(&shape.settings)).await?;
        session.query(shape.trial(conditions)?).await?;
        session.roll_back().await?;
        // A login that may not see backfills fails here, before anything is changed.
        self.stored_backfills().await?;
        Ok(shape)
    }

    async fn stored_backfills(&self) -> Result<Vec<Stored>> {
        let mut store = self.store();
        let listed = store.list().await;
        listed.map_err(|error| store.with_fix(error))
    }

    async fn unfinished(&self, table: &TableName) -> Result<Option<Stored>> {
        let is_it = |backfill: &Stored| {
            backfill.status.table == table.to_string()
                && backfill.status.state != BackfillState::Done
        };
        Ok(self.stored_backfills().await?.into_iter().find(is_it))
    }

    async fn bookmark(&self) -> Result<Bookmark> {
        Ok(self.bookmarks().load().await?.ok_or_else(LogProblem::not_set_up)?)
    }

    pub(in crate::log) fn store(&self) -> Backfills {
        Backfills::new(&self.database, &self.table)
    }
}
