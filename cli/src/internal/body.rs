//! A body, laid out for a person.

use serde::de::IgnoredAny;
use surehop_consumer::Properties;
use surehop_consumer::internal::Readable;

use super::printable::lines;
use super::text::counted;

/// A hex dump takes far more room than its bytes.
const TEXT_BYTES_PER_BINARY_BYTE: usize = 32;
/// Each level indents every line inside it.
const DEEPEST_INDENTED: usize = 32;

pub(super) struct Body {
    pub text: String,
    /// Its kind and size, and how much of it `text` shows.
    pub note: String,
    pub is_cut: bool,
}

impl Body {
    pub fn new(stored: &[u8], properties: &Properties, most_bytes: usize) -> Self {
        let Readable { bytes, steps } = Readable::new(stored, properties);
        let (text, kind, shown) = match str::from_utf8(&bytes) {
            Ok(text) => {
                let start = &text[..text.floor_char_boundary(most_bytes)];
                let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
                let indented = if is_json { indent(start) } else { None };
                (
                    lines(indented.as_deref().unwrap_or(start)),
                    if is_json { "JSON" } else { "text" },
                    start.len(),
                )
            }
            Err(_) => {
                let start = &bytes[..bytes.len().min(most_bytes / TEXT_BYTES_PER_BINARY_BYTE)];
                (hex_dump(start), "binary", start.len())
            }
        };
        let mut notes = vec![kind.to_owned(), counted(stored.len() as u64, "byte")];
        notes.extend(steps.iter().map(|step| lines(step)));
        let is_cut = shown < bytes.len();
        notes.extend(is_cut.then(|| format!("of which the first {shown} are shown")));
        Self { text, note: notes.join(", "), is_cut }
    }
}

/// It works on the text, since to parse and print the value would rewrite its numbers.
fn indent(json: &str) -> Option<String> {
    let mut depth = 0_usize;
    for byte in json.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > DEEPEST_INDENTED {
            return None;
        }
    }
    jsonxf::pretty_print(json).ok()
}

fn hex_dump(bytes: &[u8]) -> String {
    let line =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
    bytes.chunks(16).map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::internal::BODY_BYTES;

    #[test]
    fn a_body_is_shown_as_it_is_and_steers_nothing() {
        let shown = |bytes: &[u8]| {
            let Body { text, note, .. } = Body::new(bytes, &Properties::default(), BODY_BYTES);
            (text, note)
        };
        assert_eq!(shown(br#"{"z":1.10,"a":1e2}"#).0, "{\n  \"z\": 1.10,\n  \"a\": 1e2\n}");
        assert_eq!(shown(b"\x1b[2Jhi"), ("\\u{1b}[2Jhi".into(), "text, 6 bytes".into()));
        assert_eq!(shown(&[0xff, 0]), ("ff 00".into(), "binary, 2 bytes".into()));
        let long = "€".repeat(BODY_BYTES);
        assert!(shown(long.as_bytes()).1.starts_with("text, 98304 bytes, of which"));
        let deep = "[".repeat(9000) + &"]".repeat(9000);
        assert_eq!(shown(deep.as_bytes()).0, deep);
    }
}
