//! A message or a row, laid out for a person. Characters that could steer a terminal are escaped.

use chrono::{DateTime, Utc};
use serde_json::Value;
use surehop_consumer::{HeldKey, Message, Properties, Queued, SagaInstance};
use surehop_outbox_relay::{OutboxRow, RowContent};

use super::body::Body;
use super::printable::{lines, printable};
use super::text::{address, held_state, row_state, saga_progress};

/// How much of a body is shown.
pub const BODY_BYTES: usize = 32 << 10;
pub const WHOLE_BODY: usize = usize::MAX;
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
    pub body_is_cut: bool,
}

impl Detail {
    pub fn of_message(queued: &Queued, body_bytes: usize) -> Self {
        let reason = queued.dead_letter().map_or("", |letter| &letter.reason);
        let place = pairs([("fingerprint", Some(queued.fingerprint()))]);
        Self::of_any(queued.message(), place, reason, history_of_message(queued), body_bytes)
    }

    pub fn of_held(key: &HeldKey, head: &Message, body_bytes: usize) -> Self {
        let place = pairs([
            ("queue", Some(key.queue.clone())),
            ("state", Some(held_state(key))),
            ("messages behind it", Some(key.messages.saturating_sub(1).to_string())),
        ]);
        let history = vec![(time(Some(key.since)), format!("held; retries: {}", key.retries))];
        Self::of_any(head, place, &key.reason, history, body_bytes)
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
        let body = Body::new(instance.state.as_bytes(), &Properties::default(), WHOLE_BODY);
        let body = Body { note: format!("its state: {}", body.note), ..body };
        Self::with_body("", fields, Vec::new(), history, body)
    }

    /// `place` says where it waits.
    fn of_any(
        message: &Message,
        place: Pairs,
        reason: &str,
        history: Pairs,
        body_bytes: usize,
    ) -> Self {
        let mut fields = pairs([("message id", Some(message.id.clone()))]);
        fields.extend(place);
        fields.extend(pairs([
            ("published to", Some(address(&message.exchange, &message.routing_key))),
            ("ordering key", message.ordering_key.clone()),
        ]));
        fields.extend(entries(serde_json::to_value(&message.properties).ok()));
        let body = Body::new(&message.body, &message.properties, body_bytes);
        let headers = entries(serde_json::to_value(&message.headers).ok());
        Self::with_body(reason, fields, headers, history, body)
    }

    fn with_body(reason: &str, fields: Pairs, headers: Pairs, history: Pairs, body: Body) -> Self {
        let Body { text: body, note: body_note, is_cut: body_is_cut } = body;
        Self { reason: lines(reason), fields, headers, history, body, body_note, body_is_cut }
    }

    pub fn of_row(row: &OutboxRow, content: &RowContent, body_bytes: usize) -> Self {
        let fields = pairs([
            ("row", Some(row.id.to_string())),
            ("state", Some(row_state(row.state))),
            ("message id", Some(row.message_id.clone())),
            ("to", Some(address(&row.exchange, &row.routing_key))),
            ("ordering key", row.ordering_key.clone()),
            ("timer key", row.timer_key.clone()),
            ("waits for row", row.waits_for.map(|id| id.to_string())),
            ("holds up row", row.holds_up.map(|id| id.to_string())),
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
        let body = Body::new(&content.body, &content.readable_properties(), body_bytes);
        Self::with_body(&row.reason, fields, headers, history, body)
    }
}

fn history_of_message(queued: &Queued) -> Pairs {
    let mut history = Vec::new();
    let mut add = |at, event: String| history.push((time(at), printable(&event)));
    for attempt in queued.dead_letter().into_iter().flat_map(|letter| &letter.attempts) {
        add(Some(attempt.at), format!("attempt {} failed: {}", attempt.number, attempt.error));
    }
    let deaths = queued.deaths();
    for death in deaths.iter().rev() {
        let event = format!(
            "the broker took it out of {}: {} ({}×)",
            death.queue, death.cause, death.count
        );
        add(death.at, event);
    }
    // Where the broker has dead-lettered it, its last death has said so already.
    if deaths.is_empty()
        && let Some(letter) = queued.dead_letter()
    {
        let event = format!(
            "dead-lettered from {}: {}; retries: {}",
            letter.queue, letter.cause, letter.retries
        );
        add(letter.at, event);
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
