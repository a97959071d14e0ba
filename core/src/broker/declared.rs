use std::sync::{Arc, Mutex, PoisonError};

use crate::Topology;

/// All that was declared through one `Broker`, to declare again after each reconnect.
#[derive(Debug, Clone, Default)]
pub(super) struct Declared(Arc<Mutex<Topology>>);

impl Declared {
    pub fn with<T>(&self, use_it: impl FnOnce(&mut Topology) -> T) -> T {
        use_it(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
