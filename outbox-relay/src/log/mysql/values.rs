//! Column values, from the decoder's form to JSON.

use chrono::DateTime;
use mysql_async::Value as Sql;
use mysql_async::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql_async::binlog::value::BinlogValue;
use serde_json::Value;

use crate::log::change::{binary, float};

#[derive(Debug)]
pub(super) enum Kind {
    Number,
    /// A signed `MEDIUMINT`.
    MediumInteger,
    Decimal,
    Bits,
    Year,
    Date,
    DateTime {
        digits: usize,
    },
    Timestamp {
        digits: usize,
    },
    Time {
        digits: usize,
    },
    Json,
    Enum(Encoding, Vec<Vec<u8>>),
    Set(Encoding, Vec<Vec<u8>>),
    /// `BINARY(n)`, whose trailing zeros the log leaves out.
    PaddedBinary(usize),
    Text(Encoding),
    Unsupported(String),
}

#[derive(Debug)]
pub(super) enum Encoding {
    Binary,
    Utf8,
    Latin1,
    Unsupported(String),
}

type Read<T> = Result<T, String>;

impl Encoding {
    pub fn named(name: &str) -> Self {
        match name {
            "binary" => Self::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Self::Utf8,
            "latin1" => Self::Latin1,
            _ => Self::Unsupported(name.to_owned()),
        }
    }

    fn read(&self, bytes: &[u8]) -> Read<Value> {
        match self {
            Self::Binary => Ok(binary(bytes)),
            Self::Utf8 => Ok(utf8(bytes)?.into()),
            // What MySQL calls latin1.
            Self::Latin1 => {
                Ok(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into())
            }
            Self::Unsupported(name) => Err(format!("its character set, {name}, is not supported")),
        }
    }
}

impl Kind {
    pub fn read(&self, value: BinlogValue) -> Read<Value> {
        let value = match value {
            BinlogValue::Value(value) => value,
            BinlogValue::Jsonb(json) => {
                return Ok(json_text(json.parse().map_err(|error| error.to_string())?).into());
            }
            BinlogValue::JsonDiff(_) => {
                return Err("only a part of it was logged (binlog_row_value_options)".into());
            }
        };
        Ok(match (self, value) {
            (_, Sql::NULL) => Value::Null,
            (Self::Unsupported(why), _) => return Err(why.clone()),
            // The decoder does not extend the sign of three bytes.
            (Self::MediumInteger, Sql::Int(number)) => (number << 40 >> 40).into(),
            (Self::Number, Sql::Int(number)) => number.into(),
            (Self::Number, Sql::UInt(number)) => number.into(),
            (Self::Number, Sql::Float(number)) => float(&number.to_string()),
            (Self::Number, Sql::Double(number)) => number.into(),
            (Self::Decimal, Sql::Bytes(text)) => decimal(utf8(&text)?).into(),
            (Self::Bits, Sql::Bytes(bytes)) => big_endian(bytes.iter()).into(),
            (Self::Year, Sql::Bytes(text)) => match number(utf8(&text)?)? {
                // The decoder adds 1900 to the stored byte, even for the year 0000.
                1900 => 0.into(),
                year => year.into(),
            },
            (Self::Date, Sql::Date(year, month, day, ..)) => {
                format!("{year:04}-{month:02}-{day:02}").into()
            }
            (
                Self::DateTime { digits },
                Sql::Date(year, month, day, hour, minute, second, micros),
            ) => {
                let time = clock(hour.into(), minute, second, micros, *digits);
                format!("{year:04}-{month:02}-{day:02}T{time}").into()
            }
            (Self::Time { digits }, Sql::Time(negative, days, hours, minute, second, micros)) => {
                let time = clock(24 * days + u32::from(hours), minute, second, micros, *digits);
                format!("{}{time}", if negative { "-" } else { "" }).into()
            }
            (Self::Timestamp { digits }, Sql::Bytes(text)) => {
                timestamp(utf8(&text)?, *digits)?.into()
            }
            // Zero stands for a value that was no member.
            (Self::Enum(..), Sql::Int(0)) => "".into(),
            (Self::Enum(encoding, members), Sql::Int(index)) => {
                let member =
                    members.get(index as usize - 1).ok_or("it is no member of its ENUM")?;
                encoding.read(member)?
            }
            (Self::Set(encoding, members), Sql::Bytes(bytes)) => {
                let bits = big_endian(bytes.iter().rev());
                let chosen = members.iter().zip(0..64).filter(|(_, bit)| (bits >> bit) & 1 == 1);
                let names: Vec<_> = chosen.map(|(member, _)| &member[..]).collect();
                encoding.read(&names.join(&b','))?
            }
            (Self::PaddedBinary(length), Sql::Bytes(mut bytes)) => {
                bytes.resize(bytes.len().max(*length), 0);
                binary(&bytes)
            }
            (Self::Text(encoding), Sql::Bytes(bytes)) => encoding.read(&bytes)?,
            (kind, _) => return Err(format!("its value does not fit its type, {kind:?}")),
        })
    }
}

