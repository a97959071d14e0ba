//! Gives each SQL routine its latest definition.
//!
//! The catalog says which version of a routine is there, so none is created only to be replaced, and
//! the inbox's routines, which the outboxes of a schema share, never go back to an earlier one.

use std::collections::BTreeMap;

use super::error::StepFailure;
use super::replacement;
use super::steps::{self, Kind};
use crate::database::Session;
use crate::statement::{Dialect, Statement};
use crate::{DatabaseError, Table, statement_named as sql};

/// A routine as a file defines it.
pub(super) struct Routine {
    pub name: String,
    /// The statement that creates it.
    pub definition: String,
    /// That of its file.
    version: i64,
}

/// The routines in a schema that the login can see.
struct Catalog {
    versions: BTreeMap<String, i64>,
    not_surehops: Vec<String>,
}

/// Whether a routine is missing or out of date, as after a dump that left routines out.
pub(super) async fn need_restoring(
    session: &mut Session,
    table: &Table,
) -> Result<bool, DatabaseError> {
    let routines = latest(session.dialect(), &table.without_schema());
    if routines.is_empty() {
        return Ok(false);
    }
    let catalog = Catalog::read(session, table).await?;
    if routines.iter().all(|routine| catalog.has(routine)) {
        return Ok(false);
    }
    // MySQL shows a login all routines only if it has a right to all of them.
    if session.dialect() == Dialect::MySql {
        return may_create_procedures(session, table).await;
    }
    Ok(true)
}

/// Creates or replaces the routines whose latest definition is in the file of this `version`, and
/// says whether any needed that. The session is inside the table's schema.
pub(super) async fn install(
    session: &mut Session,
    table: &Table,
    version: i64,
) -> Result<bool, StepFailure> {
    let catalog = Catalog::read(session, table).await?;
    let mut routines = latest(session.dialect(), table);
    routines.retain(|routine| routine.version == version);
    if let Some(taken) = routines.iter().find(|ours| catalog.not_surehops.contains(&ours.name)) {
        return Err(StepFailure::NameTaken(taken.name.clone()));
    }
    let is_unfinished =
        |routine: &Routine| catalog.versions.contains_key(&replacement::stand_in(&routine.name));
    routines.retain(|routine| !catalog.has(routine) || is_unfinished(routine));
    if routines.is_empty() {
        return Ok(false);
    }

    let replaces_any = routines
        .iter()
        .any(|routine| catalog.versions.contains_key(&routine.name) || is_unfinished(routine));
    if replaces_any && session.dialect() == Dialect::MySql {
        let exists = |name: &str| catalog.versions.contains_key(name);
        replacement::replace(session, table, &routines, &exists).await?;
    } else {
        let script: String = routines.iter().map(Routine::creation).collect();
        session.execute(Statement::once(script)).await?;
    }
    Ok(true)
}

/// The routines of all files, but for those that a later file defines again.
fn latest(dialect: Dialect, table: &Table) -> Vec<Routine> {
    let mut latest: Vec<Routine> = Vec::new();
    for (step, script) in steps::of(dialect).filter(|(step, _)| step.kind == Kind::Routines) {
        let routines = defined_in(&table.put_into(script), step.version);
        latest.retain(|earlier| routines.iter().all(|routine| routine.name != earlier.name));
        latest.extend(routines);
    }
    latest
}

/// A definition starts with `CREATE`, and ends at the next line that has no indent and ends in `;`.
fn defined_in(script: &str, version: i64) -> Vec<Routine> {
    let mut routines = Vec::new();
    let mut lines = script.lines();
    while let Some(first_line) = lines.find(|line| line.starts_with("CREATE ")) {
        let before_parameters = first_line.split('(').next().unwrap_or_default();
        let name = before_parameters.rsplit(' ').next().unwrap_or_default().to_owned();
        let mut definition = first_line.to_owned();
        for line in lines.by_ref() {
            definition.extend(["\n", line]);
            if !line.starts_with(' ') && line.ends_with(';') {
                break;
            }
        }
        routines.push(Routine { name, definition, version });
    }
    routines
}

/// It reads `SHOW GRANTS`, as no table of the catalog has the privileges that come by a role.
async fn may_create_procedures(
    session: &mut Session,
    table: &Table,
) -> Result<bool, DatabaseError> {
    let name_database = sql!("name_database" in mysql).draft(Dialect::MySql, table);
    let name_database = name_database.with("schema", table.schema().map(str::to_owned));
    let row = session.query(name_database.once()).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    let scopes = ["*.*".to_owned(), format!("`{}`.*", row.lossy_text(0)?.unwrap_or_default())];

    for row in session.query(Statement::once("SHOW GRANTS")).await? {
        // A database's underscores may be escaped, as they are wildcards otherwise.
        let grant = row.lossy_text(0)?.unwrap_or_default().replace("\\_", "_");
        let Some((privileges, scope)) = grant.split_once(" ON ") else { continue };
        let allows_it = privileges.starts_with("GRANT ")
            && (privileges.contains("CREATE ROUTINE") || privileges.contains("ALL PRIVILEGES"));
        if allows_it && scopes.iter().any(|wanted| scope.starts_with(wanted)) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Routine {
    /// Its definition where nothing has its name. MariaDB's `OR REPLACE` would need a further privilege.
    pub fn creation(&self) -> String {
        self.definition.replacen("/*M! OR REPLACE */ ", "", 1)
    }
}

impl Catalog {
    async fn read(session: &mut Session, table: &Table) -> Result<Self, DatabaseError> {
        let query = sql!("list_routines" in postgres, mysql).draft(session.dialect(), table);
        let query = query.with("schema", table.schema().map(str::to_owned));
        let mut catalog = Self { versions: BTreeMap::new(), not_surehops: Vec::new() };
        for row in session.query(query.once()).await? {
            let name = row.lossy_text(0)?.unwrap_or_default();
            match row.optional_integer(1)? {
                Some(version) => {
                    catalog.versions.insert(name, version);
                }
                None => catalog.not_surehops.push(name),
            }
        }
        Ok(catalog)
    }

    fn has(&self, routine: &Routine) -> bool {
        self.versions.get(&routine.name).is_some_and(|&version| version >= routine.version)
    }
}
