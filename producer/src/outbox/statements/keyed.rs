use std::time::Duration;

use surehop_core::internal::stable_hash;
use surehop_core::{InvalidMessage, Message};
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, Values, sql};

use super::{MAX_TIMER, Statements};
use crate::Keyed;

/// A checked message, and the statements that make it its key's one timer.
pub struct KeyedTimer<'a> {
    statements: &'a Statements,
    dialect: Dialect,
    pub id: i64,
    row: Values,
    mode: Keyed,
}

impl Statements {
    pub fn keyed(
        &self,
        dialect: Dialect,
        message: Message,
        mode: Keyed,
    ) -> Result<KeyedTimer<'_>, InvalidMessage> {
        let Some(key) = message.timer_key.as_deref().filter(|key| !key.is_empty()) else {
            return Err(InvalidMessage::new("timer key", "a keyed timer needs one"));
        };
        if let (Keyed::Debounce { longest_wait }, Some(due)) = (mode, message.due)
            && longest_wait < due.remaining()
        {
            let problem = format!("{longest_wait:?} is shorter than the message's delay");
            return Err(InvalidMessage::new("longest wait", problem));
        }
        let id = -stable_hash(&[key, &message.exchange, &message.routing_key].map(str::as_bytes));
        let (row, _) = self.row(dialect, message)?;
        Ok(KeyedTimer { statements: self, dialect, id, row, mode })
    }
}

impl KeyedTimer<'_> {
    /// It affects exactly one row only if it inserts.
    pub fn insert_or_lock(&self) -> Statement {
        self.finish(self.draft(sql!("insert_or_lock_keyed")).with_all(self.row.clone()))
    }

    /// It affects no row if the locked one is a second overdue, or has another key.
    pub fn merge(&self) -> Statement {
        let replace = |longest_wait: Option<Duration>| {
            let longest_wait = longest_wait.map(|wait| wait.min(MAX_TIMER).as_micros() as i64);
            self.draft(sql!("replace_keyed")).with("longest_wait", longest_wait)
        };
        let draft = match self.mode {
            Keyed::Debounce { longest_wait } => replace(Some(longest_wait)),
            Keyed::Throttle => replace(None),
            Keyed::IfAbsent => self.draft(sql!("keep_keyed")),
        };
        self.finish(draft.with_all(self.row.clone()))
    }

    /// Turns the locked row into a plain timer, with a new id, and puts this message in its place.
    pub fn make_room_and_insert(&self) -> [Statement; 3] {
        let copy = self.finish(self.draft(sql!("copy_keyed")));
        [copy, self.delete(), self.insert_or_lock()]
    }

    pub fn delete(&self) -> Statement {
        self.finish(self.draft(sql!("delete_keyed")))
    }

    /// Gives the id of a keyed timer that has this key and destination, and another id.
    pub fn find_other(&self) -> Statement {
        self.finish(self.draft(sql!("find_other_keyed")).with_all(self.row.clone()))
    }

    /// On MySQL, waits for other writers that are inserting this key. It gives 1 if it took a lock,
    /// which `end_turn` must then release.
    pub fn take_turn(&self) -> Statement {
        self.finish(self.draft(sql!("take_turn" in mysql)).with("lock", self.lock()))
    }

    pub fn end_turn(&self) -> Statement {
        self.finish(self.draft(sql!("end_turn" in mysql)).with("lock", self.lock()))
    }

    fn lock(&self) -> Value {
        format!("surehop{}", self.id).into()
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.dialect, &self.statements.table).with("id", self.id)
    }

    fn finish(&self, draft: Draft) -> Statement {
        self.statements.finish(draft)
    }
}
