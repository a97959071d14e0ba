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
    checks.engine.guard(&bookmark.origin).await?;
    checks.watch(captures, &bookmark).await.map(drop)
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
        let (mut problems, tables) = (Vec::new(), bookmark.tables());
        for table in &tables {
            problems.extend(self.engine.table_problems(table).await?);
        }
        problems.extend(self.gaps(bookmark).await?);
        problems.extend(self.engine.hazards(&bookmark.origin).await?);
        let outbox = self.outbox.to_string();
        if !self.engine.carries(&bookmark.origin, &outbox).await? {
            problems.push(LogProblem::new(
                format!("{outbox} is not in the publication {}", bookmark.origin),
                SET_UP_FIX,
            ));
        }
        Ok(problems)
    }

    /// The captured tables that the log has lost track of.
    pub async fn gaps(&mut self, bookmark: &Bookmark) -> Result<Vec<LogProblem>> {
        let mut problems = Vec::new();
        for table in bookmark.tables() {
            if !self.engine.carries(&bookmark.origin, &table.quoted('"')).await? {
                let why =
                    "the table was dropped, renamed or replaced, or is no longer published in full";
                problems.push(LogProblem::unfollowable(table, why));
            }
        }
        Ok(problems)
    }

    /// Pairs each capture with its set-up. Reading on without one of them would skip its changes.
    pub async fn watch(
        &mut self,
        captures: &[Capture],
        bookmark: &Bookmark,
    ) -> Result<Vec<Arc<Watched>>> {
        let tables = self.find_all(captures).await?;
        let (mut problems, mut watched) = (self.tables(bookmark).await?, Vec::new());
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
        LogError::unless_empty(problems).map(|()| watched)
    }

    pub async fn find_all(&mut self, captures: &[Capture]) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        for capture in captures {
            let (table, columns) = self.find(capture.table.trim()).await?;
            let is_own = table.name.strip_prefix(&self.outbox.to_string());
            let mistake = if tables.contains(&table) {
                "it is captured twice".to_owned()
            } else if matches!(is_own, Some("" | "_log" | "_lease" | "_sent")) {
                "it is the relay's own".to_owned()
            } else if let Some(column) = capture.missing_from(columns.iter().map(String::as_str)) {
                format!("it has no column {column:?} to exclude")
            } else if let Err(mistake) = capture.route(&table, "truncate") {
                mistake
            } else {
                tables.push(table);
                continue;
            };
            let found = format!("{table} cannot be captured: {mistake}");
            return Err(LogProblem::new(found, "correct the capture's settings").into());
        }
        Ok(tables)
    }

    /// The table that a person means, and its columns. Letter case matters only between twins.
    async fn find(&mut self, typed: &str) -> Result<(TableName, Vec<String>)> {
        let (schema, name) = typed.split_once('.').unwrap_or(("", typed));
        let query = FIND_COLUMNS.draft(self.session.dialect(), &self.outbox);
        let query = query.with("schema", schema).with("name", name).once();
        let mut rows = texts(&mut self.session, query).await?;
        let is_exact = |[s, n, _]: &[String; 3]| n == name && (schema.is_empty() || s == schema);
        if rows.iter().any(is_exact) {
            rows.retain(is_exact);
        }
        let problem = match &rows[..] {
            [] => LogProblem::new(
                format!("there is no table {typed:?} that this user may read"),
                "correct the name, or GRANT SELECT on the table",
            ),
            [[schema, name, _], rest @ ..]
                if rest.iter().all(|[s, n, _]| (s, n) == (schema, name)) =>
            {
                let table = TableName { schema: schema.clone(), name: name.clone() };
                return Ok((table, rows.into_iter().map(|[_, _, column]| column).collect()));
            }
            _ => LogProblem::new(
                format!("several tables are called {typed:?} but for letter case"),
                "write the name exactly",
            ),
        };
        Err(problem.into())
    }
}
