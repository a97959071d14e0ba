//! Finds what stands between a relay and the log, before any change could be missed.

use std::sync::Arc;

use surehop_migrations::internal::{Session, Sql};
use surehop_migrations::{Database, Table};

use super::bookmark::{Bookmark, Bookmarks};
use super::capture::{TableName, Watched};
use super::catalog::texts;
use super::choose_engine::engine_for;
use super::engine::Engine;
use super::error::SET_UP_FIX;
use super::{Capture, LogError, LogProblem, Result};
use crate::outbox_table::OutboxTable;

const FIND_COLUMNS: Sql = Sql {
    postgres: "SELECT table_schema::text, table_name::text, column_name::text
               FROM information_schema.columns
               WHERE lower(table_schema) = lower(COALESCE(NULLIF(:schema, ''), current_schema()))
                   AND lower(table_name) = lower(:name)",
    mysql: "SELECT table_schema, table_name, column_name
            FROM information_schema.columns
            WHERE lower(table_schema) = lower(COALESCE(NULLIF(:schema, ''), DATABASE()))
                AND lower(table_name) = lower(:name)",
    ..Sql::NOWHERE
};

/// Fails unless the log is set up for exactly these captures.
pub(crate) async fn check_set_up(outbox: &OutboxTable, captures: &[Capture]) -> Result<()> {
    let mut checks = Checks::new(&outbox.database, &outbox.table)?;
    let bookmark = Bookmarks::new(&outbox.database, &outbox.table).load().await?;
    LogError::unless_empty(checks.server(!captures.is_empty()).await?)?;
    let bookmark = bookmark.ok_or_else(LogProblem::not_set_up)?;
    checks.engine.run_guard(&bookmark.origin).await?;
    checks.watched_tables(captures, &bookmark).await.map(drop)
}

pub(super) struct Checks {
    pub engine: Box<dyn Engine>,
    session: Session,
    outbox: Table,
}

impl Checks {
    pub fn new(database: &Database, outbox: &Table) -> Result<Self> {
        let engine = engine_for(database, outbox)?;
        Ok(Self { engine, session: database.session(), outbox: outbox.clone() })
    }

    pub async fn server(&mut self, capturing: bool) -> Result<Vec<LogProblem>> {
        let mut problems = self.engine.setting_problems(capturing).await?;
        problems.extend(self.engine.access_problem().await?);
        Ok(problems)
    }

    /// What is wrong with the tables that are set up.
    pub async fn tables(&mut self, bookmark: &Bookmark) -> Result<Vec<LogProblem>> {
        let mut problems = Vec::new();
        for table in &bookmark.tables() {
            problems.extend(self.engine.table_problems(table).await?);
        }
        problems.extend(self.unpublished_tables(bookmark).await?);
        problems.extend(self.engine.hazards(&bookmark.origin).await?);
        let outbox = self.outbox.to_string();
        if !self.engine.is_published(&bookmark.origin, &outbox).await? {
            problems.push(LogProblem::new(
                format!("{outbox} is not in the publication {}", bookmark.origin),
                SET_UP_FIX,
            ));
        }
        Ok(problems)
    }

    /// A problem for each captured table whose changes the log no longer includes.
    pub async fn unpublished_tables(&mut self, bookmark: &Bookmark) -> Result<Vec<LogProblem>> {
        let mut problems = Vec::new();
        for table in bookmark.tables() {
            if !self.engine.is_published(&bookmark.origin, &table.quoted('"')).await? {
                let why =
                    "the table was dropped, renamed or replaced, or is no longer published in full";
                problems.push(LogProblem::unfollowable(table, why));
            }
        }
        Ok(problems)
    }

