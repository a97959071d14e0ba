use super::{Exchange, Queue};
use crate::names::fit;

/// What an ordered queue's consumers do with a key whose message is parked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StuckKeys {
    /// It goes on.
    Skipped,
    /// It waits in the database that has this token for the queue.
    HeldIn(i64),
}

#[doc(hidden)]
impl Queue {
    pub fn stuck_keys_stamp_name(&self) -> String {
        fit(format!("{}.keys", self.name))
    }
}

impl Queue {
    /// An exchange that routes nothing. As with the number of partitions, the value is in the name of
    /// an alternate exchange that does not exist. Brokers have these names, so they must never change.
    pub(crate) fn stuck_keys_stamp(&self, stuck_keys: StuckKeys) -> Exchange {
        let name = self.stuck_keys_stamp_name();
        let value = match stuck_keys {
            StuckKeys::Skipped => format!("{name}.skipped"),
            StuckKeys::HeldIn(token) => format!("{name}.held-in-{token:016x}"),
        };
        Exchange::fanout(name).alternate(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stamps_never_change() {
        let value = |stuck_keys| Queue::new("ledger").stuck_keys_stamp(stuck_keys).alternate_name();
        assert_eq!(value(StuckKeys::Skipped).unwrap(), "ledger.keys.skipped");
        assert_eq!(value(StuckKeys::HeldIn(255)).unwrap(), "ledger.keys.held-in-00000000000000ff");
    }
}
