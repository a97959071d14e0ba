//! Finds the timers that MySQL hides from a transaction whose snapshot is older than they are.
//!
//! Only a locking read sees those. It also locks the index's gaps on both sides of the name, and then
//! two transactions that each cancel and enqueue would deadlock. So two rows, the *fences*, are first
//! inserted right beside the name. They are deleted at once, but bound the gaps until the commit.
//!
//! Callers with one name take turns, and each gets a lower id for its fences. So a later caller's upper
//! fence falls into the gap that the earlier one has locked, and waits for that one's commit.

use surehop_core::internal::stable_hash;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, sql};

use super::{By, Change, Statements};

/// Its statements are run in the order in which they stand here.
pub struct NewerTimers<'a> {
    statements: &'a Statements,
    change: Change,
    by: By,
    timer: &'a str,
    just_below: String,
}

impl Statements {
    /// `None` for the empty name, as no fence fits below that.
    pub fn newer_timers<'a>(
        &'a self,
        change: Change,
        by: By,
        timer: &'a str,
    ) -> Option<NewerTimers<'a>> {
        let mut start = timer.chars();
        let last = start.next_back()?;
        // A higher character would make MySQL's process list fail while it shows the statement.
        let just_below = format!("{}{}\u{ffff}", start.as_str(), ('\0'..last).next_back()?);
        Some(NewerTimers { statements: self, change, by, timer, just_below })
    }
}

impl NewerTimers<'_> {
    /// Gives the id of the lower fence.
    pub fn take_turn(&self) -> Statement {
        self.statements.finish(self.draft(sql!("take_turn_at_fences" in mysql)))
    }

    pub fn put_up_fences(&self, id: i64) -> Statement {
        let draft = self.draft(sql!("put_up_fences" in mysql)).with("below", &*self.just_below);
        self.with_fences(draft.with("above", format!("{}\0", self.timer)), id)
    }

    pub fn take_fences_down(&self, id: i64) -> Statement {
        self.with_fences(self.draft(sql!("take_fences_down" in mysql)), id)
    }

    pub fn find(&self) -> Statement {
        let draft = self.draft(match self.by {
            By::Id => sql!("find_newer_by_id" in mysql),
            By::Key => sql!("find_newer_by_key" in mysql),
        });
        self.statements
            .finish(draft.with("timer", self.timer).with("cancels", self.change.cancels()))
    }

    pub fn end_turn(&self) -> Statement {
        self.statements.finish(self.draft(sql!("end_turn" in mysql)))
    }

    fn draft(&self, sql: Sql) -> Draft {
        let lock = format!("surehop{}", stable_hash(&[self.timer.as_bytes()]));
        sql.draft(Dialect::MySql, &self.statements.table).with("lock", lock)
    }

    fn with_fences(&self, draft: Draft, id: i64) -> Statement {
        self.statements.finish(draft.with("below_id", id).with("above_id", id + 1))
    }
}
