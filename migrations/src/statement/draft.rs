//! Fills the values into a statement's text.
//!
//! The text names the default tables, which are replaced by those in use, and has `:name` for each
//! value. What stands between the lines `-- repeat SEPARATOR` and `-- end` is repeated for each set
//! of values, as for the rows of an `INSERT`. Other lines that start with `--` are left out.

use std::fmt::{Display, Write};
use std::time::Duration;

use surehop_core::internal::simulation;

use super::{Dialect, Param, Statement};
use crate::Table;

/// A statement that still lacks its values.
#[derive(Debug)]
#[must_use]
pub struct Draft {
    text: &'static str,
    dialect: Dialect,
    table: Table,
    values: Values,
    repeats: Vec<Values>,
}

/// Values by name. One that the statement does not use is passed over.
pub type Values = Vec<(&'static str, Value)>;

/// What takes the place of a `:name`.
#[derive(Debug, Clone)]
pub enum Value {
    /// A parameter. Numbers, text, bytes and durations (in microseconds) convert to one.
    Param(Param),
    /// SQL that holds nothing of a user's, and the parameters for each `?` in it.
    Sql(String, Vec<Param>),
}

impl Value {
    /// A number that is written into the text, which a script of several statements needs.
    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::Sql(number.try_into().unwrap_or(i64::MAX).to_string(), Vec::new())
    }

    /// Numbers between commas, for the inside of a list.
    pub fn list(numbers: impl IntoIterator<Item = i64>) -> Self {
        Self::literals(numbers)
    }

    /// The same for any literals, which must hold nothing of a user's.
    pub fn literals(literals: impl IntoIterator<Item = impl Display>) -> Self {
        let mut text = String::new();
        for literal in literals {
            let _ = write!(text, "{literal},");
        }
        text.pop();
        Self::Sql(text, Vec::new())
    }
}

macro_rules! parameters_from {
    ($($source:ty => |$value:ident| $param:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Self {
                Self::Param($param)
            }
        }
    )*};
}

parameters_from!(
    i64 => |number| Param::Integer(Some(number)),
    Option<i64> => |number| Param::Integer(number),
    usize => |number| Param::Integer(Some(number.try_into().unwrap_or(i64::MAX))),
    Duration => |span| Param::Integer(Some(span.as_micros().try_into().unwrap_or(i64::MAX))),
    &str => |text| Param::Text(Some(text.to_owned())),
    String => |text| Param::Text(Some(text)),
    Option<String> => |text| Param::Text(text),
    Vec<u8> => |bytes| Param::Bytes(bytes),
    bool => |value| Param::Bool(value),
);

impl Draft {
    pub(super) fn new(text: &'static str, dialect: Dialect, table: Table) -> Self {
        Self { text, dialect, table, values: Vec::new(), repeats: Vec::new() }
    }

    /// Gives `:name` its value, outside any repeated part.
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.values.push((name, value.into()));
        self
    }

    /// The same for many.
    pub fn with_all(mut self, values: Values) -> Self {
        self.values.extend(values);
        self
    }

    /// Gives the values for each time that the repeated part comes.
    pub fn repeat(mut self, repeats: impl IntoIterator<Item = Values>) -> Self {
        self.repeats.extend(repeats);
        self
    }

    /// A statement whose text will come again.
    pub fn cached(self) -> Statement {
        self.finish(true)
    }

    /// A statement that is not worth keeping prepared.
    pub fn once(self) -> Statement {
        self.finish(false)
    }

    /// A statement for a connection of the application's.
    pub fn for_adapter(self, cached: bool) -> Statement {
        let dialect = self.dialect;
        self.finish(cached).for_adapter(dialect)
    }

    fn finish(self, cached: bool) -> Statement {
        let filled = self.filled();
        match simulation::database_time() {
            None => Statement { cached, ..filled },
            Some(now) => {
                Statement { text: at_time(&filled.text, now.timestamp_micros()), ..filled }
            }
        }
    }

    fn filled(self) -> Statement {
        let Self { text, table, values, repeats, .. } = self;
        let mut statement = Statement::once(String::with_capacity(text.len()));
        let Some((before, rest)) = split_at_marker(text, "\n-- repeat") else {
            fill(&mut statement, &pieces(text, &table), values);
            return statement;
        };
        let (separator, rest) = rest.split_once('\n').unwrap_or_default();
        let (repeated, after) = split_at_marker(rest, "\n-- end").unwrap_or((rest, ""));
        fill(&mut statement, &pieces(before, &table), values.clone());
        let repeated = pieces(repeated, &table);
        for (index, values) in repeats.into_iter().enumerate() {
            if index > 0 {
                statement.text.extend([separator.trim(), " "]);
            }
            fill(&mut statement, &repeated, values);
        }
        fill(&mut statement, &pieces(after, &table), values);
        statement
    }
}

