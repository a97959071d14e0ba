//! Column values, from PostgreSQL's text to JSON. Any other type stays the text, which is exact.

use serde_json::Value;

use crate::log::change::{binary, float};

#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Boolean,
    Integer,
    Float,
    Binary,
    Timestamp,
    Text,
}

/// The OID and the name of each type that is not kept as text.
const BUILT_IN: [(u32, &str, Kind); 10] = [
    (16, "bool", Kind::Boolean),
    (17, "bytea", Kind::Binary),
    (20, "int8", Kind::Integer),
    (21, "int2", Kind::Integer),
    (23, "int4", Kind::Integer),
    (26, "oid", Kind::Integer),
    (700, "float4", Kind::Float),
    (701, "float8", Kind::Float),
    (1114, "timestamp", Kind::Timestamp),
    (1184, "timestamptz", Kind::Timestamp),
];

impl Kind {
    pub fn of(oid: u32) -> Self {
        BUILT_IN.iter().find(|(own, ..)| *own == oid).map_or(Self::Text, |(.., kind)| *kind)
    }

    pub fn named(name: &str) -> Self {
        BUILT_IN.iter().find(|(_, own, _)| *own == name).map_or(Self::Text, |(.., kind)| *kind)
    }

    pub fn read(self, bytes: &[u8]) -> Result<Value, &'static str> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        let value = match self {
            Self::Boolean => matches!(text, "t" | "f").then(|| (text == "t").into()),
            Self::Integer => text.parse::<i64>().ok().map(Value::from),
            Self::Float => Some(float(text)),
            Self::Binary => text
                .strip_prefix("\\x")
                .and_then(|hex| hex::decode(hex).ok())
                .map(|bytes| binary(&bytes)),
            Self::Timestamp => Some(text.replacen(' ', "T", 1).replace("+00", "Z").into()),
            Self::Text => Some(text.into()),
        };
        value.ok_or("its text is not what its type gives")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_bytes_read_back_exactly() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let read = |kind: Kind, text: String| kind.read(text.as_bytes()).unwrap().to_string();
            let (integer, double) = (random.i64(..), f64::from_bits(random.u64(..)));
            assert_eq!(read(Kind::Integer, integer.to_string()), integer.to_string());
            if double.is_finite() {
                assert_eq!(read(Kind::Float, format!("{double:e}")).parse(), Ok(double));
            }
            let bytes: Vec<_> = (0..random.usize(..20)).map(|_| random.u8(..)).collect();
            assert_eq!(
                read(Kind::Binary, format!("\\x{}", hex::encode(&bytes))),
                binary(&bytes).to_string()
            );
        }
    }

    #[test]
    fn text_that_does_not_fit_the_type_is_refused() {
        for (kind, text) in [
            (Kind::Boolean, &b"yes"[..]),
            (Kind::Integer, b"1.5"),
            (Kind::Binary, b"\\x1"),
            (Kind::Text, b"\xff"),
        ] {
            assert!(kind.read(text).is_err(), "{kind:?}");
        }
    }
}
