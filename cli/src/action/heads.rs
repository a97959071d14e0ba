//! Actions on the parked messages at the heads of held keys.

use surehop_consumer::{DatabaseError, HeldFilter, HeldKeys};

use super::controls::Controls;
use super::error::ActionError;
use super::report::{Figures, Report};
use super::steps::{MOST_ROWS, ending, in_steps};
use super::work::{Attempt, Count, Reach, Verb, Work, so_many};
use crate::Deployment;

const KEYS_PER_PAGE: usize = 1000;

/// Which heads of held keys an [`Action`](crate::Action) takes. Only parked ones are changed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Heads {
    /// The head in this row.
    One(i64),
    /// The heads in these rows.
    Numbered(Vec<i64>),
    /// Those of the keys that a filter picks.
    Matching(HeldFilter),
}

/// What an [`Action`](crate::Action) does to the heads of held keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeadChange {
    /// Tries them again. The messages behind each then follow in order.
    Replay,
    /// Deletes them, so that their keys go on without them.
    Discard,
}

impl HeadChange {
    async fn apply(self, held: &HeldKeys, rows: &[i64]) -> Result<u64, DatabaseError> {
        let mut changed = 0;
        for &row in rows {
            let was_parked = match self {
                Self::Replay => held.replay(row).await?,
                Self::Discard => held.discard(row).await?,
            };
            changed += u64::from(was_parked);
        }
        Ok(changed)
    }
}

impl Heads {
    async fn rows(&self, held: &HeldKeys) -> Result<Vec<i64>, DatabaseError> {
        match self {
            Self::One(row) => Ok(vec![*row]),
            Self::Numbered(rows) => Ok(rows.clone()),
            Self::Matching(filter) => parked_rows(held, filter).await,
        }
    }
}

async fn parked_rows(held: &HeldKeys, filter: &HeldFilter) -> Result<Vec<i64>, DatabaseError> {
    let mut rows = Vec::new();
    let mut filter = filter.clone().parked();
    loop {
        let page = held.list(&filter, KEYS_PER_PAGE).await?;
        rows.extend(page.iter().map(|key| key.id));
        let may_have_more = page.len() == KEYS_PER_PAGE && rows.len() < MOST_ROWS;
        match page.last() {
            Some(last) if may_have_more => filter = filter.after(last.id),
            _ => return Ok(rows),
        }
    }
}

pub(super) struct OnHeads<'a> {
    pub heads: &'a Heads,
    pub change: HeadChange,
}

impl Work for OnHeads<'_> {
    fn verb(&self) -> Verb {
        match self.change {
            HeadChange::Replay => Verb::new("Replay", "replayed"),
            HeadChange::Discard => Verb::new("Discard", "discarded"),
        }
    }

    fn object(&self, count: Option<u64>) -> String {
        match self.heads {
            Heads::One(row) => format!("the message in row {row}, at the head of its key"),
            Heads::Numbered(rows) => so_many(Some(rows.len() as u64), "parked head"),
            Heads::Matching(_) => so_many(count, "matching parked head"),
        }
    }

    fn loss(&self) -> Option<String> {
        match self.change {
            HeadChange::Replay => None,
            HeadChange::Discard => Some(" for good, so that each key goes on".into()),
        }
    }

    fn reach(&self) -> Reach {
        match self.heads {
            Heads::One(_) => Reach::One,
            Heads::Numbered(_) => Reach::Listed,
            Heads::Matching(_) => Reach::Matching,
        }
    }

    fn count<'a>(&'a self, deployment: &'a Deployment, _: &'a Controls) -> Attempt<'a, Count> {
        Box::pin(async move {
            let held = deployment.held_keys().ok_or(ActionError::NoDatabase)?;
            Ok(Count::of(self.heads.rows(&held).await?))
        })
    }

    fn run<'a>(
        &'a self,
        counted: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report> {
        Box::pin(async move {
            let held = deployment.held_keys().ok_or(ActionError::NoDatabase)?;
            let rows = match counted {
                Some(rows) => rows,
                None => &self.heads.rows(&held).await?,
            };
            // Each head takes statements of its own, so it is a step of its own.
            let progress = in_steps(rows, 1, controls, |row| self.change.apply(&held, row)).await?;
            let (done, wanted) = (progress.done, progress.total);
            Ok(Report {
                done,
                wanted,
                ending: ending(progress, "are not parked; see `surehop held list`"),
                summary: format!("{} {done} of {wanted}", self.verb().past),
                figures: Figures::Done { done },
            })
        })
    }
}
