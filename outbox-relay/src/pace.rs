//! Decides when the cycle takes its next turn.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::Relay;
use crate::cycle::Progress;

const BUSY_POLL: Duration = Duration::from_millis(5);
/// With thousands of rows in hand, fewer and larger statements cost the database less.
const STOCKED_POLL: Duration = Duration::from_millis(20);
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// For what the log does not show, such as a row written with `sql_log_bin = 0`.
const LONGEST_REST: Duration = Duration::from_secs(30);
const FIRST_LOOK_AGAIN: Duration = Duration::from_millis(1);

/// What the log has said about the outbox. Without the log, it never changes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct News {
    /// Until then, the log is trusted to announce every row.
    pub current_until: Option<Instant>,
    /// Counts transactions that wrote rows, which a query may not see yet.
    pub writes: u64,
    /// Counts times that earlier changes of any kind have become visible.
    pub settled_changes: u64,
}

pub(crate) struct Pace<'a> {
    relay: &'a Relay,
    news: watch::Receiver<News>,
    seen: News,
    last_work: Instant,
    /// When the log announced rows that no turn has found yet.
    announced_at: Option<Instant>,
    /// The sweep goes on until it has made this many rounds.
    sweeps_wanted: u64,
}

impl<'a> Pace<'a> {
    pub fn new(relay: &'a Relay, news: watch::Receiver<News>) -> Self {
        let (seen, last_work) = (News::default(), Instant::now());
        Self { relay, news, seen, last_work, announced_at: None, sweeps_wanted: 1 }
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
                () = self.relay.handle.nudged() => return,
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

    fn next_turn(&self, ended: Instant, progress: &Progress) -> Instant {
        let poll = match ended - self.last_work < IDLE_AFTER {
            true if progress.well_stocked => STOCKED_POLL,
            true => BUSY_POLL,
            false => Duration::MAX,
        };
        let poll = ended + poll.min(self.relay.idle_poll);
        let rest = self
            .seen
            .current_until
            .filter(|_| progress.at_rest)
            .map_or(poll, |until| until.max(poll));
        let sweep =
            (progress.sweeps < self.sweeps_wanted).then_some(progress.next_sweep_step.max(poll));
        // The waits double. An announced timer is never found, so they also end.
        let look_again = self.announced_at.map(|at| ended - at).filter(|age| *age < IDLE_AFTER);
        let look_again = look_again
            .filter(|_| !progress.well_stocked)
            .map(|age| ended + age.max(FIRST_LOOK_AGAIN));
        let due = ended + progress.come_back_in.min(LONGEST_REST.max(self.relay.idle_poll));
        [sweep, look_again].into_iter().flatten().fold(rest.min(due), Instant::min)
    }
}
