use std::fmt;

use serde::{Deserialize, Serialize};

use super::LogProblem;
use super::secrets::Column;

const LONGEST_NAME: usize = 255;

/// A table whose inserts, updates and deletes become messages.
///
/// ```
/// # use surehop_outbox_relay::Capture;
/// let capture = Capture::new("customers", "changes").routing_key("{table}.{op}").exclude("password");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Capture {
    pub(super) table: String,
    pub(super) exchange: String,
    routing_key: String,
    pub(super) excluded: Vec<String>,
    pub(super) backfills: bool,
}

impl Capture {
    /// Sends the changes of `table`, or of `schema.table`, to `exchange`.
    pub fn new(table: impl Into<String>, exchange: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            exchange: exchange.into(),
            routing_key: "{schema}.{table}.{op}".into(),
            excluded: Vec::new(),
            backfills: false,
        }
    }

    /// The template for the routing key, in which `{op}` is `insert`, `update`, `delete`,
    /// `truncate` or, in a backfill, `read`. Default: `{schema}.{table}.{op}`.
    pub fn routing_key(mut self, template: impl Into<String>) -> Self {
        self.routing_key = template.into();
        self
    }

    /// Leaves a column out of the messages.
    pub fn exclude(mut self, column: impl Into<String>) -> Self {
        self.excluded.push(column.into());
        self
    }

    /// When [`set_up`](crate::LogAdmin::set_up) begins this capture, it also starts a
    /// [backfill](crate::LogAdmin::backfill) of all rows.
    pub fn backfill(mut self) -> Self {
        self.backfills = true;
        self
    }

    pub(super) fn excludes(&self, column: &str) -> bool {
        self.excluded.iter().any(|excluded| excluded.eq_ignore_ascii_case(column))
    }

    /// An excluded column that is not among these.
    pub(super) fn missing_from<'a>(
        &self,
        columns: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<&str> {
        let is_missing =
            |name: &&str| !columns.clone().any(|column| column.eq_ignore_ascii_case(name));
        self.excluded.iter().map(String::as_str).find(is_missing)
    }

    pub(super) fn route(&self, table: &TableName, op: &str) -> Result<String, String> {
        let mut pieces = self.routing_key.split('{');
        let mut key = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) =
                piece.split_once('}').ok_or("a { in the routing key is not closed")?;
            key += match name.trim().to_ascii_lowercase().as_str() {
                "schema" => &table.schema,
                "table" => &table.name,
                "op" => op,
                _ => return Err(format!("the routing key has the unknown placeholder {{{name}}}")),
            };
            key += rest;
        }
        if key.len().max(self.exchange.len()) > LONGEST_NAME {
            return Err(format!("the exchange or routing key is over {LONGEST_NAME} bytes"));
        }
        Ok(key)
    }
}

/// A table as the catalog spells it. On MySQL, the schema is the database.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    /// For SQL, between the database's own quotes.
    pub fn quoted(&self, quote: char) -> String {
        format!("{}.{}", quoted(&self.schema, quote), quoted(&self.name, quote))
    }

    /// Whether a person may have meant this table by `typed`.
    pub fn answers_to(&self, typed: &str) -> bool {
        [self.to_string(), self.name.clone()].iter().any(|name| name.eq_ignore_ascii_case(typed))
    }
}

/// A name that fits several tables must be written exactly, with its schema.
pub(super) fn one_called(tables: &[TableName], typed: &str) -> Result<TableName, LogProblem> {
    let fitting = Vec::from_iter(tables.iter().filter(|name| name.answers_to(typed.trim())));
    let meant = match fitting[..] {
        [only] => Some(only),
        _ => fitting.into_iter().find(|name| name.to_string() == typed.trim()),
    };
    meant.cloned().ok_or_else(|| {
        let names = Vec::from_iter(tables.iter().map(ToString::to_string));
        LogProblem::new(
            format!("{typed:?} does not name one captured table"),
            format!("give one of {names:?}"),
        )
    })
}

pub(super) fn quoted(name: &str, quote: char) -> String {
    format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// A capture whose table was found and is set up.
#[derive(Debug)]
pub(super) struct Watched {
    pub capture: Capture,
    pub table: TableName,
    /// The table's name as it prints.
    pub name: String,
    /// The log position of its set-up.
    pub since: u64,
    /// Before this position, what cannot be followed is passed over.
    pub recovered_at: u64,
    /// Columns that were once excluded and are gone. Changes that are yet to be read may have them.
    pub dropped_secrets: Vec<String>,
    /// Those that the table had when the reading began.
    pub columns: Vec<Column>,
}

impl Watched {
    pub fn has_secrets(&self) -> bool {
        !self.capture.excluded.is_empty() || !self.dropped_secrets.is_empty()
    }

    pub fn hides(&self, column: &str) -> bool {
        self.capture.excludes(column)
            || self.dropped_secrets.iter().any(|name| name.eq_ignore_ascii_case(column))
    }
}
