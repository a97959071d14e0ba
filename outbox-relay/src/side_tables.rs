//! The tables that serve one feature each. Rows are relayed without them, so a login needs no grant
//! on one whose feature it does not use.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use surehop_migrations::DatabaseError;
use surehop_migrations::internal::Fault;
use tracing::{error, warn};

/// The wait before a refused table is tried again. Each try leaves an error in the server's log.
pub(crate) const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SideTable {
    Schedules,
    #[cfg(feature = "log")]
    Backfills,
    FiredTimers,
    SentKeys,
}

impl SideTable {
    fn cost_of_going_without(self) -> &'static str {
        match self {
            Self::Schedules => "no schedule runs",
            #[cfg(feature = "log")]
            Self::Backfills => "no backfill runs",
            Self::FiredTimers => "`cancel` cannot tell a timer that has fired from an unknown one",
            Self::SentKeys => "sent messages can be found by their ids only",
        }
    }
}

/// The refusals that a relay has logged. Its clones share them, so each is logged once in all terms.
#[derive(Debug, Clone, Default)]
pub(crate) struct Refusals(Arc<Mutex<Vec<(SideTable, Fault)>>>);

impl Refusals {
    /// Whether `error` refuses the whole table, until a person mends that. If so, it is logged here.
    pub fn note(&self, table: SideTable, error: &DatabaseError) -> bool {
        let Some(fault @ (Fault::Denied | Fault::MissingTable)) = error.fault() else {
            return false;
        };
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.contains(&(table, fault)) {
            return true;
        }
        logged.push((table, fault));
        let cost = table.cost_of_going_without();
        if fault == Fault::Denied {
            warn!(%error, "this login lacks a grant, so {cost}; rows are still relayed");
        } else {
            error!(%error, "a table is missing, so {cost}; run `outbox-relay migrate`");
        }
        true
    }
}
