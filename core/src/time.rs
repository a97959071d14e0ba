use std::time::Duration;

use humantime_serde::re::humantime;
use serde::{Deserialize, Deserializer, de};

/// Whole milliseconds, rounded up so that nothing happens early.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

/// Reads a duration as a person types it, such as `250ms` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m, or months".into());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

/// The same, for a key in a file.
pub fn optional_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.as_deref().map(parse_duration).transpose().map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_m_is_neither_minutes_nor_months() {
        for text in ["5M", "1h 5M", "5M30s", "5 M"] {
            assert!(parse_duration(text).unwrap_err().contains("minutes or months"), "{text}");
        }
        assert_eq!(parse_duration("1h 5m"), Ok(Duration::from_secs(3900)));
        assert_eq!(parse_duration("1months"), Ok(Duration::from_secs(2_630_016)));
    }
}
