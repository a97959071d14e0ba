//! A body as people read it.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use serde::de::IgnoredAny;
use surehop_core::Properties;

const MOST_UNPACKED: usize = 32 << 20;

/// A body without its declared compression, in UTF-8 if it is text, and with JSON's `\u` escapes
/// written out.
#[derive(Debug)]
pub struct Readable<'b> {
    /// The stored bytes, if none of that applies or works.
    pub bytes: Cow<'b, [u8]>,
    /// What was done, or could not be, in words.
    pub steps: Vec<String>,
}

impl<'b> Readable<'b> {
    /// By the content type and the content encoding of `properties`.
    pub fn new(body: &'b [u8], properties: &Properties) -> Self {
        let mut readable = Self { bytes: body.into(), steps: Vec::new() };
        let mime =
            properties.content_type.as_deref().and_then(|text| text.parse::<mime::Mime>().ok());
        let label = mime.as_ref().and_then(|mime| mime.get_param(mime::CHARSET));
        let mut charset = label.and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
        // Spring and Celery name a charset here too, as in "gzip:UTF-8".
        let codings =
            properties.content_encoding.as_deref().unwrap_or_default().to_ascii_lowercase();
        for coding in codings.rsplit([',', ':']).map(str::trim) {
            match (coding, Encoding::for_label(coding.as_bytes())) {
                ("" | "identity" | "binary", _) => {}
                (_, Some(named)) => charset = charset.or(Some(named)),
                (_, None) => readable.unpack(coding),
            }
        }
        if let Some(charset) = charset.filter(|charset| *charset != UTF_8) {
            let (text, used, _) = charset.decode(&readable.bytes);
            readable.bytes = text.into_owned().into_bytes().into();
            readable.steps.push(format!("decoded from {}", used.name()));
        }
        if let Some(json) = str::from_utf8(&readable.bytes).ok().and_then(without_escapes) {
            readable.bytes = json.into_bytes().into();
        }
        readable
    }

    fn unpack(&mut self, coding: &str) {
        let packed = &*self.bytes;
        let unpacked = match coding {
            "gzip" | "x-gzip" => read_all(MultiGzDecoder::new(packed)),
            "deflate" | "zlib" => read_all(ZlibDecoder::new(packed)),
            "zstd" => zstd::Decoder::new(packed).and_then(read_all),
            _ => Err(io::Error::other("surehop reads gzip, deflate and zstd")),
        };
        self.steps.push(match unpacked {
            Ok(bytes) => {
                self.bytes = bytes.into();
                format!("unpacked from {coding}")
            }
            Err(error) => format!("not unpacked from {coding}: {error}"),
        });
    }
}

fn read_all(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if decoder.take(MOST_UNPACKED as u64 + 1).read_to_end(&mut bytes)? > MOST_UNPACKED {
        return Err(io::Error::other("it is over the limit of 32 MiB"));
    }
    Ok(bytes)
}

/// Only the strings are written anew, as printing the parsed value would rewrite its numbers.
fn without_escapes(json: &str) -> Option<String> {
    if !json.contains("\\u") && !json.contains("\\/") {
        return None;
    }
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let (mut plain, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(quote) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
        plain.extend([&rest[..quote], &serde_json::to_string(&strings.next()?.ok()?).ok()?]);
        rest = &rest[quote + strings.byte_offset()..];
    }
    Some(plain + rest)
}

/// Text to look for, in any letter case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Needle {
    typed: String,
    /// As a JSON string has it, with its quotes and line ends escaped.
    escaped: String,
    /// Without spaces, if it has a quote and so may be copied from indented JSON.
    squeezed: Option<String>,
}

impl Needle {
    /// For this text.
    pub fn new(text: &str) -> Self {
        let typed = text.to_lowercase();
        let quoted = serde_json::Value::from(&*typed).to_string();
        let squeezed = typed.contains('"').then(|| squeezed(&typed));
        Self { escaped: quoted[1..quoted.len() - 1].to_owned(), squeezed, typed }
    }

    /// Whether `text` has it.
    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.typed)
    }

    /// Whether a body has it, as people read that.
    pub fn is_in_body(&self, body: &[u8], properties: &Properties) -> bool {
        let text = String::from_utf8_lossy(&Readable::new(body, properties).bytes).to_lowercase();
        text.contains(&self.typed)
            || self.escaped != self.typed && text.contains(&self.escaped)
            || self.squeezed.as_ref().is_some_and(|needle| squeezed(&text).contains(needle))
    }
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    fn declared(content_type: &str, content_encoding: &str) -> Properties {
        let mut properties = Properties::default();
        properties.content_type = Some(content_type.into());
        properties.content_encoding = Some(content_encoding.into());
        properties
    }

    #[test]
    fn text_is_found_however_it_is_stored() {
        let json = br#"{"n":1.10,"who":"M\u00fcller \"\ud83d\ude00\" a\/b"}"#;
        let gzip = read_all(GzEncoder::new(&json[..], Compression::fast())).unwrap();
        let zstd = zstd::encode_all(&json[..], 1).unwrap();
        for (body, coding) in [(&json[..], ""), (&gzip, "GZIP:UTF-8"), (&zstd, "zstd")] {
            let properties = declared("application/json", coding);
            let shown = Readable::new(body, &properties).bytes;
            assert_eq!(str::from_utf8(&shown).unwrap(), r#"{"n":1.10,"who":"Müller \"😀\" a/b"}"#);
            for (text, is_in) in [("MÜLLER \"😀", true), ("\"n\": 1.10", true), ("u00fc", false)]
            {
                assert_eq!(Needle::new(text).is_in_body(body, &properties), is_in, "{text}");
            }
        }
        let chinese = declared("text/plain; Charset=\"GBK\"", "");
        assert!(Needle::new("订单").is_in_body(b"\xb6\xa9\xb5\xa5", &chinese));
    }

    #[test]
    fn what_cannot_be_unpacked_stays_and_says_why() {
        let bomb = zstd::encode_all(io::repeat(0).take(33 << 20), 1).unwrap();
        for (body, coding, why) in
            [(&bomb[..], "zstd", "limit"), (b"x", "gzip", "gzip"), (b"x", "br", "reads")]
        {
            let readable = Readable::new(body, &declared("", coding));
            assert!(
                readable.bytes == body && readable.steps[0].contains(why),
                "{:?}",
                readable.steps
            );
        }
    }
}
