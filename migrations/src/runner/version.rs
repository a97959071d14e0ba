//! How far a database has come, and which programs can work with it.
//!
//! The table of versions has two kinds of row. Each migration adds `-N`: the schema has reached
//! version N. One that an earlier program cannot work with adds `N`: a program must know version N.
//!
//! Both share one column, because every relay's login may read that table already, and the first
//! two files, which can run twice, insert rows of one value.

use super::{SCHEMA_VERSION, SchemaError};
use crate::database::Session;
use crate::report::Fault;
use crate::{DatabaseError, Table, statement_named as sql};

/// The version that the schema has reached, which is 0 before the first migration. It fails if the
/// schema needs a newer program.
pub(super) async fn read(session: &mut Session, table: &Table) -> Result<i64, SchemaError> {
    match reached_and_needed(session, table).await {
        Ok((found, needs)) if needs > SCHEMA_VERSION => {
            Err(SchemaError::TooNew { table: table.clone(), found, needs })
        }
        Ok((found, _)) => Ok(found),
        Err(error) => match error.fault() {
            Some(Fault::MissingTable) => Ok(0),
            Some(Fault::MissingSchema) if table.schema().is_some() => Ok(0),
            _ => Err(error.into()),
        },
    }
}

async fn reached_and_needed(
    session: &mut Session,
    table: &Table,
) -> Result<(i64, i64), DatabaseError> {
    let query = sql!("read_version").draft(session.dialect(), table).once();
    let row = session.query(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    Ok((row.integer(0)?, row.integer(1)?))
}
