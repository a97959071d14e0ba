//! Stands in for `simulation` in a build without a broker, which no test runs in virtual time.

use chrono::{DateTime, Utc};

/// The time on the wall clock.
pub fn now() -> DateTime<Utc> {
    Utc::now()
}
