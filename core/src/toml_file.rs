use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// Reads TOML. The error gives the line's number and not its text, which may hold a password.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    // More likely a failed copy or a wrong path than a wish.
    if toml::from_str::<toml::Table>(text).is_ok_and(|table| table.is_empty()) {
        return Err("it has no settings; write some, or leave the file out".into());
    }
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim_end())
    })
}

/// Reads a lower-case choice however it was typed.
pub fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(from)?.trim().to_lowercase().into_deserializer())
}
