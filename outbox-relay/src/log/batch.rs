//! The messages of captured changes that were read and are not yet in the outbox.

use std::sync::Arc;

use surehop_core::Message;

use super::capture::Watched;
use super::change::Mark;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Batch {
    messages: Vec<Waiting>,
    bytes: usize,
    /// How many messages at the front may be saved. The rest are from an open transaction.
    ready: usize,
}

pub(super) struct Waiting {
    pub watched: Arc<Watched>,
    pub mark: Mark,
    pub message: Message,
}

impl Batch {
    pub fn push(&mut self, waiting: Waiting) {
        self.bytes += waiting.message.body.len();
        self.messages.push(waiting);
    }

    pub fn is_full(&self) -> bool {
        self.messages.len() >= MAX_MESSAGES || self.bytes >= MAX_BYTES
    }

    pub fn has_ready(&self) -> bool {
        self.ready > 0
    }

    pub fn make_all_ready(&mut self) {
        self.ready = self.messages.len();
    }

    pub fn has_open_change_to(&self, table: &str) -> bool {
        self.messages[self.ready..].iter().any(|waiting| waiting.watched.name == table)
    }

    /// Of the open transaction's messages, drops those that `is_void` picks.
    pub fn discard(&mut self, is_void: impl Fn(&Waiting) -> bool) {
        let open = self.messages.split_off(self.ready);
        self.messages.extend(open.into_iter().filter(|waiting| !is_void(waiting)));
        self.recount_bytes();
    }

    pub fn take_ready(&mut self) -> Vec<Waiting> {
        let ready = self.messages.drain(..std::mem::take(&mut self.ready)).collect();
        self.recount_bytes();
        ready
    }

    fn recount_bytes(&mut self) {
        self.bytes = self.messages.iter().map(|waiting| waiting.message.body.len()).sum();
    }
}
