use std::time::Duration;

/// Whole milliseconds, rounded up so that nothing happens early.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}
