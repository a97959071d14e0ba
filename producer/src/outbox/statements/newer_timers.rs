//! Finds the timers that MySQL hides from a transaction whose snapshot is older than they are.
//!
//! Only a locking read sees those. It also locks the index's gaps on both sides of the name, and then
//! two transactions that each cancel and enqueue would deadlock. So two rows, the *fences*, are first
//! inserted right beside the name. They are deleted at once, but bound the gaps until the commit.

use surehop_core::internal::simulation;
use surehop_migrations::internal::{Dialect, Sql, Statement, sql};

use super::{By, Change, Statements};

/// To be run in this order.
pub struct NewerTimers {
    pub put_up_fences: Statement,
    pub take_fences_down: Statement,
    pub find: Statement,
}

impl Statements {
    /// `None` for the empty name, as no fence fits below that.
    pub fn find_newer_timers(&self, change: Change, by: By, timer: &str) -> Option<NewerTimers> {
        let mut start = timer.chars();
        let last = start.next_back()?;
        let below = format!("{}{}{}", start.as_str(), ('\0'..last).next_back()?, char::MAX);
        // The ids grow, so that a later caller's fence waits in the gap that this one has locked.
        let micros = simulation::now().timestamp_micros();
        let id = i64::MIN + micros.saturating_mul(1000) + 2 * (i64::from(std::process::id()) % 500);
        let statement = |sql: Sql| {
            let draft = sql.draft(Dialect::MySql, &self.table).with("timer", timer);
            let draft = draft.with("below", &*below).with("above", format!("{timer}\0"));
            let draft = draft.with("below_id", id).with("above_id", id + 1);
            self.finish(draft.with("cancels", change.cancels()))
        };
        Some(NewerTimers {
            put_up_fences: statement(sql!("put_up_fences" in mysql)),
            take_fences_down: statement(sql!("take_fences_down" in mysql)),
            find: statement(match by {
                By::Id => sql!("find_newer_by_id" in mysql),
                By::Key => sql!("find_newer_by_key" in mysql),
            }),
        })
    }
}
