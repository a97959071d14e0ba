use surehop_outbox_relay::{DatabaseError, OutboxAdmin, OutboxRow, RowFilter, RowState};

/// The most rows that one search picks.
pub const MOST_ROWS: usize = 1_000_000;
const ROWS_PER_STEP: usize = 999;

/// What an operator can do to outbox rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowAction {
    Retry,
    Discard,
    Cancel,
}

impl RowAction {
    /// The state of the rows that it works on.
    pub fn state(self) -> RowState {
        if self == Self::Cancel { RowState::Scheduled } else { RowState::Parked }
    }

    pub async fn find(
        self,
        admin: &OutboxAdmin,
        filter: &RowFilter,
        wanted: impl Fn(&OutboxRow) -> bool + Send + Sync,
    ) -> Result<Vec<i64>, DatabaseError> {
        let mut ids = Vec::new();
        let pick = |row: OutboxRow| {
            if wanted(&row) {
                ids.push(row.id);
            }
            ids.len() < MOST_ROWS
        };
        admin.scan(self.state(), filter, pick).await?;
        Ok(ids)
    }

    /// Returns how many rows it changed, and tells `progress` how many it has tried.
    pub async fn apply(
        self,
        admin: &OutboxAdmin,
        ids: &[i64],
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<u64, DatabaseError> {
        let (mut tried, mut changed) = (0, 0);
        for ids in ids.chunks(ROWS_PER_STEP) {
            changed += match self {
                Self::Retry => admin.retry(ids).await?,
                Self::Discard => admin.discard(ids).await?,
                Self::Cancel => admin.cancel(ids).await?,
            };
            tried += ids.len() as u64;
            progress(tried);
        }
        Ok(changed)
    }
}
