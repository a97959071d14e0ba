use serde::Serialize;

use super::pass::Outcome;

/// What a [`Pass`](super::Pass) has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// The messages that waited when it began.
    pub depth: u32,
    /// Those that it took.
    pub seen: u32,
    /// Those that it picked, and that its action succeeded on.
    pub done: u32,
    /// Those that it picked, and that its action failed on. They are still in the queue.
    pub failed: u32,
    /// Why the first of those failed.
    pub failure: Option<String>,
    /// The most that would be both in the queue and where it sends them, if it were cut off now.
    /// After its end, those whose copies got no verdict.
    pub in_doubt: u32,
    /// Whether it was [stopped](super::Pass::stop_when) before its end.
    pub stopped: bool,
    /// Those that its filter has left only because their [time](super::Queued::since) is not known.
    pub without_time: u32,
    /// Those that it picked and that are over a day old. If a duplicate of one was handled back then, a
    /// consumer may no longer remember that.
    pub over_a_day_old: u32,
}

impl Tally {
    pub(super) fn add(&mut self, seen: usize, outcomes: Vec<Outcome>) {
        self.seen += seen as u32;
        for outcome in outcomes {
            match outcome {
                Outcome::Done => self.done += 1,
                Outcome::Failed(reason) | Outcome::Fatal(reason) | Outcome::InDoubt(reason) => {
                    self.failed += 1;
                    self.failure.get_or_insert(reason);
                }
            }
        }
    }
}
