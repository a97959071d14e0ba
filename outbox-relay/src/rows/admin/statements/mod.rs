//! Makes an operator's statements, from the SQL files beside this one. It knows no driver, and runs
//! nothing.

use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, sql};

use super::row::{RowFilter, RowState};
use crate::rows::{MAX_LIST, State};

#[derive(Debug)]
pub(super) struct Statements {
    pub dialect: Dialect,
    pub table: Table,
}

/// The last row of a page, after which the next begins.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub id: i64,
    /// Only a list of timers uses it.
    pub due_micros: i64,
}

/// What an operator can do to rows.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Retry,
    Discard,
    Cancel,
}

impl Statements {
    pub fn count(&self) -> Statement {
        self.draft(sql!("count")).cached()
    }

    /// One page of ids. For timers, each comes with its time.
    pub fn list(&self, state: RowState, filter: &RowFilter, after: Option<Cursor>) -> Statement {
        let in_state = |state: State| {
            self.draft(sql!("list_in_state")).with("state", Value::Sql(state.literal(), Vec::new()))
        };
        let draft = match (state, after) {
            (RowState::Scheduled, None) => self.draft(sql!("list_first_timers")),
            (RowState::Scheduled, Some(last)) => self
                .draft(sql!("list_later_timers"))
                .with("after_due", Value::number(last.due_micros))
                .with("after_id", Value::number(last.id)),
            (RowState::Ready, _) => self.draft(sql!("list_ready")),
            (RowState::Retrying, _) => self.draft(sql!("list_retrying")),
            (RowState::Deferred, _) => in_state(State::Deferred),
            (RowState::Held, _) => in_state(State::Behind),
            (RowState::Parked, _) => in_state(State::Parked),
        };
        let last_id = after.map(|last| last.id).or(filter.after_row);
        let first_id = last_id.map_or(i64::MIN, |id| id.saturating_add(1));
        draft
            .with("first_id", Value::number(first_id))
            .with("message_id", filter.message_id.clone())
            .with("timer_key", filter.timer_key.clone())
            .with("limit", Value::number(MAX_LIST))
            .once()
    }

    pub fn describe(&self, ids: &[i64]) -> Statement {
        self.draft(sql!("describe")).with("ids", Value::list(ids.iter().copied())).once()
    }

    pub fn why_log_stopped(&self) -> Option<Statement> {
        (self.dialect != Dialect::Sqlite)
            .then(|| self.draft(sql!("why_log_stopped" in postgres, mysql)).once())
    }

    pub fn show_content(&self, ids: &[i64], body_bytes: u32) -> Statement {
        let body_bytes = Value::number(body_bytes.min(i32::MAX as u32));
        let draft = self.draft(sql!("show_content"));
        draft.with("ids", Value::list(ids.iter().copied())).with("body_bytes", body_bytes).once()
    }

    pub fn change(&self, change: Change, ids: &[i64]) -> Statement {
        let sql = match change {
            Change::Retry => sql!("retry_parked"),
            Change::Discard => sql!("discard_parked"),
            Change::Cancel => sql!("cancel_timers"),
        };
        self.draft(sql).with("ids", Value::list(ids.iter().copied())).once()
    }

    pub fn now(&self) -> Statement {
        self.draft(sql!("now")).cached()
    }

    pub fn find_by_name(&self, name: &str, limit: usize) -> Statement {
        let quoted = serde_json::Value::from(name).to_string();
        let draft = self.draft(sql!("find_by_name")).with("name", name).with("quoted", quoted);
        draft.with("limit", limit).once()
    }

    pub fn find_in_history(&self, message_id: &str) -> Statement {
        self.draft(sql!("find_in_history")).with("message_id", message_id).cached()
    }

    pub fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.dialect, &self.table)
    }
}
