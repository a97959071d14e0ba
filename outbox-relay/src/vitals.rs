//! What a relay's tasks last found, from which its readiness follows. Each task reports for itself,
//! so that one's success hides no other's failure, and a wait counts before it has timed out.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use surehop_core::Broker;
use tokio::time::Instant;

use crate::denials::DENIAL_LASTS;
use crate::rows::sequencer::Outcome;

/// A call that has had no answer for this long is no progress.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Vitals(Mutex<Signs>);

#[derive(Debug, Default)]
pub(crate) struct Signs {
    /// Whether the last call on the lease, or the last check at the start, worked.
    pub lease_ok: bool,
    /// Why the last database call that failed did so.
    pub database_error: Option<String>,
    /// Whether the lease's row was put back, and nobody may hold it yet.
    pub lease_is_barred: bool,
    pub obstacle: Option<String>,
    pub term: Option<Term>,
    /// `None` unless a term follows the log.
    pub log: Option<LogState>,
    /// Why the log was last [`LogState::Stopped`].
    pub log_stop: String,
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
    /// When and why the broker last denied a publish, if it has confirmed none since.
    denied: Option<(Instant, String)>,
    /// Why the timers that are due cannot be taken.
    pub timer_trouble: Option<String>,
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

    #[cfg(feature = "log")]
    pub fn stop_log(&self, why: String) {
        self.lock().log_stop = why;
        self.set_log(LogState::Stopped);
    }

    /// Why a row that commits now would not be sent, although the servers can be reached.
    pub fn stall(&self, broker: &Broker) -> Option<String> {
        let link = broker.links().publishing();
        let blocked = (link.is_up() && !link.takes_publishes()).then(|| link.trouble());
        blocked.or_else(|| self.lock().stall().map(str::to_owned))
    }

    /// The same, or which server fails and how.
    pub fn trouble(&self, broker: &Broker) -> Option<String> {
        let of_database = {
            let signs = self.lock();
            let cause = signs.database_error.as_ref().map(|error| format!(": {error}"));
            (!signs.database_ok())
                .then(|| format!("waiting for the database{}", cause.unwrap_or_default()))
        };
        let of_broker = || {
            (!broker.is_connected()).then(|| {
                format!("waiting for the broker: {}", broker.links().publishing().trouble())
            })
        };
        of_database.or_else(of_broker).or_else(|| Some(format!("stalled: {}", self.stall(broker)?)))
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
        Self {
            lease_valid_until,
            turn_failed: false,
            turn_began: None,
            awaits_verdict_since: None,
            denied: None,
            timer_trouble: None,
        }
    }

    pub fn note(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Outage => return,
            Outcome::Sent => self.denied = None,
            Outcome::Denied(reason) => self.denied = Some((Instant::now(), reason.clone())),
            Outcome::Refused | Outcome::Failed(_) | Outcome::Malformed(_) => {}
        }
        self.awaits_verdict_since = None;
    }
}

impl Signs {
    pub fn database_ok(&self) -> bool {
        self.lease_ok && self.term.as_ref().is_none_or(|term| !term.turn_failed)
    }

    fn stall(&self) -> Option<&str> {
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
            Some(Term { denied: Some((at, reason)), .. }) if at.elapsed() < DENIAL_LASTS => {
                Some(reason)
            }
            Some(term) => term.timer_trouble.as_deref(),
            None => None,
        })
    }
}
