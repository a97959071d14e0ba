use surehop_migrations::sql::{Dialect, Session, Statement};

use super::{Eraser, MAX_LIST, Result, Sql};
use crate::Relay;
use crate::schedule::{Id, Print};

/// It needs no fence: a confirmed row is sent, whoever holds the lease by now.
pub(crate) struct SqlEraser {
    session: Session,
    sql: Sql,
    keep_history: bool,
}

impl SqlEraser {
    pub fn new(relay: &Relay) -> Self {
        Self {
            session: relay.database.session(),
            sql: Sql { dialect: relay.database.dialect(), table: relay.table.clone() },
            keep_history: relay.history.is_some(),
        }
    }

    /// Whether no row has one of these ids.
    async fn check_gone(&mut self, rows: &[(Id, Print)]) -> Result<bool> {
        let Sql { dialect, table } = &self.sql;
        let (print, index) = (self.sql.print(), dialect.by_index("PRIMARY"));
        let (ids, prints) = Sql::lists(rows.iter().map(|(id, print)| (*id, print)));
        let query = format!(
            "SELECT CASE WHEN {print} IN ({prints}) THEN 1 ELSE 0 END FROM {table} {index} WHERE id IN ({ids})"
        );
        let found = self.session.integers(Statement::once(query)).await?;
        if found.contains(&1) {
            let problem = "rows that were sent are still there after their DELETE; \
                           look for a trigger, a rule or a row-level policy on the outbox";
            return Err(sqlx::Error::Configuration(problem.into()).into());
        }
        Ok(found.is_empty())
    }
}

impl Eraser for SqlEraser {
    async fn delete(&mut self, rows: &[(Id, Print)]) -> Result<bool> {
        if rows.is_empty() {
            return Ok(true);
        }
        let (sql, mut statements) = (&self.sql, Vec::new());
        for rows in rows.chunks(MAX_LIST) {
            let sent = sql.exactly(rows.iter().map(|(id, print)| (*id, print)));
            statements.extend(self.keep_history.then(|| sql.record_sent(&sent)));
            statements.push(format!("{} WHERE {sent}", sql.dialect.delete_from(&sql.table)));
        }
        let changed =
            self.session.execute(Statement::once(sql.dialect.atomically(&statements))).await?;
        let expected = rows.len() * (1 + usize::from(self.keep_history));
        let mut all_gone = true;
        // SQLite repeats the count of the last change for BEGIN and COMMIT.
        if changed != expected as u64 || sql.dialect == Dialect::Sqlite {
            for rows in rows.chunks(MAX_LIST) {
                all_gone &= self.check_gone(rows).await?;
            }
        }
        Ok(all_gone)
    }
}
