//! Finds new rows on PostgreSQL as the difference between two snapshots.
//!
//! Reading from the head of the table slows down for as long as any old transaction keeps deleted
//! rows alive. A cursor on the id does not, but it misses a transaction that commits late. So each
//! pass reads exactly the rows whose transactions the new snapshot sees and the old one did not.

use surehop_migrations::internal::{Row, Statement};

use super::statements::{Pass, Statements};

/// Stands for the earlier snapshot in the first pass.
const SEES_NOTHING: &str = "1:1:";

#[derive(Debug, Default)]
pub(super) struct Snapshots {
    /// All rows that this snapshot sees were listed.
    done: Option<String>,
    pass: Option<Pass>,
}

impl Snapshots {
    pub fn is_mid_pass(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether the next pass reads the whole table.
    pub fn is_before_first_pass(&self) -> bool {
        self.done.is_none()
    }

    pub fn look(&self, statements: &Statements) -> Statement {
        match &self.done {
            None => statements.look_at_all_rows(),
            Some(done) => statements.look_at_added_rows(done),
        }
    }

    /// Reads the new snapshot and the range of ids that it adds, from column `first` of a look.
    pub fn begin_pass(&mut self, row: &dyn Row, first: usize) -> sqlx::Result<()> {
        let snapshot = row.lossy_text(first)?.unwrap_or_default();
        match row.optional_integer(first + 1)?.zip(row.optional_integer(first + 2)?) {
            Some((min, last)) => {
                self.pass = Some(Pass { snapshot, after: min.saturating_sub(1), last })
            }
            None => self.done = Some(snapshot),
        }
        Ok(())
    }

    /// `None` between two passes.
    pub fn next_page(&self, statements: &Statements, limit: usize) -> Option<Statement> {
        let old_snapshot = self.done.as_deref().unwrap_or(SEES_NOTHING);
        Some(statements.list_added_rows(old_snapshot, self.pass.as_ref()?, limit))
    }

    /// `full_up_to` is the last id of a page that reached its limit. Any other page ends the pass.
    pub fn page_read(&mut self, full_up_to: Option<i64>) {
        match (&mut self.pass, full_up_to) {
            (Some(pass), Some(id)) => pass.after = id,
            _ => self.done = self.pass.take().map(|pass| pass.snapshot),
        }
    }
}
