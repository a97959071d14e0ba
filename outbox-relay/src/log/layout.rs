use std::sync::Arc;

use serde_json::Value;

use super::LogProblem;
use super::capture::Watched;
use super::change::{Image, Mark};
use super::engine::Entry;

/// A captured table's columns at one place in the log. `Kind` is how an engine reads a column.
pub(super) struct Layout<Kind> {
    pub watched: Arc<Watched>,
    pub key: Arc<[String]>,
    columns: Vec<Column<Kind>>,
}

struct Column<Kind> {
    name: String,
    /// `None` if the column is not read.
    kind: Option<Kind>,
}

impl<Kind> Layout<Kind> {
    pub fn new(
        watched: Arc<Watched>,
        key: Arc<[String]>,
        columns: impl Iterator<Item = (String, Kind)>,
    ) -> Self {
        let columns = columns.map(|(name, kind)| {
            // The ordering key needs an excluded key column too.
            let wanted = key.contains(&name) || !watched.hides(&name);
            Column { name, kind: wanted.then_some(kind) }
        });
        Self { columns: columns.collect(), key, watched }
    }

    #[cfg(feature = "log-mysql")]
    pub fn without(mut self, hidden: &[String]) -> Self {
        for column in &mut self.columns {
            if hidden.contains(&column.name) {
                column.kind = None;
            }
        }
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Only a table with something to hide has its columns followed.
    pub fn announce(&self, mark: Mark) -> Option<Entry> {
        let watched = &self.watched;
        watched.has_secrets().then(|| Entry::Columns {
            watched: watched.clone(),
            mark,
            names: self.names().map(str::to_owned).collect(),
        })
    }

    pub fn image<Cell, Why: AsRef<str>>(
        &self,
        row: impl ExactSizeIterator<Item = Cell>,
        read: impl Fn(&Kind, Cell) -> Result<Value, Why>,
    ) -> Result<Image, LogProblem> {
        let table = &self.watched.table;
        if row.len() != self.columns.len() {
            let why = "its row does not match the table's columns";
            return Err(LogProblem::unfollowable(table, why));
        }
        let mut image = Image::new();
        for (Column { name, kind }, cell) in self.columns.iter().zip(row) {
            let Some(kind) = kind else { continue };
            let unreadable = |why: Why| LogProblem::unreadable(table, name, why.as_ref());
            image.insert(name.clone(), read(kind, cell).map_err(unreadable)?);
        }
        Ok(image)
    }
}
