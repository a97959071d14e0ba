//! surehop's tables, the runner that creates them, and the layer through which surehop talks to a
//! database.
//!
//! The tables' SQL is in the folders `postgres`, `mysql` and `sqlite`, for any migration tool to
//! take. They record the schema's version in a table of surehop's, so [`migrate`] never touches an
//! application's migration history.

// Where to read on: `statement` makes statements, and knows no driver. An `adapter` runs them on
// an application's transaction, and `database` on connections of surehop's own.
pub mod adapter;
#[cfg(feature = "sqlx")]
mod database;
mod report;
#[cfg(feature = "sqlx")]
mod runner;
mod statement;
mod table;

pub use table::{InvalidTable, Table};
#[cfg(feature = "sqlx")]
pub use {
    database::{Database, DatabaseError, SqlConnection, SqlDatabase},
    runner::{Migrated, MigrationStep, SCHEMA_VERSION, SchemaError, check_schema, migrate},
};

/// The plumbing that surehop's other crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "inbox")]
    pub use crate::database::Transaction;
    pub use crate::report::{Cause, Fault, explained, report_in};
    pub use crate::statement::{Dialect, Draft, Param, Sql, Statement, Value, Values, named};
    pub use crate::statement_named as sql;
    #[cfg(feature = "sqlx")]
    pub use crate::{
        database::{Connecting, OnSqlx, Pool, Purpose, Row, Rows, Session, Sqlx},
        runner::{migration_files, restore_lease, usable_version},
    };
}
