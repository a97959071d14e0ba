use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use surehop_core::Broker;
use tokio::sync::Notify;

/// Watches and wakes a running [`Relay`](crate::Relay).
#[derive(Debug, Clone)]
pub struct RelayHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    broker: Broker,
    nudged: Notify,
    active: AtomicBool,
    database_ok: AtomicBool,
}

/// How a relay is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it holds the lease.
    pub active: bool,
    /// Whether its last database call worked.
    pub database_ok: bool,
    /// Whether it is connected to the broker.
    pub broker_ok: bool,
}

impl Status {
    /// Whether it is relaying, or could take over now.
    pub fn is_ready(self) -> bool {
        self.database_ok && self.broker_ok
    }
}

impl RelayHandle {
    pub(crate) fn new(broker: &Broker) -> Self {
        Self(Arc::new(Shared {
            broker: broker.clone(),
            nudged: Notify::new(),
            active: AtomicBool::new(false),
            database_ok: AtomicBool::new(false),
        }))
    }

    /// Makes the relay poll now. Call it after a commit, to save the wait for the next poll.
    pub fn nudge(&self) {
        self.0.nudged.notify_one();
    }

    /// How the relay is doing now.
    pub fn status(&self) -> Status {
        Status {
            active: self.0.active.load(Relaxed),
            database_ok: self.0.database_ok.load(Relaxed),
            broker_ok: self.0.broker.is_connected(),
        }
    }

    pub(crate) async fn nudged(&self) {
        self.0.nudged.notified().await;
    }

    pub(crate) fn set_active(&self, active: bool) {
        self.0.active.store(active, Relaxed);
    }

    pub(crate) fn set_database_ok(&self, ok: bool) {
        self.0.database_ok.store(ok, Relaxed);
    }
}
