//! Starting, steering and watching backfills.

use std::time::Duration;

use surehop_migrations::internal::{Fault, Statement};

use super::request::{Backfill, BackfillChange, BackfillState, BackfillStatus, Condition};
use super::shape::Shape;
use super::store::{Backfills, Stored};
use crate::log::bookmark::Bookmark;
use crate::log::capture::TableName;
use crate::log::choose_engine::engine_for;
use crate::log::{LogAdmin, LogError, LogProblem, Result};

/// With more, no relay reads the log, or it has much else to read first.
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
        let stored = match self.store().list().await {
            Err(LogError::Database(error)) if error.fault() == Some(Fault::MissingTable) => {
                Vec::new()
            }
            stored => stored?,
        };
        let (mut all, mut store) = (Vec::new(), self.store());
        let captured = Vec::from_iter(bookmark.tables().iter().map(ToString::to_string));
        for backfill in
            stored.into_iter().filter(|backfill| captured.contains(&backfill.status.table))
        {
            let unsent = store.why_unsent(&backfill).await?;
            let mut status = backfill.status;
            status.problem =
                status.problem.or(unsent.map(|why| format!("rows of it cannot be sent: {why}")));
            if status.state == BackfillState::Running {
                status.problem = bookmark.stopped.clone().or(status.problem);
                let no_relay = || "a relay with `--source log` to catch up with the log".to_owned();
                status.waits_for = (bookmark.lag > USUAL_LAG).then(no_relay).or(status.waits_for);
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
        session.execute(Statement::once(&shape.settings)).await?;
        session.query(shape.trial(conditions)?).await?;
        // A database that was not migrated for backfills fails here, before anything is changed.
        match self.store().list().await {
            Err(LogError::Database(error)) if error.fault() == Some(Fault::MissingTable) => {
                Err(LogProblem::new(
                    format!("there is no table {}_backfills", self.table),
                    "run `outbox-relay migrate`",
                )
                .into())
            }
            listed => listed.map(|_| shape),
        }
    }

    async fn unfinished(&self, table: &TableName) -> Result<Option<Stored>> {
        let is_it = |backfill: &Stored| {
            backfill.status.table == table.to_string()
                && backfill.status.state != BackfillState::Done
        };
        Ok(self.store().list().await?.into_iter().find(is_it))
    }

    async fn bookmark(&self) -> Result<Bookmark> {
        Ok(self.bookmarks().load().await?.ok_or_else(LogProblem::not_set_up)?)
    }

    pub(in crate::log) fn store(&self) -> Backfills {
        Backfills::new(&self.database, &self.table)
    }
}
