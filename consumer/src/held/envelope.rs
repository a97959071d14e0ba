//! A message as a row stores it. This is a stored format.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use surehop_core::{Headers, Message, Properties};
use surehop_migrations::internal::Row;

#[derive(Serialize, Deserialize)]
struct Envelope {
    id: String,
    exchange: String,
    routing_key: String,
    ordering_key: Option<String>,
    properties: Properties,
    headers: Headers,
}

/// What the statements `load` and `load_head` give.
pub(super) struct Stored {
    pub id: i64,
    /// Or why it cannot be read, as after an edit by hand.
    pub message: Result<Message, String>,
    pub retries: u32,
    pub postponed_at: Option<DateTime<Utc>>,
    /// How many of its runs have begun and not ended.
    pub starts: i64,
}

pub(super) fn write(message: &Message) -> Vec<u8> {
    let Message { id, exchange, routing_key, ordering_key, properties, headers, .. } =
        message.clone();
    let envelope = Envelope { id, exchange, routing_key, ordering_key, properties, headers };
    serde_json::to_vec(&envelope).expect("its maps have only text for keys")
}

impl Stored {
    pub fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let body = Bytes::copy_from_slice(row.bytes(2)?.unwrap_or_default());
        let envelope = serde_json::from_slice(row.bytes(1)?.unwrap_or_default());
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
            retries: row.integer(3)?.try_into().unwrap_or(u32::MAX),
            postponed_at: row.optional_integer(4)?.and_then(DateTime::from_timestamp_micros),
            starts: row.integer(5)?,
        })
    }
}

/// The start of `text`, as any database's text column takes it.
pub(super) fn for_people(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].replace('\0', "\u{fffd}")
}
