//! A broker can deny a login every publish, as when a full disk has cost it its permissions. That is
//! no fault of a row. A denial counts against its row only while other rows get through.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than a denied row waits for its next try.
pub(crate) const DENIAL_LASTS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Denials {
    last_at: Option<Instant>,
    /// When a row was last confirmed although others were being denied.
    exception_at: Option<Instant>,
}

impl Denials {
    pub fn note_confirm(&mut self) {
        if is_recent(self.last_at) {
            self.exception_at = Some(Instant::now());
        }
    }

    /// Says whether the row is to blame.
    pub fn note_denial(&mut self) -> bool {
        self.last_at = Some(Instant::now());
        is_recent(self.exception_at)
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < DENIAL_LASTS)
}
