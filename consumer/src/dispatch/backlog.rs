//! The order in which waiting deliveries get their turn.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::messages::Id;

/// Lets all the suspects of one crash arrive, so that the choice among them is really random.
const GATHER_SUSPECTS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Backlog {
    ready: VecDeque<Id>,
    suspects: Vec<Id>,
    suspects_gathered_at: Option<Instant>,
    /// The place in `suspects` of the one to try next, if it is not chosen at random.
    preferred_suspect: Option<usize>,
    /// The unsettled deliveries of each ordering key. Only the first of them may run.
    keys: HashMap<String, VecDeque<Id>>,
}

impl Backlog {
    /// Puts a delivery at the end of its key, and says whether it is also the first.
    pub fn join_key(&mut self, key: &str, id: Id) -> bool {
        if let Some(unsettled) = self.keys.get_mut(key) {
            unsettled.push_back(id);
            return false;
        }
        self.keys.insert(key.to_owned(), VecDeque::from([id]));
        true
    }

    /// Takes the first delivery out of its key, and gives the one that is first now.
    pub fn leave_key(&mut self, key: &str) -> Option<Id> {
        let unsettled = self.keys.get_mut(key)?;
        unsettled.pop_front();
        let next = unsettled.front().copied();
        if next.is_none() {
            self.keys.remove(key);
        }
        next
    }

    pub fn behind_first(&self, key: &str) -> impl Iterator<Item = Id> {
        self.keys.get(key).into_iter().flatten().skip(1).copied()
    }

    pub fn drop_behind_first(&mut self, key: &str, count: usize) {
        if let Some(unsettled) = self.keys.get_mut(key) {
            unsettled.drain(1..1 + count);
        }
    }

    pub fn push_ready(&mut self, id: Id) {
        self.ready.push_back(id);
    }

    pub fn push_suspect(&mut self, id: Id) {
        self.suspects.push(id);
    }

    pub fn suspect_arrived(&mut self, now: Instant) {
        if self.suspects.is_empty() {
            self.suspects_gathered_at = Some(now + GATHER_SUSPECTS);
        }
    }

    /// For a suspect whose key's previous message was just settled. Trying one key to its end
    /// clears whole keys, so that only the culprit's key is left when the delivery limit nears.
    pub fn prefer_last_suspect(&mut self) {
        self.preferred_suspect = self.suspects.len().checked_sub(1);
    }

    /// When a suspect may start, if one waits. Until none is left, nothing else starts.
    pub fn suspects_from(&self) -> Option<Instant> {
        self.suspects_gathered_at.filter(|_| !self.suspects.is_empty())
    }

    /// Suspects come first, and in random order. In the queue's order, the culprit would kill the
    /// process each time before those behind it had run, and all would reach the delivery limit.
    pub fn pop(&mut self) -> Option<Id> {
        if self.suspects.is_empty() {
            return self.ready.pop_front();
        }
        let at_random = || fastrand::usize(..self.suspects.len());
        let index = self.preferred_suspect.take().unwrap_or_else(at_random);
        Some(self.suspects.swap_remove(index))
    }

    /// Forgets all that waits. A delivery for which `stays` is true keeps its key.
    pub fn clear(&mut self, stays: impl Fn(&Id) -> bool) {
        self.ready.clear();
        self.suspects.clear();
        self.preferred_suspect = None;
        self.keys.retain(|_, unsettled| {
            unsettled.retain(&stays);
            !unsettled.is_empty()
        });
    }
}
