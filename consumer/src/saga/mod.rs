//! Sagas: a thin layer over the inbox and the outbox.
//!
//! A `step` locks an instance's row in the inbox's transaction, gives its state to the user's
//! function, and writes what that returns as `next`. `admin` is the operator's side.

#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) mod admin;
mod next;
mod statements;
mod step;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use next::Next;
pub(crate) use statements::Statements;
pub(crate) use step::Steps;

use crate::Delivery;

type KeyOf<Event> = dyn Fn(&Delivery<Event>) -> String + Send + Sync;

/// Names a process that takes several messages, and tells which instance each belongs to. Give it to
/// an inbox's `saga`, with a function from a state and a message to what comes [`Next`].
#[must_use]
pub struct Saga<Event> {
    name: String,
    key: Arc<KeyOf<Event>>,
    wait_for_start: Duration,
}

impl<Event> Saga<Event> {
    /// There is one instance for each `key`. Consumers of several queues may share a `name`.
    pub fn new<K: ToString>(
        name: impl Into<String>,
        key: impl Fn(&Delivery<Event>) -> K + Send + Sync + 'static,
    ) -> Self {
        let key = Arc::new(move |event: &Delivery<Event>| key(event).to_string());
        Self { name: name.into(), key, wait_for_start: Duration::from_secs(3600) }
    }

    /// How long a message that came before its instance's start is postponed, before it is
    /// dead-lettered. Default: 1 hour.
    pub fn wait_for_start(mut self, limit: Duration) -> Self {
        self.wait_for_start = limit;
        self
    }
}

impl<Event> fmt::Debug for Saga<Event> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Saga").field(&self.name).finish()
    }
}
