//! Actions on the outbox's parked rows and timers.

use surehop_outbox_relay::{DatabaseError, OutboxAdmin, OutboxRow, RowState};

use super::controls::Controls;
use super::error::ActionError;
use super::report::{Figures, Report};
use super::steps::{MOST_ROWS, ending, in_steps};
use super::work::{Attempt, Count, Reach, Verb, Work, for_good, so_many};
use crate::internal::{counted, row_state};
use crate::{Deployment, RowSearch};

/// One statement's worth, so that a step is done whole or not at all.
const ROWS_PER_STEP: usize = 999;
const TIMER_KEYS_NAMED: usize = 25;

/// Which rows of the outbox an [`Action`](crate::Action) takes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Rows {
    /// The row of this number.
    One(i64),
    /// These rows. If one is gone or in another state, none is changed.
    Numbered(Vec<i64>),
    /// Those that a search picks.
    Matching(RowSearch),
}

/// What an [`Action`](crate::Action) does to rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowChange {
    /// Gives parked rows a fresh set of attempts.
    Retry,
    /// Deletes parked rows, which releases their keys.
    Discard,
    /// Deletes timers that have not fired.
    Cancel,
}

impl RowChange {
    /// The state of the rows that it works on.
    #[doc(hidden)]
    pub fn state(self) -> RowState {
        match self {
            Self::Retry | Self::Discard => RowState::Parked,
            Self::Cancel => RowState::Scheduled,
        }
    }

    async fn apply(self, admin: &OutboxAdmin, ids: &[i64]) -> Result<u64, DatabaseError> {
        match self {
            Self::Retry => admin.retry(ids).await,
            Self::Discard => admin.discard(ids).await,
            Self::Cancel => admin.cancel(ids).await,
        }
    }
}

impl Rows {
    /// Their numbers, each once. A search goes through the rows in `state`.
    pub(crate) async fn ids(
        &self,
        admin: &OutboxAdmin,
        state: RowState,
        controls: &Controls,
    ) -> Result<Vec<i64>, ActionError> {
        let mut ids = Vec::new();
        match self {
            Self::One(id) => ids.push(*id),
            Self::Numbered(numbered) => {
                ids.extend(numbered);
                ids.sort_unstable();
                ids.dedup();
            }
            Self::Matching(search) => {
                let note = |row: OutboxRow| {
                    ids.push(row.id);
                    ids.len() < MOST_ROWS
                };
                if search.scan(admin, state, || controls.is_stopped(), note).await?.is_some() {
                    return Err(ActionError::Stopped);
                }
            }
        }
        Ok(ids)
    }
}

pub(super) struct OnRows<'a> {
    pub rows: &'a Rows,
    pub change: RowChange,
}

impl OnRows<'_> {
    /// The rows are listed before any is changed, so one that is parked again is not taken twice.
    async fn find(&self, admin: &OutboxAdmin, controls: &Controls) -> Result<Count, ActionError> {
        let mut count = Count::of(self.rows.ids(admin, self.change.state(), controls).await?);
        if self.reach() == Reach::Matching {
            return Ok(count);
        }
        let mut timer_keys = Vec::new();
        for &id in &count.ids {
            timer_keys.extend(self.row_in_its_state(admin, id).await?.timer_key);
        }
        // A timer's number tells an operator nothing.
        if self.change == RowChange::Cancel && !timer_keys.is_empty() {
            timer_keys.truncate(TIMER_KEYS_NAMED);
            count.remark = format!(" with the key “{}”", timer_keys.join("”, “"));
        }
        Ok(count)
    }

    async fn row_in_its_state(
        &self,
        admin: &OutboxAdmin,
        id: i64,
    ) -> Result<OutboxRow, ActionError> {
        let state = self.change.state();
        let problem = match admin.show(id, 0).await? {
            Some((row, _)) if row.state == state => return Ok(row),
            Some((row, _)) => format!("row {id} is {}, not {state}", row_state(row.state)),
            None => format!("there is no row {id}"),
        };
        Err(ActionError::NotFound(format!("{problem}; nothing was changed")))
    }

    async fn change(
        &self,
        admin: &OutboxAdmin,
        ids: &[i64],
        controls: &Controls,
    ) -> Result<Report, ActionError> {
        let step = |ids| self.change.apply(admin, ids);
        let progress = in_steps(ids, ROWS_PER_STEP, controls, step).await?;
        let (done, wanted, state) = (progress.done, progress.total, self.change.state());
        let why_left = format!("are no longer {state}, or have a deliver_at that cannot be read");
        let rows = counted(wanted, &format!("{state} row"));
        Ok(Report {
            done,
            wanted,
            ending: ending(progress, &why_left),
            summary: format!("{} {done} of {rows}", self.verb().past),
            figures: Figures::Rows { done, matched: wanted },
        })
    }
}

impl Work for OnRows<'_> {
    fn verb(&self) -> Verb {
        match self.change {
            RowChange::Retry => Verb::new("Retry", "retried"),
            RowChange::Discard => Verb::new("Discard", "discarded"),
            // On a button, "Cancel" would read as "do nothing".
            RowChange::Cancel => Verb::new("Delete", "cancelled"),
        }
    }

    fn object(&self, count: Option<u64>) -> String {
        let are_timers = self.change == RowChange::Cancel;
        let noun = if are_timers { "timer" } else { "parked row" };
        match self.rows {
            Rows::One(id) if are_timers => format!("the timer in row {id}"),
            Rows::One(id) => format!("row {id}"),
            Rows::Numbered(ids) => so_many(count.or(Some(ids.len() as u64)), noun),
            Rows::Matching(search) => so_many(count, noun) + &search.in_words(),
        }
    }

    fn loss(&self) -> Option<String> {
        match self.change {
            RowChange::Retry => None,
            RowChange::Discard | RowChange::Cancel => for_good(),
        }
    }

    fn reach(&self) -> Reach {
        match self.rows {
            Rows::One(_) => Reach::One,
            Rows::Numbered(_) => Reach::Listed,
            Rows::Matching(_) => Reach::Matching,
        }
    }

    fn count<'a>(
        &'a self,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Count> {
        Box::pin(async move {
            let admin = deployment.outbox_admin().ok_or(ActionError::NoDatabase)?;
            self.find(&admin, controls).await
        })
    }

    fn run<'a>(
        &'a self,
        counted: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report> {
        Box::pin(async move {
            let admin = deployment.outbox_admin().ok_or(ActionError::NoDatabase)?;
            let ids = match counted {
                Some(ids) => ids,
                None => &self.find(&admin, controls).await?.ids,
            };
            self.change(&admin, ids, controls).await
        })
    }
}
