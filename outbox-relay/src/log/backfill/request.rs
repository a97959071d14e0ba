//! What an operator asks for, and sees.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::log::LogProblem;

/// Longer ones first, so that `<=` is not read as `<`.
const COMPARISONS: [&str; 6] = ["<=", ">=", "!=", "=", "<", ">"];

/// A request to send the rows that a captured table has now.
///
/// ```no_run
/// # use surehop_outbox_relay::{Backfill, BackfillChange, BackfillState, LogAdmin, LogError};
/// # async fn run(log: LogAdmin) -> Result<(), LogError> {
/// log.backfill(&Backfill::new("customers").only("country = NZ").rate(500)).await?;
///
/// // When the busy hours begin:
/// for status in log.backfills().await? {
///     if status.state == BackfillState::Running {
///         println!("pausing {} after {} rows", status.table, status.read);
///         log.change_backfill(&status.table, BackfillChange::Pause).await?;
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Backfill {
    pub(super) table: String,
    pub(super) conditions: Vec<String>,
    pub(super) rate: Option<u32>,
}

/// What can be done to a backfill that has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackfillChange {
    /// It reads no more until it is resumed.
    Pause,
    /// It goes on from where it was.
    Resume,
    /// It is forgotten. What is in the outbox already still goes out.
    Cancel,
}

/// Where a backfill stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BackfillState {
    /// The active relay works on it, or will.
    Running,
    /// It waits to be resumed.
    Paused,
    /// Its last row has entered the outbox.
    Done,
}

/// How far the latest backfill of a table has come.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct BackfillStatus {
    /// With its schema.
    pub table: String,
    /// Where it stands.
    pub state: BackfillState,
    /// The rows that were read.
    pub read: u64,
    /// Those of them that met the conditions, and that no live change had sent meanwhile.
    pub sent: u64,
    /// The database's guess at the table's size when it began. 0 if it had none.
    pub estimate: u64,
    /// What a running one waits for, if it stands still without an error.
    pub waits_for: Option<String>,
    /// Why it fails, or why rows of it cannot be sent.
    pub problem: Option<String>,
}

/// One comparison of a column with a value, which a row must meet to be sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::log) struct Condition {
    pub column: String,
    comparison: String,
    pub value: String,
}

impl Backfill {
    /// Of all rows of `table`, or of `schema.table`, as fast as the outbox is sent.
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), conditions: Vec::new(), rate: None }
    }

    /// Sends only rows that meet this too: a column, one of `= != < <= > >=`, and a value, which may
    /// be in single quotes. It is not SQL.
    pub fn only(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(condition.into());
        self
    }

    /// Reads no more than so many rows in a second, and at least 1.
    pub fn rate(mut self, rows: u32) -> Self {
        self.rate = Some(rows.max(1));
        self
    }
}

impl Condition {
    fn read(text: &str) -> Option<Self> {
        let (column, rest) = text.split_at(text.find(['<', '>', '!', '='])?);
        let column = column.trim();
        if column.is_empty() {
            return None;
        }
        let comparison = COMPARISONS.into_iter().find(|known| rest.starts_with(known))?;
        let value = plain_value(rest[comparison.len()..].trim())?;
        Some(Self { column: column.into(), comparison: comparison.into(), value: value.into() })
    }

    /// It goes into SQL, so it is checked again: someone may have edited what is stored.
    pub fn comparison(&self) -> Option<&'static str> {
        COMPARISONS.into_iter().find(|known| *known == self.comparison)
    }
}

impl FromStr for Condition {
    type Err = LogProblem;

    fn from_str(text: &str) -> Result<Self, LogProblem> {
        let fix = "give one column, one of = != < <= > >=, and a value, as in \"country = 'New Zealand'\"";
        Self::read(text).ok_or_else(|| LogProblem::new(format!("{text:?} is no condition"), fix))
    }
}

/// The value without its quotes. `None` for text that is far more likely to be SQL than a value.
fn plain_value(typed: &str) -> Option<&str> {
    if let Some(inside) = typed.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        // As in `'x' OR b = 'y'`.
        let has_two_values = inside.contains("' ") && inside.contains(" '");
        return (!has_two_values).then_some(inside);
    }
    let is_keyword =
        |word: &str| ["and", "or", "null"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword));
    let is_sql =
        typed.starts_with(['<', '>', '=', '\'', '"']) || typed.split_whitespace().any(is_keyword);
    (!typed.is_empty() && !is_sql).then_some(typed)
}

impl fmt::Display for BackfillStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, state, read, sent, estimate, waits_for, problem } = self;
        write!(f, "{table}: {}, {read} rows read", format!("{state:?}").to_lowercase())?;
        if *state != BackfillState::Done && estimate > read {
            write!(f, " of about {estimate}")?;
        }
        write!(f, ", {sent} sent")?;
        if let Some(cause) = waits_for {
            write!(f, "; it waits for {cause}")?;
        }
        if let Some(problem) = problem {
            write!(f, "; it fails: {problem}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_is_read_as_typed_and_sql_is_refused() {
        for (text, parts) in [
            ("id>=7", ["id", ">=", "7"]),
            (" name != 'a = b or c' ", ["name", "!=", "a = b or c"]),
            ("name = O'Neil", ["name", "=", "O'Neil"]),
            ("name = ''", ["name", "=", ""]),
        ] {
            let Condition { column, comparison, value } = text.parse().unwrap();
            assert_eq!([column, comparison, value], parts);
        }
        for text in [
            "",
            "id",
            "= 7",
            "id =",
            "id <> 7",
            "id == 7",
            "a = 1 AND b = 2",
            "a = 'x' OR b = 'y'",
            "a = NULL",
            "a = \"b\"",
        ] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}
