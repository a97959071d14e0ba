//! Addresses, times and counts, in words.

use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_consumer::HeldKey;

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

/// What a held key waits for.
pub fn held_state(key: &HeldKey) -> String {
    match key.due {
        None => "parked".into(),
        Some(due) if due <= Utc::now() => "due".into(),
        due => format!("next try {}", relative(due)),
    }
}
