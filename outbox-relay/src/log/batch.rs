//! The messages of captured changes that were read and are not yet in the outbox.

use surehop_core::Message;

use super::change::Mark;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Batch {
    messages: Vec<(Mark, Message)>,
    bytes: usize,
    /// How many messages at the front may be saved. The rest are from an open transaction.
    ready: usize,
}

/// The messages to save, and the mark of the last one.
pub(super) struct Ready {
    pub messages: Vec<Message>,
    pub last_mark: Option<Mark>,
}

impl Batch {
    pub fn push(&mut self, mark: Mark, message: Message) {
        self.bytes += message.body.len();
        self.messages.push((mark, message));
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

    pub fn discard_after(&mut self, last_kept: Mark) {
        self.messages.retain(|(mark, _)| *mark <= last_kept);
        self.recount_bytes();
    }

    pub fn take_ready(&mut self) -> Ready {
        let count = std::mem::take(&mut self.ready);
        let last_mark = self.messages[..count].last().map(|(mark, _)| *mark);
        let messages = self.messages.drain(..count).map(|(_, message)| message).collect();
        self.recount_bytes();
        Ready { messages, last_mark }
    }

    fn recount_bytes(&mut self) {
        self.bytes = self.messages.iter().map(|(_, message)| message.body.len()).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_that_were_rolled_back_take_no_room() {
        let mut batch = Batch::default();
        batch.push(Mark { step: 1, ..Mark::default() }, Message::bytes(vec![0; MAX_BYTES]));
        assert!(batch.is_full());
        batch.discard_after(Mark::default());
        assert!(!batch.is_full());
    }
}
