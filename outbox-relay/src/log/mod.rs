//! The database's log as a source.
//!
//! For the outbox table the log only says when to read, so order and blame are the same code as
//! with polling. A change to a captured table becomes an outbox row, in one transaction with the
//! `bookmark`. The `follower` reads the entries that an `engine` has decoded, and hands changes
//! to `capturing`.
//! A `backfill` puts a table's older rows between its changes.

mod admin;
mod backfill;
mod batch;
mod bookmark;
mod capture;
mod capturing;
mod catalog;
mod change;
mod checks;
mod choose_engine;
mod engine;
mod error;
mod follower;
mod halts;
mod layout;
#[cfg(feature = "log-mysql")]
mod mysql;
#[cfg(feature = "log-postgres")]
mod postgres;
mod recovery;
mod secrets;
mod truncates;
mod url_parts;

pub use admin::{LogAdmin, LogStatus, UNGUARDED};
pub use backfill::{Backfill, BackfillChange, BackfillState, BackfillStatus};
pub use capture::Capture;
pub(crate) use checks::check_set_up;
pub use error::{LogError, LogProblem};
pub(crate) use follower::follow;

type Result<T> = std::result::Result<T, LogError>;
