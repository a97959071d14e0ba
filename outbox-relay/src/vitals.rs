//! What a relay's tasks last found, from which its readiness follows. Each task reports for itself,
//! so that one's success hides no other's failure, and a wait counts before it has timed out.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A call that has had no answer for this long is no progress.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Vitals(Mutex<Signs>);

#[derive(Debug, Default)]
pub(crate) struct Signs {
    /// Whether the last call on the lease, or the last check at the start, worked.
    pub lease_ok: bool,
    /// Whether the lease's row was put back, and nobody may hold it yet.
    pub lease_is_barred: bool,
    pub obstacle: Option<String>,
    pub term: Option<Term>,
    /// `None` unless a term follows the log.
    pub log: Option<LogState>,
}

/// Whether a relay learns of rows from the database's log. Unless it is following, it polls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogState {
    /// It stands by, or its source is not the log.
    Unused,
    /// It is connecting, or catching up.
    Behind,
    /// It is up to date.
    Following,
    /// Something that a person must mend keeps it from reading on.
    Stopped,
}

/// The signs of an active relay.
#[derive(Debug)]
pub(crate) struct Term {
    pub lease_valid_until: Instant,
    pub turn_failed: bool,
    pub turn_began: Option<Instant>,
    pub awaits_verdict_since: Option<Instant>,
}

/// Which of a relay's tasks made a database call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Caller {
    Lease,
    Cycle,
}

impl Vitals {
    pub fn lock(&self) -> MutexGuard<'_, Signs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` when the relay stands by.
    pub fn set_term(&self, term: Option<Term>) {
        let mut signs = self.lock();
        signs.term = term;
        signs.log = None;
    }

    /// Says whether that is a change.
    #[cfg(feature = "log")]
    pub fn set_log(&self, state: LogState) -> bool {
        self.lock().log.replace(state) != Some(state)
    }

    pub fn in_term(&self, change: impl FnOnce(&mut Term)) {
        self.lock().term.as_mut().map(change);
    }

    pub fn report(&self, caller: Caller, ok: bool) {
        match caller {
            Caller::Lease => self.lock().lease_ok = ok,
            Caller::Cycle => self.in_term(|term| {
                term.turn_failed = !ok;
                term.turn_began = None;
            }),
        }
    }
}

impl Term {
    pub fn new(lease_valid_until: Instant) -> Self {
        Self { lease_valid_until, turn_failed: false, turn_began: None, awaits_verdict_since: None }
    }
}

impl Signs {
    pub fn database_ok(&self) -> bool {
        self.lease_ok && self.term.as_ref().is_none_or(|term| !term.turn_failed)
    }

    /// Why a row that commits now would not be sent, although no call has failed.
    pub fn stall(&self) -> Option<&str> {
        let is_overdue = |since: Option<Instant>| since.is_some_and(|at| at.elapsed() > PATIENCE);
        self.obstacle.as_deref().or(match &self.term {
            None if self.lease_is_barred => {
                Some("the lease's row was deleted, and is free again shortly")
            }
            Some(term) if term.lease_valid_until < Instant::now() => Some("its lease has run out"),
            Some(term) if is_overdue(term.turn_began) => Some("the database does not answer"),
            Some(term) if is_overdue(term.awaits_verdict_since) => {
                Some("the broker confirms nothing")
            }
            _ => None,
        })
    }
}
