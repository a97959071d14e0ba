//! Addresses, times and counts, in words.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use surehop_consumer::{HeldKey, SagaInstance};
use surehop_migrations::internal::Fault;
use surehop_outbox_relay::{DatabaseError, RowState, ScheduleStatus};

use super::printable::printable;

/// An exchange and routing key, or the queue that they name.
pub fn address(exchange: &str, key: &str) -> String {
    printable(&if exchange.is_empty() {
        format!("queue {key}")
    } else {
        format!("{exchange} → {key}")
    })
}

/// A duration in its two largest units.
pub fn span(duration: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Such as `12,345`. It takes any type of integer, and the references that templates pass.
pub fn number(value: impl ToString) -> String {
    indicatif::HumanCount(value.to_string().parse().unwrap_or_default()).to_string()
}

/// Such as "1 row" or "2 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as "5m 2s ago" or "in 30m".
pub fn relative(time: Option<DateTime<Utc>>) -> String {
    let Some(ahead) = time.map(|time| time - Utc::now()) else { return "unknown".into() };
    match ahead.to_std() {
        Ok(ahead) => format!("in {}", span(ahead)),
        Err(_) => format!("{} ago", span(ahead.abs().to_std().unwrap_or_default())),
    }
}

/// A row's state for a person. The one that is stored as `held` is called "behind".
pub fn row_state(state: RowState) -> String {
    match state {
        RowState::Held => "behind".into(),
        other => other.to_string(),
    }
}

/// What a held key waits for.
pub fn held_state(key: &HeldKey) -> String {
    match key.due {
        None => "parked".into(),
        Some(due) if due <= Utc::now() => "due".into(),
        due => format!("next try {}", relative(due)),
    }
}

/// Such as "30 2 * * * in Europe/Berlin" or "every 5m".
pub fn timing(schedule: &ScheduleStatus) -> String {
    match (&schedule.cron, schedule.every) {
        (Some(expression), _) => format!("{expression} in {}", schedule.zone),
        (None, interval) => {
            format!("every {}", humantime::format_duration(interval.unwrap_or_default()))
        }
    }
}

/// When a schedule last ran.
pub fn last_run(schedule: &ScheduleStatus) -> String {
    schedule.last_run.map_or("never".into(), instant)
}

/// When a schedule runs next, or why it does not.
pub fn next_run(schedule: &ScheduleStatus) -> String {
    match (schedule.next_run, &schedule.problem) {
        (_, Some(problem)) => problem.clone(),
        (None, None) => "paused".into(),
        (Some(next), None) if (Utc::now() - next).num_seconds() > 1 => {
            format!("overdue since {}", instant(next))
        }
        (Some(next), None) => instant(next),
    }
}

fn instant(time: DateTime<Utc>) -> String {
    format!("{} ({})", time.to_rfc3339_opts(SecondsFormat::Secs, true), relative(Some(time)))
}

/// What an instance of a saga waits for.
pub fn saga_progress(instance: &SagaInstance) -> String {
    match (instance.completed_at, instance.timeouts) {
        (Some(_), _) => "nothing: it is completed".into(),
        (None, 0) => "a message".into(),
        (None, timeouts) => format!("a message, or {}", counted(timeouts, "timeout")),
    }
}

/// A database's error, with the command that makes a missing table.
pub fn with_fix(error: &DatabaseError) -> String {
    match error.fault() {
        Some(Fault::MissingTable) => {
            format!("{error}; check --table, or run `outbox-relay migrate`")
        }
        _ => error.to_string(),
    }
}

/// How far a pass had come when it was cut off.
pub fn cut_off(done: u64, in_doubt: u64) -> String {
    let doubt = match in_doubt {
        0 => String::new(),
        _ => format!("; up to {in_doubt} may be in both places, or be done without being counted"),
    };
    format!("{done} done{doubt}")
}

/// What to add to a report if a filter by time has left messages whose time is not known.
pub fn without_time(messages: u32) -> String {
    match messages {
        0 => String::new(),
        _ => format!(" (left {} whose time is not known)", counted(messages.into(), "message")),
    }
}
