//! Values in a file, as people and other programs write them.

use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads a number or a boolean, also from between quotes.
pub fn maybe_quoted<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<T, D::Error> {
    unquote(&Value::deserialize(from)?).map_err(D::Error::custom)
}

/// The same, for a key that may be left out.
pub fn optional_maybe_quoted<'de, D: Deserializer<'de>, T: FromStr>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let value = Option::<Value>::deserialize(from)?;
    value.as_ref().map(unquote).transpose().map_err(D::Error::custom)
}

pub(crate) fn unquote<T: FromStr>(value: &Value) -> Result<T, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    text.parse()
        .map_err(|_| format!("invalid value {value}, expected {}", std::any::type_name::<T>()))
}

/// Reads an id, which may be written as an integer.
pub fn optional_id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        other => Err(D::Error::custom(format!("invalid value {other}, expected text"))),
    }
}

/// More values than a message's headers have bytes. Parsed, a value takes many times its text.
const MOST_VALUES: usize = 1 << 18;

/// Reads the JSON of a message or of a part of one. It refuses an integer that serde_json would round
/// to a float.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut strings = JsonStrings::default();
    let mut separators = text.chars().filter(|&c| !strings.contain(c) && ",[{".contains(c));
    if text.len() > MOST_VALUES && separators.nth(MOST_VALUES).is_some() {
        return Err(format!("it has over {MOST_VALUES} values, which no message can carry"));
    }
    let parsed = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut strings = JsonStrings::default();
    let mut words = text.split(|c: char| strings.contain(c) || "{}[],: \t\r\n".contains(c));
    let is_rounded = |word: &&str| {
        let is_integer = word.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        word.len() >= 20
            && is_integer
            && word.parse::<i64>().is_err()
            && word.parse::<u64>().is_err()
    };
    match words.find(is_rounded) {
        Some(number) => Err(format!("the integer {number:.40} has over 64 bits; put it in quotes")),
        None => Ok(parsed),
    }
}

/// Follows JSON one character at a time, to tell its strings from its structure.
#[derive(Debug, Default)]
pub struct JsonStrings {
    is_inside: bool,
    is_escaped: bool,
}

impl JsonStrings {
    /// Whether the next character is a part of a string, or one of its quotes.
    pub fn contain(&mut self, next: char) -> bool {
        let is_quote = next == '"' && !self.is_escaped;
        self.is_escaped = self.is_inside && next == '\\' && !self.is_escaped;
        self.is_inside ^= is_quote;
        self.is_inside || is_quote
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HeaderValue, Headers, Properties};

    #[test]
    fn no_integer_is_rounded() {
        for number in ["100000000000000000001", "-9223372036854775809", "[18446744073709551616]"] {
            let error = parse_json::<Headers>(&format!(r#"{{"a\\":"\"", "n":{number}}}"#));
            assert!(error.unwrap_err().contains("over 64 bits"), "{number}");
        }
        let exact =
            r#"{"f": 1e21, "g": 100000000000000000001.5, "t": "\" 100000000000000000001 "}"#;
        assert_eq!(parse_json::<Headers>(exact).unwrap().get("f"), Some(&HeaderValue::F64(1e21)));
    }

    #[test]
    fn more_values_than_a_message_can_carry_are_refused_unparsed() {
        let zeros = "0,".repeat(MOST_VALUES);
        let error = parse_json::<Headers>(&format!(r#"{{"a": [{zeros} no JSON"#)).unwrap_err();
        assert!(error.contains("values"), "{error}");
        assert!(parse_json::<Headers>(&format!(r#"{{"a": "{zeros}"}}"#)).is_ok());
    }

    #[test]
    fn a_number_may_be_in_quotes_and_an_id_without() {
        let read = |json| parse_json::<Properties>(json);
        assert_eq!(
            read(
                r#"{"priority": "5", "timestamp": " 7", "transient": "True", "correlation_id": 7}"#
            ),
            read(r#"{"priority": 5, "timestamp": 7, "transient": true, "correlation_id": "7"}"#),
        );
        assert!(read(r#"{"priority": "256"}"#).unwrap_err().contains("expected u8"));
        let tagged = parse_json::<Headers>(r#"{"n": {"$i32": "7"}}"#).unwrap();
        assert_eq!(tagged.get("n"), Some(&HeaderValue::I32(7)));
    }
}
