use surehop_core::InvalidMessage;
use surehop_core::internal::stable_hash;
use surehop_migrations::internal::{Dialect, Draft, Param, Sql, Statement, Value, Values, sql};

use super::Statements;
use crate::{Schedule, ScheduleChange};

impl Statements {
    /// A query that finds the schedule if it is so already, and the statement that sets it.
    pub fn set_schedule(
        &self,
        dialect: Dialect,
        schedule: &Schedule,
    ) -> Result<[Statement; 2], InvalidMessage> {
        schedule.check()?;
        let (cron, zone) = schedule.timing.cron_and_zone().unzip();
        let every_ms = schedule.timing.interval().map(|interval| interval.as_millis() as i64);
        let mut values: Values = vec![
            ("cron", cron.map(str::to_owned).into()),
            ("zone", zone.unwrap_or("UTC").into()),
            ("every_ms", every_ms.into()),
        ];
        let timing_hash = hash(&values);
        // The message's own id would change the hash at each call. Each occurrence gets a new one.
        let (message, _) = self.row(dialect, schedule.message.clone().id(&schedule.name))?;
        values.extend(message);
        values.push(("catch_up", i64::from(schedule.catch_up.most()).into()));

        let whole_hash = hash(&values);
        values.extend([("timing_hash", timing_hash.into()), ("whole_hash", whole_hash.into())]);
        let statement = |sql| {
            let draft = self.on_schedule(sql, dialect, &schedule.name).with_all(values.clone());
            self.finish(draft)
        };
        Ok([statement(sql!("find_same_schedule")), statement(sql!("set_schedule"))])
    }

    pub fn change_schedule(
        &self,
        dialect: Dialect,
        name: &str,
        change: ScheduleChange,
    ) -> Statement {
        let sql = match change {
            ScheduleChange::Pause => sql!("pause_schedule"),
            ScheduleChange::Resume => sql!("resume_schedule"),
            ScheduleChange::RunNow => sql!("run_schedule"),
            ScheduleChange::Remove => sql!("remove_schedule"),
        };
        self.finish(self.on_schedule(sql, dialect, name))
    }

    fn on_schedule(&self, sql: Sql, dialect: Dialect, name: &str) -> Draft {
        sql.draft(dialect, &self.table).with("name", name)
    }
}

/// The hashes are stored, so this must never change: a schedule whose timing seems new starts its
/// interval afresh.
fn hash(values: &Values) -> i64 {
    let parts = values.iter().map(|(_, value)| match value {
        Value::Param(Param::Text(Some(text))) => stable_hash(&[text.as_bytes()]),
        Value::Param(Param::Bytes(bytes)) => stable_hash(&[bytes]),
        Value::Param(Param::Integer(Some(number))) => *number,
        Value::Param(Param::Bool(true)) => 1,
        _ => 0,
    });
    stable_hash(&[&Vec::from_iter(parts.flat_map(i64::to_be_bytes))])
}
