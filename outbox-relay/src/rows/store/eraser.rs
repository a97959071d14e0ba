use surehop_migrations::internal::{Dialect, Session};

use super::history::SentKeys;
use super::{Eraser, Result, Statements, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::MAX_LIST;
use crate::rows::schedule::{Fingerprint, Id};

/// It needs no fence: a confirmed row is sent, whoever holds the lease by now.
pub(crate) struct SqlEraser {
    session: Session,
    statements: Statements,
    /// `None` without a history.
    sent_keys: Option<SentKeys>,
}

impl SqlEraser {
    pub fn new(outbox: &OutboxTable, keeps_history: bool) -> Self {
        Self {
            session: outbox.database.session(),
            statements: statements_for(outbox),
            sent_keys: keeps_history.then(|| SentKeys::new(outbox)),
        }
    }

    /// Whether no row has one of these ids.
    async fn check_gone(&mut self, rows: &[(Id, Fingerprint)]) -> Result<bool> {
        let found = self.session.integers(self.statements.find_undeleted(rows)).await?;
        if found.contains(&1) {
            let problem = "rows that were sent are still there after their DELETE; \
                           look for a trigger, a rule or a row-level policy on the outbox";
            return Err(sqlx::Error::Configuration(problem.into()).into());
        }
        Ok(found.is_empty())
    }
}

impl Eraser for SqlEraser {
    async fn delete(&mut self, rows: &[(Id, Fingerprint)]) -> Result<bool> {
        if rows.is_empty() {
            return Ok(true);
        }
        let keeps_history = self.sent_keys.is_some();
        if let Some(sent_keys) = &mut self.sent_keys {
            sent_keys.record(&self.statements, rows).await;
        }
        let changed =
            self.session.execute(self.statements.delete_sent(rows, keeps_history)).await?;
        let expected = if keeps_history { 2 * rows.len() } else { rows.len() };
        // SQLite's count means nothing, as it repeats the last change's for BEGIN and COMMIT.
        if changed == expected as u64 && self.statements.dialect != Dialect::Sqlite {
            return Ok(true);
        }
        let mut all_gone = true;
        for rows in rows.chunks(MAX_LIST) {
            all_gone &= self.check_gone(rows).await?;
        }
        Ok(all_gone)
    }
}
