use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::{Queue, Schedule};

/// The schedule, as the cycle and the sender share it.
#[derive(Clone)]
pub(crate) struct SharedSchedule(Arc<(Mutex<Schedule>, Notify)>);

impl SharedSchedule {
    pub fn new(schedule: Schedule) -> Self {
        Self(Arc::new((Mutex::new(schedule), Notify::new())))
    }

    pub fn lock(&self) -> MutexGuard<'_, Schedule> {
        // Going on after a panic in the other task could break a key's order.
        self.0.0.lock().expect("the schedule was left half changed")
    }

    /// For a change that may let rows go.
    pub fn update<T>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let result = change(&mut self.lock());
        self.0.1.notify_waiters();
        result
    }

    /// Waits until rows of `queue` may be published, and says how many.
    pub async fn until_sendable(&self, queue: Queue) -> usize {
        loop {
            let changed = self.0.1.notified();
            let sendable = self.lock().sendable(queue);
            if sendable > 0 {
                return sendable;
            }
            changed.await;
        }
    }
}
