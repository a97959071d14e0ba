use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const DEFAULT_NAME: &str = "surehop_outbox";
const INBOX: &str = "surehop_inbox";
/// Leaves room for the suffixes of index names within PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 40;
/// The whole name is also that of a `NOTIFY` channel.
const LONGEST_WITH_SCHEMA: usize = 63;

/// The name of an outbox table, such as `events` or `messaging.outbox`. Default: `surehop_outbox`.
///
/// What stands before a dot is a schema on PostgreSQL, and a database on MySQL and MariaDB. The
/// relay's other tables and the inbox are then there too. SQLite has no schemas.
///
/// It goes into SQL unquoted, so it is checked here, once.
///
/// ```
/// # use surehop_migrations::{InvalidTable, Table};
/// let table: Table = "messaging.outbox".parse()?;
/// let refused: Result<Table, InvalidTable> = "Outbox; DROP".parse();
/// assert!(refused.is_err());
/// # Ok::<(), InvalidTable>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table(Arc<str>);

/// A table name that surehop does not take.
#[derive(Debug, Clone)]
pub struct InvalidTable(String);

// By hand, so that a program that only enqueues need not build `thiserror`.
impl fmt::Display for InvalidTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "invalid table name {:?}: use up to {LONGEST_NAME} lower-case letters, digits and \
             underscores, starting with a letter; or SCHEMA.NAME, with {LONGEST_WITH_SCHEMA} in all",
            self.0
        )
    }
}

impl std::error::Error for InvalidTable {}

#[doc(hidden)]
impl Table {
    pub fn schema(&self) -> Option<&str> {
        self.0.split_once('.').map(|(schema, _)| schema)
    }

    /// Without the schema.
    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(_, name)| name)
    }

    /// The full name of the inbox that is beside it.
    pub fn inbox(&self) -> String {
        self.schema().map_or(INBOX.to_owned(), |schema| format!("{schema}.{INBOX}"))
    }
}

impl Table {
    pub(crate) fn is_default(&self) -> bool {
        &*self.0 == DEFAULT_NAME
    }

    #[cfg(feature = "sqlx")]
    pub(crate) fn without_schema(&self) -> Self {
        Self(self.name().into())
    }

    /// `sql` with this outbox and its inbox in place of the default ones.
    pub(crate) fn put_into(&self, sql: &str) -> String {
        let inbox = self.inbox();
        // In parts, as either new name may hold the other's default.
        let parts: Vec<_> =
            sql.split(DEFAULT_NAME).map(|part| part.replace(INBOX, &inbox)).collect();
        parts.join(&self.0)
    }
}

impl Default for Table {
    fn default() -> Self {
        Self(DEFAULT_NAME.into())
    }
}

impl FromStr for Table {
    type Err = InvalidTable;

    fn from_str(text: &str) -> Result<Self, InvalidTable> {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_lowercase())
                && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
        };
        let table = Self(text.into());
        let is_valid = text.len() <= LONGEST_WITH_SCHEMA
            && table.name().len() <= LONGEST_NAME
            && is_word(table.name())
            && table.schema().is_none_or(is_word);
        if is_valid { Ok(table) } else { Err(InvalidTable(text.to_owned())) }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
