use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::{Queue, Sequencer};

/// The sequencer, as the cycle and the sender share it.
#[derive(Clone)]
pub(crate) struct SharedSequencer(Arc<Shared>);

struct Shared {
    sequencer: Mutex<Sequencer>,
    changed: Notify,
}

impl SharedSequencer {
    pub fn new(sequencer: Sequencer) -> Self {
        Self(Arc::new(Shared { sequencer: Mutex::new(sequencer), changed: Notify::new() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Sequencer> {
        // Going on after a panic in the other task could break a key's order.
        self.0.sequencer.lock().expect("the sequencer was left half changed")
    }

    /// For a change that may let rows go.
    pub fn update<T>(&self, change: impl FnOnce(&mut Sequencer) -> T) -> T {
        let result = change(&mut self.lock());
        self.0.changed.notify_waiters();
        result
    }

    /// Waits until rows of `queue` may be published, and says how many.
    pub async fn until_sendable(&self, queue: Queue) -> usize {
        loop {
            let changed = self.0.changed.notified();
            let sendable = self.lock().sendable(queue);
            if sendable > 0 {
                return sendable;
            }
            changed.await;
        }
    }
}
