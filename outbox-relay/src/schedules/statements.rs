//! Makes the scheduler's statements. It knows no driver, and runs nothing.

use serde_json::json;
use surehop_core::internal::stable_hash;
use surehop_migrations::internal::{Draft, Sql, Statement, Value, sql};
use surehop_producer::Occurrence;

use super::plan::Plan;
use super::stored::Time;
use crate::outbox_table::OutboxTable;

pub(super) fn look(outbox: &OutboxTable) -> Statement {
    draft(outbox, sql!("look")).cached()
}

pub(super) fn list_due(outbox: &OutboxTable, now: Time, limit: usize) -> Statement {
    draft(outbox, sql!("list_due"))
        .with("now", now.timestamp_micros())
        .with("limit", limit)
        .cached()
}

/// A script, which can have no parameters. Its JSON holds only numbers and the endings of ids.
pub(super) fn carry_out(outbox: &OutboxTable, database: &str, plans: &[Plan]) -> Statement {
    let micros = |time: Option<Time>| time.map(|time| time.timestamp_micros());
    let changes = plans.iter().map(|plan| {
        json!([
            plan.id,
            plan.version,
            plan.done_until.timestamp_micros(),
            micros(plan.look_at),
            micros(plan.last_run()),
            u8::from(plan.keeps_request),
        ])
    });
    let messages = plans.iter().flat_map(|plan| {
        // Neither a failover nor a resend changes these, and two outboxes hardly have them all alike.
        let names = format!("{database} {} {}", outbox.table, plan.timed_since);
        let origin = stable_hash(&[names.as_bytes()]) as u32;
        let regular =
            plan.occurrences.iter().map(move |&at| Occurrence::id_ending(at, origin, false));
        let extra = plan.extra_run.map(|at| Occurrence::id_ending(at, origin, true));
        regular.chain(extra).map(|ending| json!([plan.id, ending]))
    });
    let literal = |list: Vec<_>| Value::Sql(format!("'{}'", json!(list)), Vec::new());
    draft(outbox, sql!("carry_out"))
        .with("changes", literal(changes.collect()))
        .with("messages", literal(messages.collect()))
        .with("ids", Value::list(plans.iter().map(|plan| plan.id)))
        // It marks the rows that this transaction has moved on.
        .with("new_version", Value::number(fastrand::i64(1 << 32..1 << 62)))
        .once()
}

fn draft(outbox: &OutboxTable, sql: Sql) -> Draft {
    sql.draft(outbox.database.dialect(), &outbox.table)
}
