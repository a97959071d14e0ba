//! A message or a row, laid out for a person. Characters that could steer a terminal are escaped.

use chrono::{DateTime, Utc};
use serde_json::Value;
use surehop_consumer::{HeldKey, Message, Queued, SagaInstance};
use surehop_outbox_relay::{OutboxRow, RowContent};

use super::printable::printable;
use super::text::{address, counted, held_state, saga_progress};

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
        let reason = queued.dead_letter().map_or("", |letter| &letter.reason);
        let place = pairs([("fingerprint", Some(queued.fingerprint()))]);
        Self::of_any(queued.message(), place, reason, history_of_message(queued))
    }

    pub fn of_held(key: &HeldKey, head: &Message) -> Self {
        let place = pairs([
            ("queue", Some(key.queue.clone())),
            ("state", Some(held_state(key))),
            ("messages behind it", Some(key.messages.saturating_sub(1).to_string())),
        ]);
        let history = vec![(time(Some(key.since)), format!("held; retries: {}", key.retries))];
        Self::of_any(head, place, &key.reason, history)
    }

    pub fn of_saga(instance: &SagaInstance) -> Self {
        let fields = pairs([
            ("saga", Some(instance.saga.clone())),
            ("key", Some(instance.key.clone())),
            ("waits for", Some(saga_progress(instance))),
            ("timer key", Some(instance.timer_key.clone()).filter(|key| !key.is_empty())),
        ]);
        let last_step = if instance.completed_at.is_some() { "completed" } else { "changed" };
        let history = vec![
            (time(Some(instance.started_at)), "started".to_owned()),
            (time(Some(instance.changed_at)), format!("{last_step}, in step {}", instance.version)),
        ];
        let Body { text: body, note } =
            Body::new(instance.state.as_bytes(), instance.state.len() as u64);
        let body_note = format!("its state: {note}");
        Self { reason: String::new(), fields, headers: Vec::new(), history, body, body_note }
    }

    /// `place` says where it waits.
    fn of_any(message: &Message, place: Pairs, reason: &str, history: Pairs) -> Self {
        let mut fields = pairs([("message id", Some(message.id.clone()))]);
        fields.extend(place);
        fields.extend(pairs([
            ("published to", Some(address(&message.exchange, &message.routing_key))),
            ("ordering key", message.ordering_key.clone()),
        ]));
        fields.extend(entries(serde_json::to_value(&message.properties).ok()));
        let Body { text: body, note: body_note } =
            Body::new(&message.body, message.body.len() as u64);
        let headers = entries(serde_json::to_value(&message.headers).ok());
        Self { reason: lines(reason), fields, headers, history, body, body_note }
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
        if row.attempts > 0 {
            history.push((time(None), format!("failed attempts: {}", row.attempts)));
        }
        if row.due_at.is_some() {
            history.push((time(row.due_at), "due".to_owned()));
        }
        let Body { text: body, note: body_note } = Body::new(&content.body, content.body_bytes);
        Self { reason: lines(&row.reason), fields, headers, history, body, body_note }
    }
}

fn history_of_message(queued: &Queued) -> Pairs {
    let mut history = Vec::new();
    for death in queued.deaths().iter().rev() {
        let event = format!(
            "the broker took it out of {}: {} ({}×)",
            death.queue, death.cause, death.count
        );
        history.push((time(death.at), printable(&event)));
    }
    if history.is_empty()
        && let Some(letter) = queued.dead_letter()
    {
        let event = format!(
            "dead-lettered from {}: {}; retries: {}",
            letter.queue, letter.cause, letter.retries
        );
        history.push((time(letter.at), printable(&event)));
    }
    history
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

struct Body {
    text: String,
    /// Its kind and size, and how much of it `text` shows.
    note: String,
}

impl Body {
    /// `bytes` may be only the start of a body of `size` bytes.
    fn new(bytes: &[u8], size: u64) -> Self {
        let start = &bytes[..bytes.len().min(BODY_BYTES)];
        let is_cut = (start.len() as u64) < size;
        let decoded = match str::from_utf8(start) {
            // The cut fell inside a character.
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&start[..error.valid_up_to()])
            }
            decoded => decoded,
        };
        let (text, kind, shown) = match decoded {
            Ok(json) if serde_json::from_str::<Value>(json).is_ok() => {
                // Indented as text, since printing the parsed value would rewrite its numbers.
                let indented = jsonxf::pretty_print(json).unwrap_or_else(|_| json.to_owned());
                (lines(&indented), "JSON", json.len())
            }
            Ok(text) => (lines(text), "text", text.len()),
            Err(_) => {
                let start = &start[..start.len().min(BINARY_BYTES)];
                (hex_dump(start), "binary", start.len())
            }
        };
        let mut note = format!("{kind}, {}", counted(size, "byte"));
        if (shown as u64) < size {
            note += &format!(", of which the first {shown} are shown");
        }
        Self { text, note }
    }
}

fn hex_dump(bytes: &[u8]) -> String {
    let line =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
    bytes.chunks(16).map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_shown_as_it_is_and_steers_nothing() {
        let shown = |bytes: &[u8]| {
            let Body { text, note } = Body::new(bytes, bytes.len() as u64);
            (text, note)
        };
        assert_eq!(shown(br#"{"z":1.10,"a":1e2}"#).0, "{\n  \"z\": 1.10,\n  \"a\": 1e2\n}");
        assert_eq!(shown(b"\x1b[2Jhi"), ("\\u{1b}[2Jhi".into(), "text, 6 bytes".into()));
        assert_eq!(shown(&[0xff, 0]), ("ff 00".into(), "binary, 2 bytes".into()));
        let long = "€".repeat(BODY_BYTES);
        assert!(shown(long.as_bytes()).1.starts_with("text, 98304 bytes, of which"));
    }
}
