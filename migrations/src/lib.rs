//! surehop's tables, the runner that creates them, and the layer through which surehop talks to a
//! database.
//!
//! The tables' SQL is in the folders `postgres`, `mysql` and `sqlite`, for any migration tool to
//! take. Each file records its own version in a table of surehop's, so [`migrate`] never touches an
//! application's migration history.

// Where to read on: `statement` makes statements, and knows no driver. `database` runs them.
mod database;
mod runner;
mod simulation;
// The two public traits were released under this path.
#[doc(hidden)]
#[path = "database/connection.rs"]
pub mod sql;
mod statement;
mod table;

pub use database::{Database, DatabaseError};
pub use runner::{SCHEMA_VERSION, SchemaError, check_schema, migrate};
pub use sql::{SqlConnection, SqlDatabase};
pub use table::{InvalidTable, Table};

/// The plumbing that surehop's other crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "inbox")]
    pub use crate::database::Transaction;
    pub use crate::database::{Cause, Fault, PASS_STRAY_BYTES, Session, explained};
    pub use crate::runner::restore_lease;
    pub use crate::simulation::{VirtualClock, install_clock};
    pub use crate::sql::{Connecting, Pool, Purpose, Row, Rows};
    pub use crate::statement::{Dialect, Draft, Param, Sql, Statement, Value, Values, named};
    pub use crate::statement_named as sql;
}
