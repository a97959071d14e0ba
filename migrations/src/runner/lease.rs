//! The relays' lease has one row, which the first migration inserts.

use std::time::Duration;

use crate::database::Session;
use crate::statement::Value;
use crate::{DatabaseError, Table, statement_named as sql};

/// Puts the lease's row back if someone has deleted it, and says whether it did.
///
/// Nobody holds it for `wait`, so that a relay that still believes in its lease can notice. The
/// token is the time, and so above any that a frozen relay may have.
pub async fn restore_lease(
    session: &mut Session,
    table: &Table,
    wait: Duration,
) -> Result<bool, DatabaseError> {
    let dialect = session.dialect();
    let token = session.integer(sql!("find_lease").draft(dialect, table).once()).await?;
    if token.is_some() {
        return Ok(false);
    }
    let insert = sql!("restore_lease").draft(dialect, table);
    let inserted = session.execute(insert.with("wait", Value::number(wait.as_micros())).once());
    Ok(inserted.await? > 0)
}
