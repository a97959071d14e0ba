//! Finds what stands between a relay and the log, before any change could be missed.

use std::sync::Arc;

use surehop_migrations::internal::{Session, Sql};
use surehop_migrations::{Database, Table};

use super::bookmark::{Bookmark, Bookmarks, Captured};
use super::capture::{TableName, Watched};
use super::catalog::texts;
use super::choose_engine::engine_for;
use super::engine::Engine;
use super::error::SET_UP_FIX;
use super::secrets::Column;
use super::{Capture, LogError, LogProblem, Result};
use crate::outbox_table::OutboxTable;

const FIND_COLUMNS: Sql = Sql {
    postgres:
        "SELECT table_schema::text, table_name::text, column_name::text, ordinal_position::text
               FROM information_schema.columns
               WHERE lower(table_schema) = lower(COALESCE(NULLIF(:schema, ''), current_schema()))
                   AND lower(table_name) = lower(:name) ORDER BY ordinal_position",
    mysql: "SELECT table_schema, table_name, column_name, ''
            FROM information_schema.columns
            WHERE lower(table_schema) = lower(COALESCE(NULLIF(:schema, ''), DATABASE()))
                AND lower(table_name) = lower(:name) ORDER BY ordinal_position",
    ..Sql::NOWHERE
};

/// Fails unless the log is set up for exactly these captures. What has happened to a table since then
/// stops only its own capture.
pub(crate) async fn check_set_up(outbox: &OutboxTable, captures: &[Capture]) -> Result<()> {
    let mut checks = Checks::new(&outbox.database, &outbox.table)?;
    let bookmark = Bookmarks::new(&outbox.database, &outbox.table).load().await?;
    LogError::unless_empty(checks.server(!captures.is_empty()).await?)?;
    let mut bookmark = bookmark.ok_or_else(LogProblem::not_set_up)?;
    checks.engine.run_guard(&bookmark.origin).await?;
    let survey = checks.survey(captures, &mut bookmark).await?;
    let mistakes = survey.unfit.into_iter().filter(|unfit| unfit.is_mistake);
    LogError::unless_empty(mistakes.map(|unfit| unfit.problem).collect())
}

/// Each table that is set up, or is in a relay's settings, is in one of the two lists.
#[derive(Default)]
pub(super) struct Survey {
    pub watched: Vec<Arc<Watched>>,
    pub unfit: Vec<Unfit>,
}

