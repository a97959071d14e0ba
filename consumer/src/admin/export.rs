//! The export format: JSON Lines, one message to a line.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use surehop_core::internal::{Limits, optional_id, parse_json};
use surehop_core::{Headers, InvalidMessage, Message, Properties};

use super::Queued;
use super::escapes::escape_json_controls;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Line<'a> {
    #[serde(deserialize_with = "optional_id")]
    id: Option<String>,
    exchange: Cow<'a, str>,
    routing_key: Cow<'a, str>,
    properties: Cow<'a, Properties>,
    headers: Cow<'a, Headers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Queued {
    /// Its line in an export, without the line end. It holds no control character.
    pub fn to_json(&self) -> Result<String, InvalidMessage> {
        let message = &self.verbatim;
        // Some of the values that this check refuses have no exact form in JSON.
        Limits::FORWARDING.check(message)?;
        let is_plain = |c: char| !c.is_control() || matches!(c, '\n' | '\r' | '\t');
        let text = str::from_utf8(&message.body).ok().filter(|text| text.chars().all(is_plain));
        let line = Line {
            id: Some(message.id.clone()),
            exchange: message.exchange.as_str().into(),
            routing_key: message.routing_key.as_str().into(),
            properties: Cow::Borrowed(&message.properties),
            headers: Cow::Borrowed(&message.headers),
            body: text.map(Cow::Borrowed),
            body_base64: text.is_none().then(|| BASE64_STANDARD.encode(&message.body)),
        };
        let json =
            serde_json::to_string(&line).map_err(|error| InvalidMessage::new("message", error))?;
        Ok(escape_json_controls(json))
    }

    /// Reads a line of an export. Only the body is required, and a line without `id` gets a new one.
    pub fn from_json(line: &str) -> Result<Self, InvalidMessage> {
        let invalid = |problem: String| InvalidMessage::new("export line", problem);
        if !line.trim_start().starts_with('{') {
            return Err(invalid("it must be one JSON object, like {\"body\": \"text\"}".into()));
        }
        let line: Line =
            parse_json(line).map_err(|error| invalid(error.replace("line 1 column", "column")))?;
        let body = match (line.body, line.body_base64) {
            (Some(text), None) => text.into_owned().into_bytes(),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|error| invalid(format!("in body_base64: {error}")))?,
            _ => return Err(invalid("it needs one of body and body_base64".into())),
        };
        let mut message = Message::bytes(body).to(line.exchange, line.routing_key);
        if let Some(id) = line.id {
            message.id = id;
        }
        message.properties = line.properties.into_owned();
        message.headers = line.headers.into_owned();
        Ok(Self::new(message))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fastrand::Rng;

    use super::*;

    fn any_text(rng: &mut Rng) -> String {
        (0..rng.usize(..12)).map(|_| rng.char('\u{1}'..='\u{2030}')).collect()
    }

    fn any_message(rng: &mut Rng) -> Message {
        let bytes: Vec<_> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
        let body = if rng.bool() { bytes.clone() } else { any_text(rng).into_bytes() };
        let mut message = Message::bytes(body).to("e", any_text(rng)).id(any_text(rng));
        message.properties.transient = rng.bool();
        message.properties.timestamp = rng.bool().then(|| rng.u64(..));
        message.properties.expiration =
            rng.bool().then(|| Duration::from_millis(rng.u64(..1 << 38)));
        message.header(any_text(rng), bytes).header("n", rng.i16(..)).correlation_id(any_text(rng))
    }

    #[test]
    fn any_message_survives_its_line_and_no_cut_line_is_taken_for_one() {
        for seed in 0..1000 {
            let mut rng = Rng::with_seed(seed);
            let message = any_message(&mut rng);
            let line = Queued::new(message.clone()).to_json().unwrap();
            assert!(!line.contains(char::is_control), "seed {seed}");
            assert_eq!(*Queued::from_json(&line).unwrap().verbatim, message, "seed {seed}");
            let cut = line.floor_char_boundary(rng.usize(..line.len()));
            assert!(Queued::from_json(&line[..cut]).is_err(), "seed {seed}");
        }
    }
}
