//! An excluded column is known by its name, and a table can give it another. PostgreSQL's catalog has a
//! number that stays with a column. MySQL's has none, nor has either log, so there the lists of a table's
//! columns are compared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Capture, LogProblem};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Column {
    pub name: String,
    /// On PostgreSQL.
    pub number: Option<i64>,
}

/// What is known of one table's excluded columns.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Secrets {
    /// Every name that was ever excluded.
    pub names: BTreeSet<String>,
    /// The numbers that those have had.
    numbers: BTreeSet<i64>,
    /// The table's columns, as the log last gave them, or else the catalog.
    columns: Vec<String>,
    /// The other names that may stand for an excluded column.
    suspects: BTreeSet<String>,
}

impl Secrets {
    /// Compares what the catalog has now. Gives the names that are gone, and must be hidden in older changes.
    pub fn survey(
        &mut self,
        table: &str,
        capture: &Capture,
        columns: &[Column],
    ) -> Result<Vec<String>, LogProblem> {
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        self.names.extend(capture.excluded.iter().cloned());
        let is_gone = |name: &&String| !has(&names, name);
        let dropped = Vec::from_iter(self.names.iter().filter(is_gone).cloned());
        if self.columns.is_empty() {
            self.columns.clone_from(&names);
        }
        if columns.iter().all(|column| column.number.is_none()) {
            self.compare(&names, |name| capture.excludes(name) || has(&dropped, name));
        }
        for Column { name, number } in columns {
            if capture.excludes(name) {
                self.numbers.extend(number);
                self.suspects.remove(name);
            } else if number.is_some_and(|number| self.numbers.contains(&number))
                && !has(&self.names, name)
            {
                self.suspects.insert(name.clone());
            }
        }
        match self.suspects.iter().find(|name| !is_gone(name)) {
            Some(suspect) => Err(problem(table, suspect)),
            None => Ok(dropped.into_iter().chain(self.suspects.iter().cloned()).collect()),
        }
    }

    /// Takes in the columns that the log gives next.
    pub fn follow(&mut self, names: Vec<String>, is_hidden: impl Fn(&str) -> bool) {
        self.compare(&names, is_hidden);
        self.columns = names;
    }

    fn compare(&mut self, names: &[String], is_hidden: impl Fn(&str) -> bool) {
        let found =
            suspects(&self.columns, names, |name| is_hidden(name) || self.suspects.contains(name));
        self.suspects.extend(found.into_iter().filter(|name| !has(&self.names, name)).cloned());
    }
}

fn has<'a>(names: impl IntoIterator<Item = &'a String>, name: &str) -> bool {
    names.into_iter().any(|own| own.eq_ignore_ascii_case(name))
}

/// Those of `now` that may be a column of `before` which `is_secret` picks.
fn suspects<'a>(
    before: &[String],
    now: &'a [String],
    is_secret: impl Fn(&str) -> bool,
) -> Vec<&'a String> {
    let place = |columns: &[String], name: &String| columns.iter().position(|own| own == name);
    let may_be = |name: &String, at: usize, secret: &String, secret_was_at: usize| {
        match (place(before, name), place(now, secret)) {
            (None, None) => true,
            // As when it is renamed, and a new column takes its name.
            (None, Some(_)) => now[..at].last() == before[..secret_was_at].last(),
            // As when the two swap their names.
            (Some(was_at), Some(secret_at)) => {
                at == secret_was_at && (was_at < secret_was_at) != (at < secret_at)
            }
            (Some(_), None) => false,
        }
    };
    let secrets = Vec::from_iter(before.iter().zip(0..).filter(|(name, _)| is_secret(name)));
    let is_suspect = |&(name, at): &(&String, usize)| {
        secrets.iter().any(|&(secret, was_at)| may_be(name, at, secret, was_at))
    };
    now.iter().zip(0..).filter(is_suspect).map(|(name, _)| name).collect()
}

fn problem(table: &str, suspect: &str) -> LogProblem {
    LogProblem::new(
        format!("the column {suspect} of {table} may be an excluded one under a new name"),
        format!(
            "add {suspect:?} to the capture's `exclude`, and restart the relay; if it may be sent, then take it out again, and backfill the table"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_is_suspected_and_a_plain_change_is_not() {
        for (before, now, expected) in [
            ("id pw v", "id pw2 v", "pw2"),
            ("id pw v", "id v moved", "moved"),
            ("id pw v", "id old v pw", "old"),
            ("id pw", "id old pw", "old"),
            ("id pw note", "id note pw", "note"),
            ("id v pw", "first id v pw", ""),
            ("id pw", "id pw added", ""),
            ("id v pw", "id added v pw", ""),
            ("id v pw", "id renamed pw", ""),
            ("id pw v", "id v", ""),
        ] {
            let [before, now] =
                [before, now].map(|names| Vec::from_iter(names.split(' ').map(String::from)));
            let found = suspects(&before, &now, |name| name == "pw");
            assert_eq!(String::from_iter(found.into_iter().cloned()), expected, "{now:?}");
        }
    }
}
