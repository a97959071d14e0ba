//! The one statement that sets many rows aside, each in its own way.

use std::collections::BTreeMap;
use std::time::Duration;

use surehop_migrations::internal::{Param, Statement, Value, sql};

use super::{Statements, naming};
use crate::rows::State;
use crate::rows::sequencer::{Id, Mark};

const MAX_REASON_BYTES: usize = 2000;
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

impl Statements {
    /// Timers with an id above `own_timers_after` were taken in this term.
    pub fn set_aside(&self, marks: &[(Id, Mark)], token: i64, own_timers_after: Id) -> Statement {
        let column = |literal: fn(&Mark) -> String| by_row(marks, |_, mark| literal(mark));
        let keeps = |id, mark: &Mark| u8::from(keeps_timer_key(id, mark, own_timers_after));
        self.draft(sql!("set_aside"))
            .with("state", column(|mark| mark.state.literal()))
            .with("key", column(|mark| or_null(mark.key)))
            .with("waits_for", column(|mark| mark.waits_for.to_string()))
            .with("attempts", column(|mark| mark.attempts.min(i32::MAX as u32).to_string()))
            .with("retry_in", column(|mark| or_null(mark.retry_in.map(micros))))
            .with("keeps_timer_key", by_row(marks, |id, mark| keeps(id, mark).to_string()))
            .with("reason", reasons(marks))
            .with("token", Value::number(token))
            .with_all(naming(marks))
            .once()
    }
}

/// On a row that is behind, the timer key lets an application cancel it. So there it stays only if
/// neither this term nor the lease's last holder can have published the row.
fn keeps_timer_key(id: Id, mark: &Mark, own_timers_after: Id) -> bool {
    mark.state != State::Behind || (mark.never_published && id > own_timers_after)
}

/// An expression that gives each row its own literal.
fn by_row(marks: &[(Id, Mark)], literal: impl Fn(Id, &Mark) -> String) -> Value {
    let groups = ids_by(marks, literal).into_iter().collect();
    Value::Sql(case_by_id(groups), Vec::new())
}

/// A reason may quote a user's text, so each is a parameter.
fn reasons(marks: &[(Id, Mark)]) -> Value {
    let groups = ids_by(marks, |_, mark| mark.reason.as_deref().map(storable));
    let (params, arms) = groups
        .into_iter()
        .map(|(reason, ids)| (Param::Text(reason), ("?".to_owned(), ids)))
        .unzip();
    Value::Sql(case_by_id(arms), params)
}

fn ids_by<T: Ord>(marks: &[(Id, Mark)], value: impl Fn(Id, &Mark) -> T) -> BTreeMap<T, Vec<Id>> {
    let mut groups = BTreeMap::<T, Vec<Id>>::new();
    for (id, mark) in marks {
        groups.entry(value(*id, mark)).or_default().push(*id);
    }
    groups
}

/// An expression that gives each group of ids its value.
fn case_by_id(groups: Vec<(String, Vec<Id>)>) -> String {
    if let [(for_all, _)] = &groups[..] {
        return for_all.clone();
    }
    let arms = groups.into_iter().map(|(value, ids)| {
        let ids: Vec<_> = ids.iter().map(Id::to_string).collect();
        format!(" WHEN id IN ({}) THEN {value}", ids.join(","))
    });
    format!("CASE{} END", arms.collect::<String>())
}

fn or_null(number: Option<impl ToString>) -> String {
    number.map_or("NULL".into(), |number| number.to_string())
}

fn micros(wait: Duration) -> u128 {
    wait.min(LONGEST_WAIT).as_micros()
}

/// Cuts a reason to fit any column, and escapes the NUL that PostgreSQL would refuse.
fn storable(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].replace('\0', "\\0")
}
