//! The HTTP headers of a message. Their names are fixed and their values are printable ASCII, so
//! nothing in a message can add a header or end one.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use surehop_consumer::{Delivery, Raw};

use super::content::Content;
use crate::plain_headers::with_plain_numbers;

/// A space too, as servers trim those. All beyond ASCII is always encoded.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub fn headers(delivery: &Delivery<Raw>) -> HeaderMap {
    let message = delivery.message();
    let mut headers = HeaderMap::new();
    let mut add = |name: &'static str, value: &str| {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    };
    let encoded = |text: &str| utf8_percent_encode(text, ENCODED).to_string();
    add("surehop-message-id", &encoded(&message.id));
    add("surehop-digest", &delivery.digest());
    add("surehop-exchange", &encoded(&message.exchange));
    add("surehop-routing-key", &encoded(&message.routing_key));
    add("surehop-retry-count", &delivery.retry_count().to_string());
    if let Some(key) = &message.ordering_key {
        add("surehop-ordering-key", &encoded(key));
    }
    add("surehop-headers", &ascii_json(&with_plain_numbers(&message.headers)));
    add("surehop-properties", &ascii_json(&message.properties));
    // So that the worker's trace continues the sender's.
    for name in ["traceparent", "tracestate"] {
        if let Some(value) = message.headers.text(name).filter(|value| is_printable(value)) {
            add(name, value);
        }
    }
    let Content { media_type, codings } = Content::of(message);
    add("content-type", &media_type);
    if !codings.is_empty() {
        add("content-encoding", &codings.join(", "));
    }
    // The client leaves it out for an empty body, and some servers then answer 411.
    add("content-length", &message.body.len().to_string());
    headers
}

pub fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// JSON with `\u` escapes for all that is not printable ASCII.
fn ascii_json(value: &impl serde::Serialize) -> String {
    let mut ascii = String::new();
    for unit in serde_json::to_string(value).unwrap_or_default().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}
