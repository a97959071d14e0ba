//! Time that moves only on request, and then only while nothing is at work.
//!
//! tokio's paused clock leaps to the next timer whenever all tasks wait, even if one waits for a
//! database. It does not leap while a blocking task runs. So one runs here for as long as time must
//! stand still.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::lock;

/// In real time. No statement of a test takes this long, unless it waits for the test itself.
const LONGEST_STATEMENT: Duration = Duration::from_secs(10);

type RealInstant = std::time::Instant;

#[derive(Debug)]
pub(crate) struct Clock {
    /// One moment, on tokio's clock and on the wall clock.
    start: Instant,
    wall_start: DateTime<Utc>,
    runtime: Handle,
    holds: Mutex<Holds>,
    released: Condvar,
    stuck: Notify,
}

/// Time cannot go on, as a statement gets no answer.
#[derive(Debug)]
pub(crate) struct Stuck;

#[derive(Debug)]
struct Holds {
    /// The reason of each hold that lives.
    reasons: Vec<Reason>,
    last_sign_of_life: RealInstant,
    patience: Duration,
    /// Whether the blocking task runs.
    is_blocking: bool,
    is_stopped: bool,
}

/// Why time stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The test has not asked for any to pass.
    TestRuns,
    /// One of surehop's statements is on its way.
    Statement,
    UsersCode,
}

/// Time stands still until this is dropped.
#[derive(Debug)]
pub(crate) struct Hold {
    clock: Arc<Clock>,
    reason: Reason,
}

impl Holds {
    fn is_stuck(&self) -> bool {
        self.reasons.iter().all(|reason| *reason == Reason::Statement)
            && self.last_sign_of_life.elapsed() > LONGEST_STATEMENT.max(self.patience)
    }

    /// How much longer time must stand still, if it must.
    fn time_left(&self) -> Option<Duration> {
        if self.is_stopped || self.reasons.is_empty() {
            return None;
        }
        // A user's code may be waiting for time itself, and a statement for that code's lock.
        // The only sign of that is that all has gone quiet.
        let may_lapse =
            self.reasons.contains(&Reason::UsersCode) && !self.reasons.contains(&Reason::TestRuns);
        if may_lapse {
            self.patience.checked_sub(self.last_sign_of_life.elapsed())
        } else {
            Some(Duration::MAX)
        }
    }
}

impl Clock {
    pub fn pause() -> Arc<Self> {
        tokio::time::pause();
        let holds = Holds {
            reasons: Vec::new(),
            last_sign_of_life: RealInstant::now(),
            is_blocking: false,
            patience: Duration::from_secs(1),
            is_stopped: false,
        };
        Arc::new(Self {
            start: Instant::now(),
            wall_start: Utc::now(),
            runtime: Handle::current(),
            holds: Mutex::new(holds),
            released: Condvar::new(),
            stuck: Notify::new(),
        })
    }

    /// Gives tokio's clock back, whatever still holds it.
    pub fn stop(&self) {
        lock(&self.holds).is_stopped = true;
        self.released.notify_one();
        let _runtime = self.runtime.enter();
        tokio::time::resume();
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.wall_start + self.elapsed()
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// How many handlers and hooks have started and not ended.
    pub fn users_code_count(&self) -> usize {
        lock(&self.holds).reasons.iter().filter(|reason| **reason == Reason::UsersCode).count()
    }

    pub fn set_patience(&self, patience: Duration) {
        lock(&self.holds).patience = patience;
    }

    pub fn hold(self: &Arc<Self>, reason: Reason) -> Hold {
        self.change_holds(|reasons| reasons.push(reason));
        Hold { clock: self.clone(), reason }
    }

    /// Lets `span` pass, which it can once the caller has dropped its own hold.
    pub async fn run_for(&self, span: Duration) -> Result<(), Stuck> {
        tokio::select! {
            () = self.sleep_and_settle(span) => Ok(()),
            () = self.stuck.notified() => Err(Stuck),
        }
    }

    async fn sleep_and_settle(&self, span: Duration) {
        sleep(span).await;
        // Other timers may have rung at the same instant, and begun work.
        tokio::task::yield_now().await;
        while lock(&self.holds).time_left().is_some() {
            sleep(Duration::from_millis(1)).await;
            tokio::task::yield_now().await;
        }
    }

    /// Each change is a sign of life.
    fn change_holds(self: &Arc<Self>, change: impl FnOnce(&mut Vec<Reason>)) {
        let mut holds = lock(&self.holds);
        change(&mut holds.reasons);
        holds.last_sign_of_life = RealInstant::now();
        let must_hold = !holds.is_stopped && !holds.reasons.is_empty();
        if must_hold && !std::mem::replace(&mut holds.is_blocking, true) {
            let clock = self.clone();
            self.runtime.spawn_blocking(move || clock.block_while_time_stands());
        }
        self.released.notify_one();
    }

    fn block_while_time_stands(&self) {
        let mut holds = lock(&self.holds);
        while let Some(left) = holds.time_left() {
            if holds.is_stuck() {
                self.stuck.notify_waiters();
            }
            let woken = self.released.wait_timeout(holds, left.min(LONGEST_STATEMENT / 10));
            holds = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        holds.is_blocking = false;
    }
}

impl Hold {
    pub fn show_life(&self) {
        self.clock.change_holds(|_| {});
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.clock.change_holds(|reasons| {
            if let Some(place) = reasons.iter().position(|reason| *reason == self.reason) {
                reasons.swap_remove(place);
            }
        });
    }
}
