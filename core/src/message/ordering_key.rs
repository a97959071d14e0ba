use super::{HeaderValue, Message};
use crate::names::header;

/// Moves the ordering key of a received message from its header to its field.
pub fn with_ordering_key(mut message: Message) -> Message {
    if let Some(key) = message.headers.get(header::ORDERING_KEY).and_then(key_text) {
        message.ordering_key = Some(key);
        message.headers.remove(header::ORDERING_KEY);
    }
    message
}

/// Other clients may well send a key as a number or as bytes.
fn key_text(value: &HeaderValue) -> Option<String> {
    match value {
        HeaderValue::Text(text) => Some(text.clone()),
        HeaderValue::RawText(bytes) | HeaderValue::Bytes(bytes) => {
            Some(bytes.escape_ascii().to_string())
        }
        other => other.as_i64().map(|number| number.to_string()),
    }
}

#[doc(hidden)]
impl Message {
    /// Whether it has an ordering key, which a copy keeps in its header.
    pub fn is_keyed(&self) -> bool {
        self.ordering_key.is_some() || self.headers.get(header::ORDERING_KEY).is_some()
    }

    pub fn key_in_field_or_header(&self) -> Option<String> {
        self.ordering_key.clone().or_else(|| key_text(self.headers.get(header::ORDERING_KEY)?))
    }
}
