//! Where a test in virtual time steps in, as it cannot move a database's own clock.

use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn VirtualClock>>> = const { RefCell::new(None) };
}

/// A clock that takes the place of the database's in surehop's statements.
pub trait VirtualClock: Send + Sync {
    /// Microseconds since the Unix epoch.
    fn micros(&self) -> i64;

    /// The clock stands still until the result is dropped, or a statement would seem to time out.
    fn hold(&self) -> Box<dyn Send>;
}

/// Sets or clears this thread's clock.
pub fn install_clock(clock: Option<Arc<dyn VirtualClock>>) {
    CURRENT.set(clock);
}

/// Keeps a virtual clock, if there is one, from moving while a statement runs.
pub fn hold_clock() -> Option<Box<dyn Send>> {
    virtual_clock().map(|clock| clock.hold())
}

pub(crate) fn virtual_clock() -> Option<Arc<dyn VirtualClock>> {
    // A thread that is ending may have dropped it already.
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// `text` with a fixed time wherever it reads the clock. Each dialect's statements read it in one
/// way only.
pub(crate) fn at_time(text: &str, micros: i64) -> String {
    let postgres = format!("(timestamptz 'epoch' + {micros} * interval '1 microsecond')");
    let mysql = format!("(TIMESTAMP '1970-01-01 00:00:00.000000' + INTERVAL {micros} MICROSECOND)");
    let sqlite = format!("julianday({} / 1000.0, 'unixepoch')", micros / 1000);
    text.replace("statement_timestamp()", &postgres)
        .replace("UTC_TIMESTAMP(6)", &mysql)
        .replace("julianday('now')", &sqlite)
}
