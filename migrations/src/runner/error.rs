//! What a [`SchemaError`] has found, and its fix.

use super::{SCHEMA_VERSION, SchemaError};
use crate::Table;

impl SchemaError {
    /// For a schema of the wrong version: what was found, and what to do.
    #[doc(hidden)]
    pub fn finding_and_fix(&self) -> Option<[String; 2]> {
        match self {
            Self::TooOld { table, found, elsewhere } => Some(too_old(table, *found, elsewhere)),
            Self::TooNew { table, found } => Some(too_new(table, *found)),
            _ => None,
        }
    }
}

/// A schema that has an outbox of the wanted name, where the login does not look for it.
#[derive(Debug)]
pub struct Elsewhere {
    pub(super) schema: String,
    pub(super) may_use: bool,
}

pub(super) fn too_old(table: &Table, found: i64, elsewhere: &Option<Elsewhere>) -> [String; 2] {
    match elsewhere {
        Some(Elsewhere { schema, may_use: true }) => {
            let name = table.name();
            return [
                format!("{table} is not found, but the schema {schema} has {name}"),
                format!(
                    "name the table {schema}.{name}, or put {schema} in this login's search_path"
                ),
            ];
        }
        Some(Elsewhere { schema, may_use: false }) => {
            return [
                format!("{} is in the schema {schema}, which this login may not use", table.name()),
                format!("GRANT USAGE ON SCHEMA {schema} to this login"),
            ];
        }
        None => {}
    }
    let migrate = format!("run `outbox-relay migrate --table {table}`");
    match found {
        0 => [
            format!("{table} is not set up in this database"),
            format!("{migrate}, or name the outbox's table if it has another name"),
        ],
        _ => [
            format!("{table} has schema version {found} and this release needs {SCHEMA_VERSION}"),
            migrate,
        ],
    }
}

pub(super) fn too_new(table: &Table, found: i64) -> [String; 2] {
    [
        format!("{table} has schema version {found} and this release knows only {SCHEMA_VERSION}"),
        "upgrade this program to the release that migrated it".into(),
    ]
}
