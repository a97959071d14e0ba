//! What has become of rows that a statement should have changed. A trigger, a rule or a row-level
//! policy can pass a row over without an error.

use surehop_migrations::DatabaseError;
use surehop_migrations::internal::Session;

use super::{Result, Statements};
use crate::rows::sequencer::{Fingerprint, Id};

/// What has the id of a row that was read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remaining {
    StillPending,
    SetAside,
    /// As after a failover that gave the id out again.
    AnotherRow,
}

/// One for each of these ids that is still in use, in no order.
pub(super) async fn find_remaining(
    session: &mut Session,
    statements: &Statements,
    rows: &[(Id, impl AsRef<Fingerprint>)],
) -> Result<Vec<Remaining>> {
    let mut remaining = Vec::new();
    for row in session.query(statements.find_remaining(rows)).await? {
        let is_same_row = row.integer(0)? == 1;
        let is_pending = row.integer(1)? == 1;
        remaining.push(match (is_same_row, is_pending) {
            (true, true) => Remaining::StillPending,
            (true, false) => Remaining::SetAside,
            (false, _) => Remaining::AnotherRow,
        });
    }
    Ok(remaining)
}

pub(super) fn passed_over(found: &str) -> DatabaseError {
    let problem =
        format!("{found}; look for a trigger, a rule or a row-level policy on the outbox");
    sqlx::Error::Configuration(problem.into()).into()
}
