//! Values as text, for pages and links.

use serde::Serialize;

/// A query string, with its `?`.
pub(super) fn query(fields: &impl Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(fields).unwrap_or_default())
}

/// Such as `12,345`. It takes any type of integer, and the references that templates pass.
pub(super) fn number(value: impl ToString) -> String {
    indicatif::HumanCount(value.to_string().parse().unwrap_or_default()).to_string()
}

/// Adds a field to the query of `link`.
pub(super) fn with_field(link: &str, name: &str, value: impl Serialize) -> String {
    let field = serde_urlencoded::to_string([(name, value)]).unwrap_or_default();
    format!("{link}{}{field}", if link.contains('?') { '&' } else { '?' })
}

/// Such as "1 row" or "12,345 rows".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// 122 random bits.
pub(super) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
