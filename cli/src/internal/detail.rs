//! A message or a row, laid out for a person. No text in it holds a character that steers.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;
use surehop_consumer::Queued;

use super::printable;
use surehop_outbox_relay::{OutboxRow, RowContent};

/// How much of a body is shown.
pub const BODY_BYTES: usize = 32 << 10;
const BINARY_BYTES: usize = 1024;
const VALUE_BYTES: usize = 2048;

type Pairs = Vec<(String, String)>;

#[derive(Debug, Clone)]
pub struct Detail {
    pub reason: String,
    pub fields: Pairs,
    pub headers: Pairs,
    /// Times and events, oldest first.
    pub history: Pairs,
    pub body: String,
    pub body_note: String,
}

impl Detail {
    pub fn of_message(queued: &Queued) -> Self {
        let message = queued.message();
        let mut fields = pairs([
            ("message id", Some(message.id.clone())),
            ("fingerprint", Some(queued.fingerprint())),
            ("published to", Some(address(&message.exchange, &message.routing_key))),
            ("ordering key", message.ordering_key.clone()),
        ]);
        fields.extend(entries(serde_json::to_value(&message.properties).ok()));
        let deaths = queued.deaths().iter().rev().map(|death| {
            (
                time(death.at),
                format!(
                    "the broker took it out of {}: {} ({}×)",
                    death.queue, death.cause, death.count
                ),
            )
        });
        let parked = queued.dead_letter().filter(|_| queued.deaths().is_empty()).map(|letter| {
            (
                time(letter.at),
                format!(
                    "dead-lettered from {}: {}; retries: {}",
                    letter.queue, letter.cause, letter.retries
                ),
            )
        });
        let (body, body_note) = body(&message.body, message.body.len() as u64);
        Self {
            reason: queued.dead_letter().map(|letter| lines(&letter.reason)).unwrap_or_default(),
            fields,
            headers: entries(serde_json::to_value(&message.headers).ok()),
            history: deaths.chain(parked).map(|(time, event)| (time, printable(&event))).collect(),
            body,
            body_note,
        }
    }

    pub fn of_row(row: &OutboxRow, content: &RowContent) -> Self {
        let fields = pairs([
            ("row", Some(row.id.to_string())),
            ("state", Some(row.state.to_string())),
            ("message id", Some(row.message_id.clone())),
            ("to", Some(address(&row.exchange, &row.routing_key))),
            ("ordering key", row.ordering_key.clone()),
            ("timer key", row.timer_key.clone()),
            ("content type", content.content_type.clone()),
            ("properties", content.properties.clone()),
        ]);
        let headers = match content.headers.as_deref().map(serde_json::from_str) {
            Some(Ok(object @ Value::Object(_))) => entries(Some(object)),
            _ => pairs([("(as stored)", content.headers.clone())]),
        };
        let mut history = vec![(time(Some(row.created_at)), "enqueued".to_owned())];
        history.extend(
            (row.attempts > 0).then(|| (time(None), format!("failed attempts: {}", row.attempts))),
        );
        history.extend(row.due_at.map(|due| (time(Some(due)), "due".to_owned())));
        let (body, body_note) = body(&content.body, content.body_bytes);
        Self { reason: lines(&row.reason), fields, headers, history, body, body_note }
    }
}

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

fn time(time: Option<DateTime<Utc>>) -> String {
    time.map_or_else(|| "—".into(), |time| format!("{time:?}"))
}

fn pairs<const N: usize>(pairs: [(&str, Option<String>); N]) -> Pairs {
    pairs.into_iter().filter_map(|(name, value)| Some((name.to_owned(), short(&value?)))).collect()
}

fn entries(object: Option<Value>) -> Pairs {
    let Some(Value::Object(object)) = object else { return Vec::new() };
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    object.into_iter().map(|(name, value)| (printable(&name), short(&text(value)))).collect()
}

fn short(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(VALUE_BYTES)];
    printable(kept) + if kept.len() < text.len() { "…" } else { "" }
}

fn lines(text: &str) -> String {
    text.lines().map(|line| printable(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n")
}

fn body(bytes: &[u8], whole: u64) -> (String, String) {
    let start = &bytes[..bytes.len().min(BODY_BYTES)];
    let text = match str::from_utf8(start) {
        // The cut fell inside a character.
        Err(error) if error.error_len().is_none() && (start.len() as u64) < whole => {
            str::from_utf8(&start[..error.valid_up_to()])
        }
        text => text,
    };
    let (shown, kind, length) = match text {
        // Indented as text, since printing the parsed value would rewrite its numbers.
        Ok(text) if serde_json::from_str::<Value>(text).is_ok() => (
            lines(&jsonxf::pretty_print(text).unwrap_or_else(|_| text.to_owned())),
            "JSON",
            text.len(),
        ),
        Ok(text) => (lines(text), "text", text.len()),
        Err(_) => {
            let start = &start[..start.len().min(BINARY_BYTES)];
            let row = |row: &[u8]| {
                row.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
            };
            (start.chunks(16).map(row).collect::<Vec<_>>().join("\n"), "binary", start.len())
        }
    };
    let cut = if (length as u64) < whole {
        format!(", of which the first {length} are shown")
    } else {
        String::new()
    };
    (shown, format!("{kind}, {}{cut}", counted(whole, "byte")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_shown_as_it_is_and_steers_nothing() {
        let shown = |bytes: &[u8]| body(bytes, bytes.len() as u64);
        assert_eq!(shown(br#"{"z":1.10,"a":1e2}"#).0, "{\n  \"z\": 1.10,\n  \"a\": 1e2\n}");
        assert_eq!(shown(b"\x1b[2Jhi"), ("\\u{1b}[2Jhi".into(), "text, 6 bytes".into()));
        assert_eq!(shown(&[0xff, 0]), ("ff 00".into(), "binary, 2 bytes".into()));
        let long = "€".repeat(BODY_BYTES);
        assert!(shown(long.as_bytes()).1.starts_with("text, 98304 bytes, of which"));
    }
}