    /// Pairs each capture with its set-up. Reading on without one of them would skip its changes.
    pub async fn watched_tables(
        &mut self,
        captures: &[Capture],
        bookmark: &Bookmark,
    ) -> Result<Vec<Arc<Watched>>> {
        let tables = self.find_all(captures).await?;
        let mut problems = self.tables(bookmark).await?;
        let mut watched = Vec::new();
        for table in bookmark.tables().into_iter().filter(|table| !tables.contains(table)) {
            problems.push(LogProblem::new(
                format!("{table} is set up for capture, and this relay's settings leave it out"),
                format!(
                    "add it to them, or run `outbox-relay remove-log --captured {table} --yes`"
                ),
            ));
        }
        for (capture, table) in captures.iter().cloned().zip(tables) {
            match bookmark.captured.iter().find(|captured| captured.table == table) {
                Some(set_up) => {
                    watched.push(Arc::new(Watched { capture, table, since: set_up.since }))
                }
                None => problems.push(LogProblem::new(
                    format!("{table} is not set up for capture"),
                    SET_UP_FIX,
                )),
            }
        }
        LogError::unless_empty(problems)?;
        Ok(watched)
    }

    /// The table of each capture, in order. Fails at the first capture whose settings are wrong.
    pub async fn find_all(&mut self, captures: &[Capture]) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        for capture in captures {
            let found = self.find(capture.table.trim()).await?;
            if let Some(mistake) = self.mistake_in(capture, &found, &tables) {
                let what = format!("{} cannot be captured: {mistake}", found.table);
                return Err(LogProblem::new(what, "correct the capture's settings").into());
            }
            tables.push(found.table);
        }
        Ok(tables)
    }

    fn mistake_in(
        &self,
        capture: &Capture,
        found: &FoundTable,
        earlier: &[TableName],
    ) -> Option<String> {
        let FoundTable { table, columns } = found;
        let is_beside_outbox = self.outbox.schema().is_none_or(|schema| schema == table.schema);
        let suffix = table.name.strip_prefix(self.outbox.name()).filter(|_| is_beside_outbox);
        if earlier.contains(table) {
            Some("it is captured twice".to_owned())
        } else if matches!(
            suffix,
            Some("" | "_log" | "_lease" | "_sent" | "_sent_keys" | "_backfills")
        ) {
            Some("it is the relay's own".to_owned())
        } else if let Some(column) = capture.missing_from(columns.iter().map(String::as_str)) {
            Some(format!("it has no column {column:?} to exclude"))
        } else {
            // This operation has the longest name, and so gives the longest routing key.
            capture.route(table, "truncate").err()
        }
    }

    /// The table that a person means by `typed`. Letter case matters only if several tables fit.
    async fn find(&mut self, typed: &str) -> Result<FoundTable> {
        let (schema, name) = typed.split_once('.').unwrap_or(("", typed));
        let query = FIND_COLUMNS.draft(self.session.dialect(), &self.outbox);
        let query = query.with("schema", schema).with("name", name).once();
        let rows = texts(&mut self.session, query).await?;
        let mut columns: Vec<_> = rows
            .into_iter()
            .map(|[schema, name, column]| Column {
                table: TableName { schema, name },
                name: column,
            })
            .collect();

        let is_exact = |Column { table, .. }: &Column| {
            table.name == name && (schema.is_empty() || table.schema == schema)
        };
        if columns.iter().any(is_exact) {
            columns.retain(is_exact);
        }
        let Some(table) = columns.first().map(|column| column.table.clone()) else {
            let found = format!("there is no table {typed:?} that this user may read");
            return Err(
                LogProblem::new(found, "correct the name, or GRANT SELECT on the table").into()
            );
        };
        if columns.iter().any(|column| column.table != table) {
            let found = format!("several tables are called {typed:?} but for letter case");
            return Err(LogProblem::new(found, "write the name exactly").into());
        }
        Ok(FoundTable { table, columns: columns.into_iter().map(|column| column.name).collect() })
    }
}

struct FoundTable {
    table: TableName,
    columns: Vec<String>,
}

struct Column {
    table: TableName,
    name: String,
}
