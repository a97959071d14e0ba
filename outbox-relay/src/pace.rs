//! Decides when the cycle takes its next turn.

use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::simulation;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use crate::rows::cycle::Progress;

const BUSY_POLL: Duration = Duration::from_millis(5);
/// With thousands of rows in hand, fewer and larger statements cost the database less.
const STOCKED_POLL: Duration = Duration::from_millis(20);
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Even with the log, a turn comes this often. It finds what the log does not show, such as a row
/// written with `sql_log_bin = 0`.
const LONGEST_REST: Duration = Duration::from_secs(30);
const FIRST_LOOK_AGAIN: Duration = Duration::from_millis(1);

/// What the log has said about the outbox. Without the log, it never changes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct News {
    /// Until then, the log is trusted to announce every row.
    pub current_until: Option<Instant>,
    /// Counts transactions that wrote rows, which a query may not see yet.
    pub writes: u64,
    /// Grows when changes to the outbox, such as an operator's, are sure to be visible to a query.
    pub settled_changes: u64,
}

pub(crate) struct Pace {
    idle_poll: Duration,
    nudges: Arc<Notify>,
    news: watch::Receiver<News>,
    seen: News,
    last_work: Instant,
    /// When the log announced rows that no turn has found yet.
    announced_at: Option<Instant>,
    /// The sweep goes on until it has made this many rounds.
    sweeps_wanted: u64,
}

impl Pace {
    pub fn new(idle_poll: Duration, nudges: Arc<Notify>, news: watch::Receiver<News>) -> Self {
        let (seen, last_work) = (News::default(), Instant::now());
        Self { idle_poll, nudges, news, seen, last_work, announced_at: None, sweeps_wanted: 1 }
    }

    pub async fn wait_after(&mut self, progress: &Progress) {
        let ended = Instant::now();
        if progress.worked {
            self.last_work = ended;
        }
        if progress.read_rows {
            self.announced_at = None;
        }
        while !self.take_news(progress) {
            let next_turn = self.next_turn(ended, progress);
            if next_turn <= ended {
                break;
            }
            tokio::select! {
                () = sleep_until(next_turn) => return,
                () = self.nudges.notified() => return,
                Ok(()) = self.news.changed() => {}
            }
        }
        tokio::task::yield_now().await;
    }

    /// Whether there is a reason to look at once.
    fn take_news(&mut self, progress: &Progress) -> bool {
        let old = std::mem::replace(&mut self.seen, *self.news.borrow_and_update());
        if self.seen.settled_changes != old.settled_changes {
            // The round that is under way may have passed the row.
            self.sweeps_wanted = progress.sweeps + 2;
        }
        let written = self.seen.writes != old.writes;
        if written {
            self.announced_at = Some(Instant::now());
        }
        written && !progress.well_stocked
    }

    /// The earliest of the times at which each reason for a turn calls for one.
    fn next_turn(&self, ended: Instant, progress: &Progress) -> Instant {
        let poll = ended + self.poll_interval(ended, progress);
        // While the log announces every row and nothing is under way, a poll would find nothing.
        let next_poll = match self.seen.current_until {
            // A test that skips time nudges the relay after each write.
            _ if progress.at_rest && simulation::skips_time() => {
                ended + simulation::between_chores(LONGEST_REST)
            }
            Some(log_is_trusted_until) if progress.at_rest => poll.max(log_is_trusted_until),
            _ => poll,
        };
        let longest_rest = simulation::between_chores(LONGEST_REST).max(self.idle_poll);
        let falls_due = ended + progress.come_back_in.unwrap_or(longest_rest).min(longest_rest);
        let sweep_is_unfinished = progress.sweeps < self.sweeps_wanted;
        let sweep_step = sweep_is_unfinished.then_some(progress.next_sweep_step.max(poll));
        let look_again = self.look_again(ended).filter(|_| !progress.well_stocked);
        [sweep_step, look_again].into_iter().flatten().fold(next_poll.min(falls_due), Instant::min)
    }

    fn poll_interval(&self, ended: Instant, progress: &Progress) -> Duration {
        let is_idle = ended - self.last_work >= IDLE_AFTER;
        if simulation::skips_time() {
            // Each poll costs such a test real time, so they thin out quickly.
            (ended - self.last_work).clamp(BUSY_POLL, IDLE_AFTER)
        } else if is_idle {
            self.idle_poll
        } else if progress.well_stocked {
            STOCKED_POLL.min(self.idle_poll)
        } else {
            BUSY_POLL.min(self.idle_poll)
        }
    }

    /// The log can announce a commit before a query sees it. So turns follow until one finds a row,
    /// each after twice the wait. They end after a while, as the row may be a timer that is not due.
    fn look_again(&self, ended: Instant) -> Option<Instant> {
        let since_announced = ended - self.announced_at?;
        (since_announced < IDLE_AFTER).then(|| ended + since_announced.max(FIRST_LOOK_AGAIN))
    }
}
