//! The one statement that sets many rows aside, each in its own way.

use std::collections::BTreeMap;
use std::time::Duration;

use surehop_migrations::sql::{Param, Statement, list};

use super::Sql;
use crate::schedule::{Aside, Id};

const MAX_REASON_BYTES: usize = 2000;
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

pub(super) fn update(sql: &Sql, marks: &[(Id, Aside)], token: i64) -> Statement {
    let Sql { dialect, table } = sql;
    let column = |value: &dyn Fn(&Aside) -> String| case(group(marks, value));
    let state = column(&|aside| format!("'{}'", aside.state.name()));
    let key = column(&|aside| aside.key.map_or("key_hash".into(), |key| key.to_string()));
    let waits_for = column(&|aside| aside.waits_for.to_string());
    let attempts = column(&|aside| aside.attempts.min(i32::MAX as u32).to_string());
    let retry_in = column(&|aside| match aside.retry_in {
        Some(wait) => wait.min(LONGEST_WAIT).as_micros().to_string(),
        None => dialect.pick("NULL::bigint", "NULL", "NULL").into(),
    });
    let retry_at = dialect.deliver_at(&dialect.plus(dialect.now(), retry_in));
    // A time that SQLite cannot read stays, or retrying the parked row would send it early.
    let unreadable = dialect.pick("FALSE", "FALSE", "due IS NULL AND deliver_at <> ''");

    let reasons = group(marks, &|aside| aside.reason.as_deref().map(storable));
    let params = reasons.keys().map(|reason| Param::Text(reason.clone())).collect();
    let reason = case(reasons.into_values().map(|ids| ("?", ids)));
    let lock = dialect.pick("FOR SHARE", "LOCK IN SHARE MODE", "");
    let text = format!(
        "UPDATE {table} {} SET state = {state}, key_hash = {key}, waits_for = {waits_for}, \
         attempts = {attempts}, last_error = COALESCE({reason}, last_error), timer_key = NULL, \
         deliver_at = CASE WHEN {unreadable} THEN deliver_at ELSE {retry_at} END \
         WHERE {} AND EXISTS (SELECT 1 FROM {table}_lease WHERE token = {token} {lock})",
        dialect.by_index("PRIMARY"),
        sql.exactly(marks.iter().map(|(id, aside)| (*id, &aside.print))),
    );
    Statement { params, ..Statement::once(text) }
}

fn group<T: Ord>(marks: &[(Id, Aside)], value: &dyn Fn(&Aside) -> T) -> BTreeMap<T, Vec<Id>> {
    let mut groups = BTreeMap::<T, Vec<Id>>::new();
    for (id, aside) in marks {
        groups.entry(value(aside)).or_default().push(*id);
    }
    groups
}

fn case<V: ToString>(groups: impl IntoIterator<Item = (V, Vec<Id>)>) -> String {
    let groups: Vec<_> = groups.into_iter().map(|(value, ids)| (value.to_string(), ids)).collect();
    if let [(only, _)] = &groups[..] {
        return only.clone();
    }
    let arms =
        groups.into_iter().map(|(value, ids)| format!(" WHEN id IN ({}) THEN {value}", list(ids)));
    format!("CASE{} END", arms.collect::<String>())
}

/// A reason may quote a user's text, and must fit any column.
fn storable(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].replace('\0', "\\0")
}
