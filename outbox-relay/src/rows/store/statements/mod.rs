//! Makes the relay's statements, from the SQL files beside this one. It knows no driver, and runs
//! nothing. Those files say what each statement does.

mod set_aside;

use std::time::Duration;

use surehop_migrations::Table;
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, Values, sql};

use crate::rows::sequencer::{DestinationId, Fingerprint, Id, Key};
use crate::rows::timer_key::UNNAMED;
use crate::rows::{MAX_LIST, State};

#[derive(Debug, Clone)]
pub(super) struct Statements {
    pub dialect: Dialect,
    pub table: Table,
}

/// A pass over the rows that one PostgreSQL snapshot sees and an earlier one did not.
#[derive(Debug)]
pub(super) struct Pass {
    pub snapshot: String,
    /// The ids up to this one were listed.
    pub after: Id,
    pub last: Id,
}

impl Statements {
    pub fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.dialect, &self.table)
    }

    pub fn look_at_times(&self) -> Statement {
        self.draft(sql!("look_at_times")).cached()
    }

    pub fn look_at_head(&self) -> Statement {
        self.draft(sql!("look_at_head" in mysql, sqlite)).cached()
    }

    pub fn list_from_head(&self, limit: usize) -> Statement {
        self.draft(sql!("list_from_head" in mysql, sqlite)).with("limit", limit).cached()
    }

    pub fn adopt_restored_rows(&self) -> Statement {
        self.draft(sql!("adopt_restored_rows" in postgres)).once()
    }

    pub fn look_at_all_rows(&self) -> Statement {
        self.draft(sql!("look_at_all_rows" in postgres)).cached()
    }

    pub fn look_at_added_rows(&self, old_snapshot: &str) -> Statement {
        self.draft(sql!("look_at_added_rows" in postgres))
            .with("old_snapshot", old_snapshot)
            .cached()
    }

    pub fn list_added_rows(&self, old_snapshot: &str, pass: &Pass, limit: usize) -> Statement {
        self.draft(sql!("list_added_rows" in postgres))
            .with("after", pass.after)
            .with("last", pass.last)
            .with("new_snapshot", &*pass.snapshot)
            .with("old_snapshot", old_snapshot)
            .with("limit", limit)
            .cached()
    }

    pub fn first_ready_row(&self) -> Statement {
        self.draft(sql!("first_ready_row" in postgres)).cached()
    }

    pub fn list_due(&self, state: State, limit: usize) -> Statement {
        let draft = self.draft(sql!("list_due")).with("state", literal(state));
        draft.with("limit", Value::number(limit)).once()
    }

    /// With a `memory`, it records scoped keys, and forgets those that are older.
    pub fn take_timers(&self, limit: usize, memory: Option<Duration>) -> Statement {
        let record_fired = memory.map(|memory| self.record_fired(memory)).unwrap_or_default();
        self.draft(sql!("take_timers"))
            .with("limit", Value::number(limit))
            .with("unnamed", Value::Sql(format!("'{UNNAMED}'"), Vec::new()))
            .with("record_fired", Value::Sql(record_fired, Vec::new()))
            .once()
    }

    fn record_fired(&self, memory: Duration) -> String {
        let draft = self.draft(sql!("record_fired"));
        draft.with("memory", Value::number(memory.as_micros())).once().text
    }

    pub fn try_fired(&self) -> Statement {
        self.draft(sql!("try_fired")).once()
    }

    pub fn last_id(&self) -> Statement {
        self.draft(sql!("last_id")).once()
    }

    pub fn claim_timers(&self, ids: Vec<Id>) -> Statement {
        self.draft(sql!("claim_timers")).with("ids", Value::list(ids)).once()
    }

    pub fn list_deferred(&self, destination: DestinationId, limit: usize) -> Statement {
        let draft = self.draft(sql!("list_deferred"));
        draft.with("destination", destination).with("limit", limit).cached()
    }

    /// Each key comes with the most rows to list for it.
    pub fn list_set_aside_by_key(&self, keys: &[(Key, usize)]) -> Statement {
        let parts = keys.iter().enumerate().map(|(position, &(key, limit))| {
            vec![
                ("position", Value::number(position)),
                ("key", Value::number(key)),
                ("limit", Value::number(limit)),
            ]
        });
        self.draft(sql!("list_set_aside_by_key")).repeat(parts).once()
    }

    pub fn list_waited_for(&self, state: State, after: i64) -> Statement {
        let draft = self.draft(sql!("list_waited_for"));
        draft.with("state", literal(state)).with("after", after).cached()
    }

    pub fn find_keys_set_aside(&self, keys: &[Key]) -> Statement {
        self.draft(sql!("find_keys_set_aside"))
            .with("keys", Value::list(keys.iter().copied()))
            .once()
    }

    pub fn load(&self, ids: Vec<Id>) -> Statement {
        self.draft(sql!("load")).with("ids", Value::list(ids)).once()
    }

    pub fn load_oversize(&self, ids: Vec<Id>) -> Statement {
        self.draft(sql!("load_oversize")).with("ids", Value::list(ids)).once()
    }

    pub fn read_token(&self) -> Statement {
        self.draft(sql!("read_token")).cached()
    }

    pub fn delete_sent(&self, rows: &[(Id, Fingerprint)], keeps_history: bool) -> Statement {
        let sql = if keeps_history { sql!("record_and_delete_sent") } else { sql!("delete_sent") };
        self.draft(sql).repeat(rows.chunks(MAX_LIST).map(naming)).once()
    }

    pub fn find_remaining(&self, rows: &[(Id, impl AsRef<Fingerprint>)]) -> Statement {
        self.draft(sql!("find_remaining")).with_all(naming(rows)).once()
    }

    pub fn record_sent_keys(&self, rows: &[(Id, Fingerprint)]) -> Statement {
        self.draft(sql!("record_sent_keys")).with("ids", ids(rows)).once()
    }

    pub fn list_old(&self, history: History, retention: Duration) -> Statement {
        let sql = match history {
            History::Ids => sql!("list_old_history"),
            History::Keys => sql!("list_old_sent_keys"),
        };
        self.draft(sql)
            .with("retention", Value::number(retention.as_micros()))
            .with("limit", Value::number(MAX_LIST))
            .cached()
    }

    pub fn delete_old(&self, history: History, ids: Vec<i64>) -> Statement {
        let sql = match history {
            History::Ids => sql!("delete_history"),
            History::Keys => sql!("delete_sent_keys"),
        };
        self.draft(sql).with("ids", Value::list(ids)).once()
    }
}

/// The two tables of the send history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    Ids,
    Keys,
}

fn literal(state: State) -> Value {
    Value::Sql(state.literal(), Vec::new())
}

fn ids<T>(rows: &[(Id, T)]) -> Value {
    Value::list(rows.iter().map(|(id, _)| *id))
}

/// The values by which a statement names exactly the rows that were read.
fn naming(rows: &[(Id, impl AsRef<Fingerprint>)]) -> Values {
    let fingerprints = Value::literals(rows.iter().map(|(_, row)| row.as_ref()));
    vec![("ids", ids(rows)), ("fingerprints", fingerprints)]
}
