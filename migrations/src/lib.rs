//! surehop's tables, and the runner that creates them.
//!
//! The SQL is in the folders `postgres`, `mysql` and `sqlite`, for any migration tool to take.
//! Each file records its own version in a table of surehop's, so [`migrate`] never touches an
//! application's migration history.

mod database;
mod runner;
#[doc(hidden)]
pub mod sql;
mod table;

pub use database::{Database, DatabaseError};
#[doc(hidden)]
pub use runner::restore_lease;
pub use runner::{SCHEMA_VERSION, SchemaError, check_schema, migrate};
pub use sql::{SqlConnection, SqlDatabase};
pub use table::{InvalidTable, Table};
