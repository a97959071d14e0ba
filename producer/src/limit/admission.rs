use std::time::Duration;

/// A counter's answer to a request for permits. The request gives a horizon: how far into the
/// future the counter may reserve them.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Admission {
    pub slots: Vec<Slot>,
    /// If fewer were admitted than asked for: how long until the next is.
    pub retry_after: Duration,
}

/// `count` permits that may be used after `wait`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub wait: Duration,
    pub count: u32,
}

impl Admission {
    pub fn count(&self) -> u32 {
        self.slots.iter().map(|slot| slot.count).sum()
    }
}
