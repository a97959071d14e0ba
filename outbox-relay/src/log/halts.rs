//! The captured tables that stand still while the others go on.
//!
//! While there is one, the bookmark's position stays where it is, so the server keeps the log. A halt
//! ends with a new reading from there, which passes over what each table has stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::error;

use super::LogProblem;
use super::bookmark::Bookmark;
use super::capture::Watched;
use super::truncates::{Ahead, Left, parked_problem};

pub(super) enum Halt {
    /// The table, as it is now, does not fit its capture.
    Unfit(LogProblem),
    /// It takes a recovery, or a relay with other settings.
    Trouble(LogProblem),
    AtTruncate {
        watched: Arc<Watched>,
        ahead: Ahead,
        left: Left,
    },
}

#[derive(Default)]
pub(super) struct Halts {
    by_table: BTreeMap<String, Halt>,
    logged: Option<String>,
}

impl Halts {
    /// An unfit table is named as such first. The reading after its repair meets any other halt again.
    pub fn add(&mut self, table: &str, halt: Halt, bookmark: &mut Bookmark) {
        let stored = bookmark.stored;
        bookmark.notes.entry(table.into()).or_default().behind_at.get_or_insert(stored);
        if matches!(halt, Halt::Unfit(_)) || !self.has(table) {
            self.by_table.insert(table.into(), halt);
        }
    }

    pub fn has(&self, table: &str) -> bool {
        self.by_table.contains_key(table)
    }

    pub fn is_empty(&self) -> bool {
        self.by_table.is_empty()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Halt)> {
        self.by_table.iter_mut()
    }

    /// What a person must mend, a line for each table. It is logged whenever it changes.
    pub fn report(&mut self) -> Option<String> {
        let problems = self.by_table.iter().filter_map(|(table, halt)| match halt {
            Halt::Unfit(problem) | Halt::Trouble(problem) => Some(problem.to_string()),
            Halt::AtTruncate { left: Left::Parked, .. } => Some(parked_problem(table).to_string()),
            Halt::AtTruncate { .. } => None,
        });
        let report = Some(Vec::from_iter(problems).join("\n")).filter(|text| !text.is_empty());
        if let Some(error) = report.as_ref().filter(|_| report != self.logged) {
            error!(error, "a table's capture has stopped; the outbox and other tables go on");
        }
        self.logged.clone_from(&report);
        report
    }
}
