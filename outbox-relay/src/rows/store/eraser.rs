use surehop_migrations::internal::{Dialect, Session};

use super::history::SentKeys;
use super::remaining::{Remaining, find_remaining, passed_over};
use super::{Eraser, Result, Statements, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::MAX_LIST;
use crate::rows::sequencer::{Fingerprint, Id};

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
        let remaining = find_remaining(&mut self.session, &self.statements, rows).await?;
        if remaining.iter().any(|row| *row != Remaining::AnotherRow) {
            return Err(passed_over("rows that were sent are still there after their DELETE"));
        }
        Ok(remaining.is_empty())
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
        // With a history, each row is inserted there too.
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
