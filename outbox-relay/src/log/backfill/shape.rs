//! A captured table's columns now, and the queries that walk along its primary key.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use surehop_migrations::internal::{Dialect, Statement};

use super::request::Condition;
use crate::log::LogProblem;
use crate::log::capture::{Capture, TableName};

/// Makes of the selected bytes the same value that a change in the log would have.
type Read = Box<dyn Fn(&[u8]) -> Result<Value, String> + Send + Sync>;

/// The SQL for reading one column, in which the table is called `t`.
pub struct Column {
    pub name: String,
    pub quoted: String,
    /// Selects the bytes for `read`.
    pub selected: String,
    pub read: Read,
    /// SQL for its size in bytes, if that can be large.
    pub size: Option<String>,
    /// Selects text from which `key_parameter` makes a value that sorts exactly as this one.
    pub key_text: String,
    pub key_parameter: String,
    /// Makes a value of what a person has typed.
    pub typed_parameter: String,
    /// Whether that fits its type, for a server that would take any text for a zero.
    pub accepts: fn(&str) -> bool,
}

pub struct Shape {
    pub table: TableName,
    pub dialect: Dialect,
    pub quoted: String,
    /// Sets a transaction up for the forms of text that the columns expect.
    pub settings: String,
    pub columns: Vec<Column>,
    /// The primary key, in the order of its index.
    pub key: Vec<String>,
    /// The same, in the order that a change has.
    pub key_of_changes: Arc<[String]>,
    /// The types and collations of the key's columns, which decide how it sorts.
    pub key_order: Vec<String>,
    pub estimate: u64,
}

/// The keys that are left to read, as text. Higher ones came later, and so through the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyRange {
    pub columns: Vec<String>,
    pub after: Option<Vec<String>>,
    pub last: Vec<String>,
    /// Format 2 lacks it.
    pub order: Option<Vec<String>>,
}

impl KeyRange {
    pub(super) fn is_of(&self, shape: &Shape) -> bool {
        self.columns == shape.key
            && self.order.as_ref().is_none_or(|order| *order == shape.key_order)
    }
}

impl Shape {
    pub(super) fn check(
        &self,
        capture: Option<&Capture>,
        conditions: &[Condition],
    ) -> Result<(), LogProblem> {
        let table = &self.table;
        if self.key.is_empty() {
            return Err(LogProblem::no_primary_key(table));
        }
        let names = self.columns.iter().map(|column| column.name.as_str());
        if let Some(column) = capture.and_then(|capture| capture.missing_from(names)) {
            return Err(LogProblem::new(
                format!("{table} has no column {column:?} to exclude"),
                "correct the capture's settings",
            ));
        }
        self.is_picked(conditions).map(drop)
    }

