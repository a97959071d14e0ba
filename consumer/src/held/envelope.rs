//! A message as a row stores it. This is a stored format.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use surehop_core::{Headers, Message, Properties};
use surehop_migrations::internal::Row;

use crate::Attempt;
use crate::dispatch::Work;

#[derive(Serialize, Deserialize)]
struct Envelope {
    id: String,
    exchange: String,
    routing_key: String,
    ordering_key: Option<String>,
    properties: Properties,
    headers: Headers,
    /// Its failed runs, as the header that a retry has them in.
    #[serde(default, skip_serializing_if = "Headers::is_empty")]
    history: Headers,
}

/// For a message whose body waits in parts. It has another shape, so that a release without parts
/// parks the message, and does not run it with no body.
#[derive(Serialize, Deserialize)]
struct InParts {
    parts: usize,
    envelope: Envelope,
}

/// What the statements `load` and `load_head` give.
pub(super) struct Stored {
    pub id: i64,
    /// Or why it cannot be read, as after an edit by hand.
    pub message: Result<Message, String>,
    /// In how many parts its body waits. 0 if the row has it.
    pub parts: usize,
    pub attempts: Vec<Attempt>,
    pub retries: u32,
    pub postponed_at: Option<DateTime<Utc>>,
    /// How many of its runs have begun and not ended.
    pub starts: i64,
    pub has_failed: bool,
}

pub(super) fn write(work: &Work, parts: usize) -> Vec<u8> {
    let Message { id, exchange, routing_key, ordering_key, properties, headers, .. } =
        work.received.message.clone();
    let mut history = Headers::default();
    Attempt::write_all(&work.history.attempts, &mut history);
    let envelope =
        Envelope { id, exchange, routing_key, ordering_key, properties, headers, history };
    let json = match parts {
        0 => serde_json::to_vec(&envelope),
        _ => serde_json::to_vec(&InParts { parts, envelope }),
    };
    json.expect("its maps have only text for keys")
}

impl Stored {
    pub fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let body = Bytes::copy_from_slice(row.bytes(2)?.unwrap_or_default());
        let json = row.bytes(1)?.unwrap_or_default();
        let (parts, envelope) = match serde_json::from_slice::<Envelope>(json) {
            Ok(envelope) => (0, Ok(envelope)),
            Err(error) => match serde_json::from_slice(json) {
                Ok(InParts { parts, envelope }) => (parts, Ok(envelope)),
                Err(_) => (0, Err(error)),
            },
        };
        let attempts = envelope.as_ref().map(|envelope| Attempt::read_all(&envelope.history));
        let attempts = attempts.unwrap_or_default();
        let message = envelope.map(|envelope: Envelope| {
            let mut message =
                Message::with_id(envelope.id, body).to(envelope.exchange, envelope.routing_key);
            message.ordering_key = envelope.ordering_key;
            message.properties = envelope.properties;
            message.headers = envelope.headers;
            message
        });
        Ok(Self {
            id: row.integer(0)?,
            message: message
                .map_err(|error| format!("its stored envelope cannot be read: {error}")),
            parts,
            attempts,
            retries: row.integer(3)?.try_into().unwrap_or(u32::MAX),
            postponed_at: row.optional_integer(4)?.and_then(DateTime::from_timestamp_micros),
            starts: row.integer(5)?,
            has_failed: row.integer(6)? > 0,
        })
    }
}

/// The start of `text`, as any database's text column takes it.
pub(super) fn for_people(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].replace('\0', "\u{fffd}")
}
