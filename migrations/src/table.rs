use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) const DEFAULT_NAME: &str = "surehop_outbox";
/// Leaves room for the suffixes of index names within PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 40;

/// The name of an outbox table. Default: `surehop_outbox`.
///
/// It goes into SQL unquoted, so it is checked here, once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table(Arc<str>);

/// A table name that surehop does not take.
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "invalid table name {0:?}: use up to {LONGEST_NAME} lower-case letters, digits and \
     underscores, starting with a letter"
)]
pub struct InvalidTable(String);

impl Table {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Table {
    fn default() -> Self {
        Self(DEFAULT_NAME.into())
    }
}

impl FromStr for Table {
    type Err = InvalidTable;

    fn from_str(name: &str) -> Result<Self, InvalidTable> {
        let valid = name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        if valid { Ok(Self(name.into())) } else { Err(InvalidTable(name.to_owned())) }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
