//! Where the backfill's task and the follower meet: what the log changes while a chunk is read.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use surehop_core::Message;
use surehop_migrations::internal::Draft;
use tokio::sync::oneshot;

use crate::log::Result;
use crate::log::capture::{TableName, Watched};

/// With more changes than this during one query, its chunk is read again.
const MOST_CHANGED: usize = 50_000;
/// Each session of a server can have one transaction that is logged and not yet visible. This is
/// far more than a server has sessions.
const MOST_TRANSACTIONS: usize = 20_000;

#[derive(Default)]
pub struct Window(Mutex<State>);

#[derive(Default)]
struct State {
    open: Option<Open>,
    /// On PostgreSQL, the ids of the transactions whose changes were read last.
    transactions: VecDeque<u32>,
}

struct Open {
    table: TableName,
    /// The ordering keys of the rows that have changed. Once the chunk is there, only its own are added.
    changed: HashSet<String>,
    /// `None` while the query runs.
    chunk: Option<HandedOver>,
}

struct HandedOver {
    keys: HashSet<String>,
    due: Due,
}

/// A chunk that waits for the follower to get to `position`.
pub struct Due {
    pub watched: Arc<Watched>,
    pub position: u64,
    pub messages: Vec<Message>,
    /// Lacks the value of `:sent`. It changes no row if the backfill was paused or cancelled.
    pub progress: Draft,
    /// Dropped if the chunk must be read again.
    pub saved: oneshot::Sender<Result<()>>,
}

impl Window {
    /// Gives the transactions that a query must see, as their changes came before the window.
    pub fn open(&self, table: &TableName) -> Vec<u32> {
        let mut state = self.lock();
        state.open = Some(Open { table: table.clone(), changed: HashSet::new(), chunk: None });
        state.transactions.iter().copied().collect()
    }

    pub fn forget_visible(&self, visible: &[u32]) {
        let visible = HashSet::<_>::from_iter(visible);
        self.lock().transactions.retain(|id| !visible.contains(id));
    }

    pub fn hand_over(&self, due: Due) {
        if let Some(open) = &mut self.lock().open {
            let keys = due.messages.iter().filter_map(|message| message.ordering_key.clone());
            open.chunk = Some(HandedOver { keys: keys.collect(), due });
        }
    }

    pub fn close(&self) {
        self.lock().open = None;
    }

    pub fn note_transaction(&self, id: u32) {
        let transactions = &mut self.lock().transactions;
        if transactions.back() == Some(&id) {
            return;
        }
        if transactions.len() == MOST_TRANSACTIONS {
            transactions.pop_front();
        }
        transactions.push_back(id);
    }

    /// `key` is `None` for a change that may concern any row.
    pub fn note_change(&self, table: &TableName, key: Option<&String>) {
        let mut state = self.lock();
        let Some(open) = state.open.as_mut().filter(|open| open.table == *table) else { return };
        match (key, &open.chunk) {
            (Some(key), Some(chunk)) => {
                if chunk.keys.contains(key) {
                    open.changed.insert(key.clone());
                }
            }
            (Some(key), None) if open.changed.len() < MOST_CHANGED => {
                open.changed.insert(key.clone());
            }
            // Any row of the chunk may be stale now, so it is read again.
            _ => state.open = None,
        }
    }

    /// The chunk without its changed rows, if the log was read up to its place. No transaction may be open.
    pub fn take_due(&self, position: u64) -> Option<Due> {
        let is_due = |open: &mut Open| {
            open.chunk.as_ref().is_some_and(|chunk| chunk.due.position <= position)
        };
        let Open { changed, chunk, .. } = self.lock().open.take_if(is_due)?;
        let mut due = chunk?.due;
        due.messages.retain(|message| {
            message.ordering_key.as_ref().is_none_or(|key| !changed.contains(key))
        });
        Some(due)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use surehop_migrations::Table;
    use surehop_migrations::internal::{Dialect, Sql};

    use super::*;

    fn keys_sent(during_the_query: Option<&str>, after_it: Option<&str>) -> Option<String> {
        let (window, table) =
            (Window::default(), TableName { schema: "s".into(), name: "t".into() });
        window.note_change(&table, Some(&"a".into()));
        window.open(&table);
        window.note_change(&TableName { name: "other".into(), ..table.clone() }, None);
        window.note_change(&table, during_the_query.map(String::from).as_ref());
        window.hand_over(Due {
            watched: Arc::new(Watched {
                capture: crate::Capture::new("t", ""),
                table: table.clone(),
                name: table.to_string(),
                since: 0,
                recovered_at: 0,
                dropped_secrets: Vec::new(),
                columns: Vec::new(),
            }),
            position: 10,
            messages: ["a", "b", "c", "d"].map(|key| Message::bytes("").ordering_key(key)).into(),
            progress: Sql::NOWHERE.draft(Dialect::Postgres, &Table::default()),
            saved: oneshot::channel().0,
        });
        window.note_change(&table, after_it.map(String::from).as_ref());
        assert!(window.take_due(9).is_none());
        Some(
            window
                .take_due(10)?
                .messages
                .into_iter()
                .filter_map(|message| message.ordering_key)
                .collect(),
        )
    }

    #[test]
    fn a_changed_row_is_left_out_and_a_truncate_voids_the_chunk() {
        assert_eq!(keys_sent(Some("b"), Some("d")).unwrap(), "ac");
        assert_eq!([keys_sent(None, Some("d")), keys_sent(Some("b"), None)], [None, None]);
    }
}
