//! Reads the answers to questions about the database's own tables and settings.

use surehop_migrations::internal::{Session, Statement};

use super::Result;

/// The first `N` columns of each row, which are all text. NULL is empty.
pub(super) async fn texts<const N: usize>(
    session: &mut Session,
    query: Statement,
) -> Result<Vec<[String; N]>> {
    let mut found = Vec::new();
    for row in session.query(query).await? {
        let mut texts = [const { String::new() }; N];
        for (column, text) in texts.iter_mut().enumerate() {
            *text = row.lossy_text(column)?.unwrap_or_default();
        }
        found.push(texts);
    }
    Ok(found)
}

/// The same for a query that gives one row.
pub(super) async fn first<const N: usize>(
    session: &mut Session,
    query: Statement,
) -> Result<[String; N]> {
    Ok(texts(session, query).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
}
