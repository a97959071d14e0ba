//! What a framework needs to know to read a body, from what AMQP clients say about it.

use encoding_rs::{Encoding, UTF_8};
use serde::de::IgnoredAny;
use surehop_consumer::Message;

use super::request::is_printable;

pub struct Content {
    pub media_type: String,
    /// In the order in which they were applied.
    pub codings: Vec<&'static str>,
}

impl Content {
    pub fn of(message: &Message) -> Self {
        let Message { properties, body, .. } = message;
        // Spring and Celery name a charset here too, as in "gzip:UTF-8".
        let encoding = properties.content_encoding.as_deref().unwrap_or_default().to_lowercase();
        let labels = || encoding.split([',', ':']).map(str::trim);
        let named = properties.content_type.as_deref();
        let mut media_type = match named.filter(|text| !text.is_empty() && is_printable(text)) {
            Some(named) => named.to_owned(),
            None if is_json_document(body) => "application/json".into(),
            None => "application/octet-stream".into(),
        };
        if let Some(charset) = labels().find(|label| is_charset_other_than_utf8(label))
            && !media_type.to_lowercase().contains("charset=")
        {
            media_type += &format!("; charset={charset}");
        }
        Self { media_type, codings: labels().filter_map(http_coding).collect() }
    }
}

fn http_coding(label: &str) -> Option<&'static str> {
    match label {
        "gzip" | "x-gzip" => Some("gzip"),
        "deflate" | "zlib" => Some("deflate"),
        "br" => Some("br"),
        "zstd" => Some("zstd"),
        _ => None,
    }
}

/// ASCII is a part of UTF-8, and some JSON parsers refuse its name.
fn is_charset_other_than_utf8(label: &str) -> bool {
    let charset = Encoding::for_label(label.as_bytes());
    charset.is_some_and(|charset| charset != UTF_8) && !label.ends_with("ascii")
}

/// A row that SQL has inserted seldom has a type, and a framework parses no body without one.
fn is_json_document(body: &[u8]) -> bool {
    matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
        && serde_json::from_slice::<IgnoredAny>(body).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codings_charsets_and_untyped_json_are_told_as_http_has_them() {
        let (bytes, text) = ("application/octet-stream", "text/plain");
        for (body, content_type, encoding, media_type, codings) in [
            (" {\"order\": 7}", "", "", "application/json", &[][..]),
            ("{\"order\": 7}", text, "utf-8", text, &[]),
            ("{order}", "", "binary", bytes, &[]),
            ("7", "", "US-ASCII", bytes, &[]),
            ("", text, "gzip:UTF-8", text, &["gzip"]),
            ("", text, "X-GZIP, br", text, &["gzip", "br"]),
            ("", text, "ISO-8859-1", "text/plain; charset=iso-8859-1", &[]),
        ] {
            let mut message = Message::bytes(body).content_type(content_type);
            message.properties.content_encoding = Some(encoding.into());
            let content = Content::of(&message);
            assert_eq!((&*content.media_type, &*content.codings), (media_type, codings));
        }
    }
}