pub(super) fn utf8(bytes: &[u8]) -> Read<&str> {
    str::from_utf8(bytes).map_err(|_| "it is not UTF-8".into())
}

fn number(text: &str) -> Read<i64> {
    text.parse().map_err(|_| "it is no number".into())
}

fn big_endian<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
    bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Removes the leading zeros with which the decoder may pad a decimal.
pub(super) fn decimal(text: &str) -> String {
    let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    let digits = digits.trim_start_matches('0');
    let zero = if digits.is_empty() || digits.starts_with('.') { "0" } else { "" };
    format!("{sign}{zero}{digits}")
}

fn clock(hours: u32, minute: u8, second: u8, micros: u32, digits: usize) -> String {
    format!("{hours:02}:{minute:02}:{second:02}{}", fraction(micros, digits))
}

fn fraction(micros: u32, digits: usize) -> String {
    if digits == 0 {
        return String::new();
    }
    format!(".{micros:06}").chars().take(1 + digits).collect()
}

/// From `seconds[.micros]`, where the seconds are unsigned but were printed with a sign.
fn timestamp(text: &str, digits: usize) -> Read<String> {
    let (seconds, micros) = text.split_once('.').unwrap_or((text, "0"));
    let time = match number(seconds)? as u32 {
        0 => "0000-00-00T00:00:00".to_owned(),
        seconds => format!(
            "{:?}",
            DateTime::from_timestamp(seconds.into(), 0).unwrap_or_default().naive_utc()
        ),
    };
    Ok(format!("{time}{}Z", fraction(number(micros)? as u32, digits)))
}

/// Writes arrays and objects itself, as `serde_json` would round or quote the decimals in them.
fn json_text(json: JsonDom) -> String {
    match json {
        JsonDom::Container(JsonContainer::Array(items)) => {
            format!("[{}]", items.into_iter().map(json_text).collect::<Vec<_>>().join(", "))
        }
        JsonDom::Container(JsonContainer::Object(fields)) => {
            let fields = fields
                .into_iter()
                .map(|(name, value)| format!("{}: {}", Value::from(name), json_text(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => {
            decimal(&number.to_string())
        }
        JsonDom::Scalar(scalar) => Value::from(scalar).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(kind: Kind, value: Sql) -> Value {
        kind.read(BinlogValue::Value(value)).unwrap()
    }

    #[test]
    fn what_the_decoder_gets_half_right_is_mended() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let medium = random.i64(-(1 << 23)..1 << 23);
            assert_eq!(read(Kind::MediumInteger, Sql::Int(medium & 0xFF_FFFF)), medium);

            let (whole, cents) = (random.u64(..) >> random.u32(..64), random.u8(..100));
            let padded = format!("-{whole:027}.{cents:02}");
            assert_eq!(read(Kind::Decimal, padded.into()), format!("-{whole}.{cents:02}"));

            let seconds = random.u32(1..);
            let text =
                read(Kind::Timestamp { digits: 3 }, format!("{}.250000", seconds as i32).into());
            let time = DateTime::parse_from_rfc3339(text.as_str().unwrap()).unwrap();
            assert_eq!(time.timestamp_millis(), i64::from(seconds) * 1000 + 250);
        }
    }
}
