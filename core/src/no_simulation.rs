//! Stands in for `simulation` in a build without a broker, which no test runs in virtual time.

use chrono::{DateTime, Utc};

/// The time on the wall clock.
pub fn now() -> DateTime<Utc> {
    Utc::now()
}

/// Statements read the database's own clock.
pub fn database_time() -> Option<DateTime<Utc>> {
    None
}

/// There is no clock to hold.
pub fn hold_clock() -> Option<Box<dyn Send>> {
    None
}
