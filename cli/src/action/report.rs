//! What an action has done.

use std::fmt;

use serde::{Serialize, Serializer};
use surehop_consumer::Tally;
use surehop_outbox_relay::ScheduleStatus;

/// What an [`Action`](crate::Action) has done. It prints as the command's report, and serializes
/// as that report's `--json`.
#[derive(Debug, Clone)]
#[must_use = "the action may have come only part of the way"]
pub struct Report {
    /// How many it has changed.
    pub done: u64,
    /// How many it set out to change. Messages that left their queue after they were counted are
    /// among these, and are no failure.
    pub wanted: u64,
    /// Whether it came to its end.
    pub ending: Ending,
    pub(super) summary: String,
    pub(super) figures: Figures,
}

/// How an action has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Nothing is left to do.
    Done,
    /// It has changed the most for one action, 1,000,000 rows. More may match.
    AtLimit,
    /// It was told to stop. The rest stay as they are.
    Stopped,
    /// Some could not be changed. The text says why, and how many were.
    Failed(String),
}

/// The forms of `--json`, which scripts rely on.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Figures {
    Pass(Tally),
    Rows { done: u64, matched: u64 },
    Done { done: u64 },
    Schedule { changed: bool, schedule: Option<Box<ScheduleStatus>> },
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.figures.serialize(serializer)
    }
}