pub(super) struct Unfit {
    pub table: String,
    pub problem: LogProblem,
    /// Whether the relay's settings are to blame.
    pub is_mistake: bool,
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
        problems.extend(self.publication(bookmark).await?);
        Ok(problems)
    }

    async fn publication(&mut self, bookmark: &Bookmark) -> Result<Vec<LogProblem>> {
        let mut problems = self.engine.hazards(&bookmark.origin).await?;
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
            problems.extend(self.if_unpublished(bookmark, &table).await?);
        }
        Ok(problems)
    }

    pub async fn if_unpublished(
        &mut self,
        bookmark: &Bookmark,
        table: &TableName,
    ) -> Result<Option<LogProblem>> {
        let is_published = self.engine.is_published(&bookmark.origin, &table.quoted('"')).await?;
        let why = "the table was dropped, renamed or replaced, or is no longer published in full";
        Ok((!is_published).then(|| LogProblem::unfollowable(table, why)))
    }

    /// Pairs each capture with its set-up, and notes in the bookmark which columns it excludes.
    pub async fn survey(
        &mut self,
        captures: &[Capture],
        bookmark: &mut Bookmark,
    ) -> Result<Survey> {
        LogError::unless_empty(self.publication(bookmark).await?)?;
        let (mut survey, mut tables) = (Survey::default(), Vec::new());
        for capture in captures {
            let found = match self.find(capture.table.trim()).await? {
                Ok(found) => found,
                Err(problem) => {
                    let table =
                        bookmark.table_called(&capture.table).map_err(|_| problem.clone())?;
                    let why = format!("{}, so it is gone or needs GRANT SELECT", problem.found);
                    let problem = LogProblem::unfollowable(&table, why);
                    survey.unfit.push(Unfit {
                        table: table.to_string(),
                        problem,
                        is_mistake: false,
                    });
                    tables.push(table);
                    continue;
                }
            };
            let table = found.table.clone();
            match self.watch(capture, found, &tables, bookmark).await? {
                Ok(watched) => survey.watched.push(Arc::new(watched)),
                Err(unfit) => survey.unfit.push(unfit),
            }
            tables.push(table);
        }
        for table in bookmark.tables().into_iter().filter(|table| !tables.contains(table)) {
            let problem = LogProblem::new(
                format!("{table} is set up for capture, and this relay's settings leave it out"),
                format!(
                    "add it to them, or run `outbox-relay remove-log --captured {table} --yes`"
                ),
            );
            survey.unfit.push(Unfit { table: table.to_string(), problem, is_mistake: true });
        }
        Ok(survey)
    }

    async fn watch(
        &mut self,
        capture: &Capture,
        found: FoundTable,
        earlier: &[TableName],
        bookmark: &mut Bookmark,
    ) -> Result<std::result::Result<Watched, Unfit>> {
        let name = found.table.to_string();
        let unfit =
            |problem, is_mistake| Ok(Err(Unfit { table: name.clone(), problem, is_mistake }));
        let mistake = self.mistake_in(capture, &found, earlier);
        let FoundTable { table, columns } = found;
        let Some(&Captured { since, recovered_at, .. }) =
            bookmark.captured.iter().find(|own| own.table == table)
        else {
            let fix = format!("take it out of the relay's settings, or {SET_UP_FIX}");
            return unfit(LogProblem::new(format!("{table} is not set up for capture"), fix), true);
        };
        let secrets = bookmark.secrets_of(&table);
        if let Some(problem) = mistake {
            // It is no mistake if a column that was there before has been dropped or renamed.
            let now = columns.iter().map(|column| column.name.as_str());
            let ever = now.clone().chain(secrets.names.iter().map(String::as_str));
            let has_changed =
                capture.missing_from(now).is_some() && capture.missing_from(ever).is_none();
            return unfit(problem, !has_changed);
        }
        let dropped_secrets = match secrets.survey(&name, capture, &columns) {
            Ok(dropped) => dropped,
            Err(problem) => return unfit(problem, false),
        };

        let mut problems = self.engine.table_problems(&table).await?;
        problems.extend(self.if_unpublished(bookmark, &table).await?);
        if let Some(problem) = problems.into_iter().next() {
            return unfit(problem, false);
        }

        Ok(Ok(Watched {
            capture: capture.clone(),
            table,
            name,
            since,
            recovered_at,
            dropped_secrets,
            columns,
        }))
    }

    pub async fn columns_of(&mut self, capture: &Capture) -> Result<Vec<Column>> {
        Ok(self.find(capture.table.trim()).await??.columns)
    }

    /// The table of each capture, in order. Fails at the first capture whose settings are wrong.
    pub async fn find_all(&mut self, captures: &[Capture]) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        for capture in captures {
            let found = self.find(capture.table.trim()).await??;
            if let Some(mistake) = self.mistake_in(capture, &found, &tables) {
                return Err(mistake.into());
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
    ) -> Option<LogProblem> {
        let FoundTable { table, columns } = found;
        let is_beside_outbox = self.outbox.schema().is_none_or(|schema| schema == table.schema);
        let suffix = table.name.strip_prefix(self.outbox.name()).filter(|_| is_beside_outbox);
        let mistake = if earlier.contains(table) {
            Some("it is captured twice".to_owned())
        } else if matches!(
            suffix,
            Some("" | "_log" | "_lease" | "_sent" | "_sent_keys" | "_backfills")
        ) {
            Some("it is the relay's own".to_owned())
        } else if let Some(column) =
            capture.missing_from(columns.iter().map(|column| column.name.as_str()))
        {
            Some(format!("it has no column {column:?} to exclude"))
        } else {
            // This operation has the longest name, and so gives the longest routing key.
            capture.route(table, "truncate").err()
        }?;
        let found = format!("{table} cannot be captured: {mistake}");
        Some(LogProblem::new(found, "correct the capture's settings"))
    }

    /// The table that a person means by `typed`. Letter case matters only if several tables fit.
    async fn find(&mut self, typed: &str) -> Result<std::result::Result<FoundTable, LogProblem>> {
        let (schema, name) = typed.split_once('.').unwrap_or(("", typed));
        let query = FIND_COLUMNS.draft(self.session.dialect(), &self.outbox);
        let query = query.with("schema", schema).with("name", name).once();
        let rows = texts(&mut self.session, query).await?;
        let mut columns = Vec::from_iter(rows.into_iter().map(|[schema, name, column, number]| {
            (TableName { schema, name }, Column { name: column, number: number.parse().ok() })
        }));
        let is_exact = |(table, _): &(TableName, Column)| {
            table.name == name && (schema.is_empty() || table.schema == schema)
        };
        if columns.iter().any(is_exact) {
            columns.retain(is_exact);
        }
        let Some(table) = columns.first().map(|(table, _)| table.clone()) else {
            let found = format!("there is no table {typed:?} that this user may read");
            return Ok(Err(LogProblem::new(
                found,
                "correct the name, or GRANT SELECT on the table",
            )));
        };
        if columns.iter().any(|(own, _)| *own != table) {
            let found = format!("several tables are called {typed:?} but for letter case");
            return Ok(Err(LogProblem::new(found, "write the name exactly")));
        }
        Ok(Ok(FoundTable {
            table,
            columns: columns.into_iter().map(|(_, column)| column).collect(),
        }))
    }
}

struct FoundTable {
    table: TableName,
    columns: Vec<Column>,
}
