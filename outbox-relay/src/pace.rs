//! Decides when the cycle takes its next turn.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use crate::rows::cycle::Progress;

const SHORTEST_POLL: Duration = Duration::from_millis(5);
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Even with the log, a turn comes this often. It finds what the log does not show, such as a row
/// written with `sql_log_bin = 0`.
const LONGEST_REST: Duration = Duration::from_secs(30);
const FIRST_LOOK_AGAIN: Duration = Duration::from_millis(1);

/// How often a relay polls and renews its lease. The test harness passes its own, as at the usual
/// pace a skipped month would take fifty million polls.
#[derive(Debug, Clone, Copy)]
pub struct Pacing {
    /// How long the lease lasts. It is renewed six times as often.
    pub lease: Duration,
    /// In the second after some work, each wait for a poll is as long as the time since that work,
    /// up to this.
    pub longest_busy_poll: Duration,
    /// The shortest wait while thousands of rows are in memory.
    pub stocked_poll: Duration,
    /// The wait once a second has passed without work. It also bounds the two above.
    pub idle_poll: Duration,
    /// How long not to poll for rows or schedules once nothing is under way. Whoever sets it must
    /// nudge the relay after each write. Timers and retries that it knows of are still on time.
    pub rest: Duration,
}

impl Pacing {
    pub(crate) fn usual(lease: Duration, idle_poll: Duration) -> Self {
        Self {
            lease,
            longest_busy_poll: SHORTEST_POLL,
            // Fewer and larger statements cost the database less.
            stocked_poll: Duration::from_millis(20),
            idle_poll,
            rest: Duration::ZERO,
        }
    }
}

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
    pacing: Pacing,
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
    pub fn new(pacing: Pacing, nudges: Arc<Notify>, news: watch::Receiver<News>) -> Self {
        Self {
            pacing,
            nudges,
            news,
            seen: News::default(),
            last_work: Instant::now(),
            announced_at: None,
            sweeps_wanted: 1,
        }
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
        let mut next_turn = poll;
        if progress.at_rest {
            // Nothing is under way, so no poll is needed while nudges or the log announce every row.
            let log_is_trusted_until = self.seen.current_until.unwrap_or(ended);
            next_turn = poll.max(ended + self.pacing.rest).max(log_is_trusted_until);
        }
        let longest_rest = LONGEST_REST.max(self.pacing.idle_poll).max(self.pacing.rest);
        next_turn = next_turn.min(ended + longest_rest);
        if let Some(until_due) = progress.come_back_in {
            next_turn = next_turn.min(ended + until_due.min(longest_rest));
        }
        if progress.sweeps < self.sweeps_wanted {
            next_turn = next_turn.min(progress.next_sweep_step.max(poll));
        }
        if let Some(look_again) = self.look_again(ended)
            && !progress.well_stocked
        {
            next_turn = next_turn.min(look_again);
        }
        next_turn
    }

    fn poll_interval(&self, ended: Instant, progress: &Progress) -> Duration {
        let Pacing { longest_busy_poll, stocked_poll, idle_poll, .. } = self.pacing;
        let since_work = ended - self.last_work;
        let interval = if since_work >= IDLE_AFTER {
            idle_poll
        } else {
            let busy_poll = since_work.min(longest_busy_poll).max(SHORTEST_POLL);
            if progress.well_stocked { busy_poll.max(stocked_poll) } else { busy_poll }
        };
        interval.min(idle_poll)
    }

    /// The log can announce a commit before a query sees it. So turns follow until one finds a row,
    /// each after twice the wait. They end after a while, as the row may be a timer that is not due.
    fn look_again(&self, ended: Instant) -> Option<Instant> {
        let since_announced = ended - self.announced_at?;
        (since_announced < IDLE_AFTER).then(|| ended + since_announced.max(FIRST_LOOK_AGAIN))
    }
}