    /// The ordering key needs an excluded key column too.
    pub(super) fn sent_columns<'a>(
        &'a self,
        capture: &'a Capture,
    ) -> impl Iterator<Item = &'a Column> {
        self.columns
            .iter()
            .filter(|column| self.key.contains(&column.name) || !capture.excludes(&column.name))
    }

    /// Gives the text of the highest key.
    pub(super) fn last_key(&self) -> Statement {
        let order = self.list_key(|column| format!("{} DESC", column.quoted));
        Statement::once(format!(
            "SELECT {} FROM {} AS t ORDER BY {order} LIMIT 1",
            self.list_key(|column| column.key_text.clone()),
            self.quoted
        ))
    }

    /// Gives the size of each of the next rows. `None` if no column can be large.
    pub(super) fn sizes(
        &self,
        capture: &Capture,
        range: &KeyRange,
        limit: usize,
    ) -> Option<Statement> {
        let sizes: String = self
            .sent_columns(capture)
            .filter_map(|column| column.size.as_ref())
            .map(|size| format!(" + COALESCE({size}, 0)"))
            .collect();
        if sizes.is_empty() {
            return None;
        }
        Some(self.next_rows(Statement::once(format!("SELECT 0{sizes}")), range, limit))
    }

    /// Gives for each of the next rows whether it is picked, the text of its key, and its columns.
    ///
    /// The conditions narrow no query, as one might then read a whole table in search of a row.
    pub(super) fn rows(
        &self,
        capture: &Capture,
        conditions: &[Condition],
        range: &KeyRange,
        limit: usize,
    ) -> Result<Statement, LogProblem> {
        let mut query = self.is_picked(conditions)?;
        query.text += &format!(", {}", self.list_key(|column| column.key_text.clone()));
        query.text.extend(self.sent_columns(capture).flat_map(|column| [", ", &column.selected]));
        Ok(self.next_rows(query, range, limit))
    }

    /// Fails if the login may not read the table, or if a condition's value does not fit its column.
    pub(super) fn trial(&self, conditions: &[Condition]) -> Result<Statement, LogProblem> {
        let mut query = self.is_picked(conditions)?;
        query.text += &format!(" FROM {} AS t LIMIT 1", self.quoted);
        Ok(query)
    }

    fn is_picked(&self, conditions: &[Condition]) -> Result<Statement, LogProblem> {
        let mut query = Statement::once("SELECT CASE WHEN 1 = 1");
        for condition in conditions {
            let Condition { column: name, value, .. } = condition;
            let refuse = |found: String| LogProblem::new(found, "correct the condition");
            let exact = self.columns.iter().find(|column| column.name == *name);
            let column = exact.or_else(|| {
                self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
            });
            let column =
                column.ok_or_else(|| refuse(format!("{} has no column {name:?}", self.table)))?;
            if !(column.accepts)(value) {
                return Err(refuse(format!("{value:?} is no value for the column {name}")));
            }
            let comparison = condition
                .comparison()
                .ok_or_else(|| refuse("a stored condition is damaged".into()))?;
            query.text +=
                &format!(" AND {} {comparison} {}", column.quoted, column.typed_parameter);
            query = query.text(value);
        }
        query.text += " THEN 1 ELSE 0 END";
        Ok(query)
    }

    fn next_rows(&self, mut query: Statement, range: &KeyRange, limit: usize) -> Statement {
        query.text += &format!(" FROM {} AS t WHERE ", self.quoted);
        query = self.compare_key(query, ["<", "<="], &range.last);
        if let Some(after) = &range.after {
            query.text += " AND ";
            query = self.compare_key(query, [">", ">"], after);
        }
        query.text +=
            &format!(" ORDER BY {} LIMIT {limit}", self.list_key(|column| column.quoted.clone()));
        query
    }

    /// Compares the primary key with `key`, column by column. The last column is compared by
    /// `at_the_end`, and the others `strictly`.
    ///
    /// PostgreSQL uses the index only for `(a, b) > (?, ?)`, and MySQL only for
    /// `(a > ? OR a = ? AND b > ?)`.
    fn compare_key(
        &self,
        mut query: Statement,
        [strictly, at_the_end]: [&str; 2],
        key: &[String],
    ) -> Statement {
        if self.dialect == Dialect::Postgres {
            let columns = self.list_key(|column| column.quoted.clone());
            let values = self.list_key(|column| column.key_parameter.clone());
            query.text += &format!("({columns}) {at_the_end} ({values})");
            return key.iter().fold(query, Statement::text);
        }
        for (index, (column, text)) in self.key_columns().zip(key).enumerate() {
            let Column { quoted: name, key_parameter: value, .. } = column;
            let is_last = index + 1 == key.len();
            if is_last {
                let closing = ")".repeat(index);
                query.text += &format!("{name} {at_the_end} {value}{closing}");
                query = query.text(text);
            } else {
                query.text += &format!("({name} {strictly} {value} OR {name} = {value} AND ");
                query = query.text(text).text(text);
            }
        }
        query
    }

    fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|name| self.columns.iter().find(|column| column.name == *name))
    }

    fn list_key(&self, sql: impl Fn(&Column) -> String) -> String {
        Vec::from_iter(self.key_columns().map(sql)).join(", ")
    }
}
