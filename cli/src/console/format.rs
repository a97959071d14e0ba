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
