use std::collections::VecDeque;

use super::Id;

const FIRST_STRIDE: usize = 2;

/// The rows of one ordering key. It lives as long as any of them is known.
#[derive(Debug)]
pub(super) struct Lane {
    /// Only the first is ever released.
    pub moving: VecDeque<Id>,
    pub moving_weight: usize,
    pub known: usize,
    pub leaving: usize,
    pub tail: Tail,
    /// How many held rows to ask for next. It starts small, as most keys turn out to be blocked.
    pub stride: usize,
    /// Set when a row that was read back found no room at its destination.
    pub sated: bool,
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
            stride: FIRST_STRIDE,
            sated: false,
        }
    }
}

impl Lane {
    /// Stops the key, and gives up the rows that were moving.
    pub fn block(&mut self) -> VecDeque<Id> {
        (self.tail, self.moving_weight, self.stride) = (Tail::Blocked, 0, FIRST_STRIDE);
        std::mem::take(&mut self.moving)
    }

    pub fn wants_rows(&self, capacity: usize) -> bool {
        let hungry = self.moving.is_empty() || !self.sated && self.moving_weight < capacity / 2;
        // While marks are unwritten, the table does not show all that is held.
        self.tail == Tail::Readable && self.leaving == 0 && hungry
    }
}
