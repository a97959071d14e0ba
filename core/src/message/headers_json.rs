//! Headers as JSON. Plain JSON reads as one would expect, and tags keep every other type exact.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{HeaderValue, Headers};
use crate::typed::unquote;

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write_table(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read_table(Map::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

fn write_table(headers: &Headers) -> Map<String, Value> {
    headers.iter().map(|(name, value)| (name.to_owned(), write(value))).collect()
}

fn write(value: &HeaderValue) -> Value {
    match value {
        HeaderValue::Null => Value::Null,
        HeaderValue::Bool(value) => json!(value),
        HeaderValue::I64(n) => json!(n),
        HeaderValue::F64(n) => json!(n),
        HeaderValue::Text(text) => json!(text),
        HeaderValue::Array(items) => items.iter().map(write).collect(),
        HeaderValue::I8(n) => json!({ "$i8": n }),
        HeaderValue::U8(n) => json!({ "$u8": n }),
        HeaderValue::I16(n) => json!({ "$i16": n }),
        HeaderValue::U16(n) => json!({ "$u16": n }),
        HeaderValue::I32(n) => json!({ "$i32": n }),
        HeaderValue::U32(n) => json!({ "$u32": n }),
        HeaderValue::F32(n) => json!({ "$f32": n }),
        HeaderValue::Decimal { scale, digits } => json!({ "$decimal": [digits, scale] }),
        HeaderValue::RawText(bytes) => json!({ "$raw_text": BASE64_STANDARD.encode(bytes) }),
        HeaderValue::Bytes(bytes) => json!({ "$bytes": BASE64_STANDARD.encode(bytes) }),
        HeaderValue::Timestamp(seconds) => json!({ "$timestamp": seconds }),
        HeaderValue::Table(table) => match write_table(table) {
            table if tag_of(&table).is_some() => json!({ "$table": table }),
            table => Value::Object(table),
        },
    }
}

/// The tag and the value of an object such as `{"$i32": 7}`.
fn tag_of(object: &Map<String, Value>) -> Option<(&str, &Value)> {
    if object.len() != 1 {
        return None;
    }
    let (name, value) = object.iter().next()?;
    Some((name.strip_prefix('$')?, value))
}

fn read_table(object: Map<String, Value>) -> Result<Headers, String> {
    object
        .into_iter()
        .map(|(name, value)| match read(value) {
            Ok(value) => Ok((name, value)),
            Err(problem) => Err(format!("header {name:?}: {problem}")),
        })
        .collect()
}

fn read(value: Value) -> Result<HeaderValue, String> {
    Ok(match value {
        Value::Null => HeaderValue::Null,
        Value::Bool(value) => value.into(),
        Value::String(text) => text.into(),
        Value::Number(_) if value.is_f64() => HeaderValue::F64(typed(&value)?),
        Value::Number(_) => HeaderValue::I64(typed(&value)?),
        Value::Array(items) => items.into_iter().map(read).collect::<Result<Vec<_>, _>>()?.into(),
        Value::Object(object) => match tag_of(&object) {
            Some((tag, value)) => read_tagged(tag, value)?,
            None => read_table(object)?.into(),
        },
    })
}

fn read_tagged(tag: &str, value: &Value) -> Result<HeaderValue, String> {
    let bytes = || BASE64_STANDARD.decode(typed::<String>(value)?).map_err(|e| e.to_string());
    Ok(match tag {
        "i8" => HeaderValue::I8(unquote(value)?),
        "u8" => HeaderValue::U8(unquote(value)?),
        "i16" => HeaderValue::I16(unquote(value)?),
        "u16" => HeaderValue::U16(unquote(value)?),
        "i32" => HeaderValue::I32(unquote(value)?),
        "u32" => HeaderValue::U32(unquote(value)?),
        "f32" => HeaderValue::F32(typed(value)?),
        "decimal" => typed(value).map(|(digits, scale)| HeaderValue::Decimal { scale, digits })?,
        "raw_text" => HeaderValue::RawText(bytes()?),
        "bytes" => HeaderValue::Bytes(bytes()?),
        "timestamp" => HeaderValue::Timestamp(unquote(value)?),
        "table" => read_table(typed(value)?)?.into(),
        _ => {
            return Err(format!("unknown type tag ${tag}; wrap a real table in {{\"$table\": …}}"));
        }
    })
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|e| e.to_string())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::amqp::lapin::wire;

    fn any_table(rng: &mut Rng, depth: u32) -> Headers {
        let names = ["a", "$i32", "$table", "$", "é\"", ""];
        (0..rng.usize(..4)).map(|_| (names[rng.usize(..6)], any_value(rng, depth))).collect()
    }

    fn any_value(rng: &mut Rng, depth: u32) -> HeaderValue {
        match rng.u8(..if depth == 0 { 16 } else { 20 }) {
            0 => HeaderValue::Null,
            1 => rng.bool().into(),
            2 => rng.i8(..).into(),
            3 => rng.u8(..).into(),
            4 => rng.i16(..).into(),
            5 => rng.u16(..).into(),
            6 => rng.i32(..).into(),
            7 => rng.u32(..).into(),
            8 => rng.i64(..).into(),
            9 => (rng.f32() * 1e9).into(),
            10 => [rng.f64(), 1.0, 1e300][rng.usize(..3)].into(),
            11 => HeaderValue::Decimal { scale: rng.u8(..), digits: rng.u32(..) },
            12 => format!("\0{}", rng.char(..)).into(),
            13 => HeaderValue::RawText(vec![0xff, rng.u8(..)]),
            14 => vec![rng.u8(..); rng.usize(..5)].into(),
            15 => HeaderValue::Timestamp(rng.u64(..)),
            16 | 17 => HeaderValue::Array(vec![any_value(rng, depth - 1); rng.usize(..3)]),
            _ => any_table(rng, depth - 1).into(),
        }
    }

    #[test]
    fn any_headers_survive_json_and_the_wire() {
        for seed in 0..2000 {
            let headers = any_table(&mut Rng::with_seed(seed), 3);
            let text = serde_json::to_string(&headers).unwrap();
            assert_eq!(serde_json::from_str::<Headers>(&text).unwrap(), headers, "seed {seed}");
            assert_eq!(wire::read_table(&wire::table(&headers)), headers, "seed {seed}");
        }
    }

    #[test]
    fn a_value_that_does_not_fit_names_its_header() {
        for text in
            [r#"{"n": {"$u8": 256}}"#, r#"{"n": 9223372036854775808}"#, r#"{"n": {"$x": 1}}"#]
        {
            let error = serde_json::from_str::<Headers>(text).unwrap_err().to_string();
            assert!(error.contains("header \"n\""), "{error}");
        }
    }
}