/// The text before and after a marker, which must be a whole word.
fn split_at_marker<'a>(text: &'a str, marker: &str) -> Option<(&'a str, &'a str)> {
    let mut splits =
        text.match_indices(marker).map(|(at, _)| (&text[..at], &text[at + marker.len()..]));
    splits.find(|(_, after)| !after.starts_with(char::is_alphanumeric))
}

/// Plain text, and the name of the value that follows it, if one does.
type Piece = (String, Option<&'static str>);

fn pieces(text: &'static str, table: &Table) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut plain = String::new();
    for line in text.lines().map(str::trim) {
        if line.is_empty() || line.starts_with("--") {
            continue;
        }
        let mut rest = line;
        while let Some((before, name, after)) = split_at_name(rest) {
            plain += before;
            pieces.push((std::mem::take(&mut plain), Some(name)));
            rest = after;
        }
        plain.extend([rest, " "]);
    }
    pieces.push((plain, None));
    if !table.is_default() {
        for (plain, _) in &mut pieces {
            *plain = table.put_into(plain);
        }
    }
    pieces
}

/// Neither PostgreSQL's `::type` nor the colons of a time start a name.
fn split_at_name(line: &str) -> Option<(&str, &str, &str)> {
    let (colon, _) = line.match_indices(':').find(|&(at, _)| {
        !line[..at].ends_with(':') && line[at + 1..].starts_with(|c: char| c.is_ascii_lowercase())
    })?;
    let rest = &line[colon + 1..];
    let length = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
    Some((&line[..colon], &rest[..length], &rest[length..]))
}

fn fill(statement: &mut Statement, pieces: &[Piece], mut values: Values) {
    for (index, (plain, name)) in pieces.iter().enumerate() {
        statement.text += plain;
        let Some(name) = name else { continue };
        let Some(place) = values.iter().position(|(known, _)| known == name) else {
            // A value that the caller forgot must fail the statement on every database.
            statement.text.extend(["{", name, " has no value}"]);
            continue;
        };
        // A body is moved, not copied.
        let comes_again = pieces[index + 1..].iter().any(|(_, later)| *later == Some(name));
        let value = if comes_again { values[place].1.clone() } else { values.remove(place).1 };
        match value {
            Value::Param(param) => {
                statement.text.push('?');
                statement.params.push(param);
            }
            Value::Sql(text, params) => {
                statement.text += &text;
                statement.params.extend(params);
            }
        }
    }
}

/// `text` with a fixed time wherever it reads the clock. Each dialect's statements read it in one
/// way only.
fn at_time(text: &str, micros: i64) -> String {
    let postgres = format!("(timestamptz 'epoch' + {micros} * interval '1 microsecond')");
    let mysql = format!("(TIMESTAMP '1970-01-01 00:00:00.000000' + INTERVAL {micros} MICROSECOND)");
    let sqlite = format!("julianday({} / 1000.0, 'unixepoch')", micros / 1000);
    text.replace("statement_timestamp()", &postgres)
        .replace("UTC_TIMESTAMP(6)", &mysql)
        .replace("julianday('now')", &sqlite)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(text: &'static str) -> Draft {
        Draft::new(text, Dialect::Postgres, "events".parse().unwrap())
    }

    #[test]
    fn a_users_text_becomes_a_parameter_each_time_that_it_is_named() {
        let text = "-- Why? :key\nSELECT '12:00'::time FROM surehop_outbox_sent\n  WHERE :key::text IN (:key, :ids)";
        let hostile = "'; :ids surehop_outbox";
        let statement = draft(text).with("ids", Value::list([1, -2])).with("key", hostile).once();
        assert_eq!(
            statement.text,
            "SELECT '12:00'::time FROM events_sent WHERE ?::text IN (?, 1,-2) "
        );
        assert_eq!(statement.params, vec![Param::Text(Some(hostile.into())); 2]);
    }

    #[test]
    fn a_repeated_part_comes_once_for_each_set_of_values() {
        let text = "VALUES\n-- repeat ,\n(:n)\n-- end\nLIMIT :limit";
        let rows = [1_i64, 2].map(|n| vec![("n", n.into())]);
        let statement = draft(text).with("limit", 9_i64).repeat(rows).once();
        assert_eq!(statement.text, "VALUES (?) , (?) LIMIT ? ");
        assert_eq!(statement.params, [1, 2, 9].map(|n| Param::Integer(Some(n))));
    }
}
