use surehop_outbox_relay::{DatabaseError, Limiter, OutboxAdmin, Rate, RowState};

use super::RowSearch;

/// The most rows for one action, whose ids are all in memory.
pub const MOST_ROWS: usize = 1_000_000;
/// One statement's worth, so that a step is done whole or not at all.
const ROWS_PER_STEP: usize = 999;

/// What an operator can do to rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowAction {
    Retry,
    Discard,
    Cancel,
}

/// How far an action has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct RowProgress {
    pub tried: u64,
    pub changed: u64,
    /// The rows of a statement that has had no answer.
    pub in_doubt: u64,
}

impl RowAction {
    /// The state of the rows that it works on.
    pub fn state(self) -> RowState {
        if self == Self::Cancel { RowState::Scheduled } else { RowState::Parked }
    }

    /// The rows are listed before any is changed, so one that is parked again is not taken twice.
    pub async fn find(
        self,
        admin: &OutboxAdmin,
        search: &RowSearch,
    ) -> Result<Vec<i64>, DatabaseError> {
        let mut ids = Vec::new();
        let note = |row: surehop_outbox_relay::OutboxRow| {
            ids.push(row.id);
            ids.len() < MOST_ROWS
        };
        search.scan(admin, self.state(), note).await?;
        Ok(ids)
    }

    /// Goes on while `report` returns true. The error says how far it had come.
    pub async fn apply(
        self,
        admin: &OutboxAdmin,
        ids: &[i64],
        pace: Option<Rate>,
        mut report: impl FnMut(RowProgress) -> bool + Send,
    ) -> anyhow::Result<RowProgress> {
        let (mut progress, limiter) = (RowProgress::default(), pace.map(Limiter::window));
        while report(progress) && (progress.tried as usize) < ids.len() {
            let left = &ids[progress.tried as usize..];
            let mut count = left.len().min(ROWS_PER_STEP);
            if let Some(limiter) = &limiter {
                count = limiter.acquire_up_to(count as u32).await? as usize;
            }
            if !report(RowProgress { in_doubt: count as u64, ..progress }) {
                break;
            }
            let step = match self {
                Self::Retry => admin.retry(&left[..count]).await,
                Self::Discard => admin.discard(&left[..count]).await,
                Self::Cancel => admin.cancel(&left[..count]).await,
            };
            progress.changed += step.map_err(|error| {
                let doubt = if error.is_connection_loss() {
                    format!(", and perhaps {count} more")
                } else {
                    String::new()
                };
                anyhow::anyhow!(
                    "{} of {} done{doubt}, and then: {error}",
                    progress.changed,
                    ids.len()
                )
            })?;
            progress.tried += count as u64;
        }
        Ok(progress)
    }
}
