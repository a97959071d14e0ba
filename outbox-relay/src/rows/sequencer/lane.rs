use std::collections::VecDeque;

use super::Id;

const FIRST_READ_AHEAD: usize = 2;

/// The rows of one ordering key. It lives as long as any of them is known.
#[derive(Debug, Clone)]
pub(super) struct Lane {
    /// The rows that may still be published, in order. Only the first is ever released.
    pub moving: VecDeque<Id>,
    pub moving_weight: usize,
    /// All its rows in memory: moving, sent or leaving.
    pub known: usize,
    /// Those whose marks are not yet written.
    pub leaving: usize,
    pub tail: Tail,
    /// How many rows behind to ask for next. It starts small, as most keys turn out to be blocked.
    pub read_ahead: usize,
    /// Set when a row that was read back found no room at its destination.
    pub is_out_of_room: bool,
}

/// What the table holds of a key beyond the rows in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tail {
    /// Nothing that is set aside.
    Clear,
    /// Rows that may be read back.
    Readable,
    /// A row that is retrying, deferred or parked, and perhaps more behind it.
    Blocked,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            moving: VecDeque::new(),
            moving_weight: 0,
            known: 0,
            leaving: 0,
            tail: Tail::Clear,
            read_ahead: FIRST_READ_AHEAD,
            is_out_of_room: false,
        }
    }
}

impl Lane {
    /// Stops the key, and gives up the rows that were moving.
    pub fn block(&mut self) -> VecDeque<Id> {
        self.tail = Tail::Blocked;
        self.moving_weight = 0;
        self.read_ahead = FIRST_READ_AHEAD;
        std::mem::take(&mut self.moving)
    }

    pub fn wants_rows(&self, capacity: usize) -> bool {
        let runs_low = !self.is_out_of_room && self.moving_weight < capacity / 2;
        let has_room = self.moving.is_empty() || runs_low;
        // While marks are unwritten, the table does not show all that is behind.
        self.tail == Tail::Readable && self.leaving == 0 && has_room
    }
}
