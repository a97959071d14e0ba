//! What a schedule is. `outbox::schedules` stores one, and the relay runs it.

mod timing;

use std::str::FromStr;

use surehop_core::internal::Limits;
use surehop_core::{InvalidMessage, Message};

pub use timing::Timing;

/// It leaves room in a message id for the instant.
const LONGEST_NAME: usize = 200;
const MOST_CAUGHT_UP: u32 = 1000;

/// A message that the relay enqueues again and again. [`Occurrence::of`](crate::Occurrence::of)
/// tells its handler which run it is.
///
/// ```
/// # use surehop_producer::{Message, Schedule, Timing};
/// let nightly = Timing::cron("30 2 * * *", "Europe/Berlin")?;
/// let report = Schedule::new("report", nightly, Message::bytes("sales").to_queue("reports"));
/// # Ok::<(), surehop_producer::InvalidMessage>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Schedule {
    pub(crate) name: String,
    pub(crate) timing: Timing,
    pub(crate) message: Message,
    pub(crate) catch_up: CatchUp,
}

/// Which of the occurrences that fell into a downtime are sent after it. A handover between relays
/// is no downtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum CatchUp {
    /// None of them.
    Skip,
    /// The last one.
    #[default]
    Last,
    /// The last so many, oldest first. At most 1,000.
    UpTo(u32),
}

/// What can be done to a schedule, other than setting it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScheduleChange {
    /// Sends nothing until it is resumed.
    Pause,
    /// Goes on from now. What fell into the pause is not caught up.
    Resume,
    /// Sends one extra message, also while it is paused. Its own times stay.
    RunNow,
    /// Deletes it. An occurrence that is in the outbox already is still sent.
    Remove,
}

impl Schedule {
    /// `name` has up to 200 bytes. The message's id is not used.
    pub fn new(name: impl Into<String>, timing: Timing, message: Message) -> Self {
        Self { name: name.into(), timing, message, catch_up: CatchUp::default() }
    }

    /// Default: [`CatchUp::Last`].
    pub fn catch_up(mut self, catch_up: CatchUp) -> Self {
        self.catch_up = catch_up;
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn timing(&self) -> &Timing {
        &self.timing
    }

    #[doc(hidden)]
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Checks all but the size of the body, whose limit is the outbox's.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), InvalidMessage> {
        check_schedule_name(&self.name)?;
        if self.message.due.is_some() || self.message.timer_key.is_some() {
            let problem = "a schedule's message can have no delay or timer key of its own";
            return Err(InvalidMessage::new("delay", problem));
        }
        if self.catch_up.most() > MOST_CAUGHT_UP {
            let problem = format!("it is over the limit of {MOST_CAUGHT_UP} occurrences");
            return Err(InvalidMessage::new("catch-up", problem));
        }
        Limits { body: usize::MAX, ..Limits::DEFAULT }.check(&self.message).map(drop)
    }
}

/// Reads `skip`, `last` or a number.
impl FromStr for CatchUp {
    type Err = InvalidMessage;

    fn from_str(text: &str) -> Result<Self, InvalidMessage> {
        match &*text.trim().to_ascii_lowercase() {
            "skip" | "none" => Ok(Self::Skip),
            "last" => Ok(Self::Last),
            count => count.parse().map(Self::UpTo).map_err(|_| {
                InvalidMessage::new("catch-up", format!("{text:?} is not skip, last or a number"))
            }),
        }
    }
}

impl CatchUp {
    pub(crate) fn most(self) -> u32 {
        match self {
            Self::Skip => 0,
            Self::Last => 1,
            Self::UpTo(most) => most,
        }
    }
}

pub(crate) fn check_schedule_name(name: &str) -> Result<(), InvalidMessage> {
    const FIELD: &str = "schedule name";
    if name.len() > LONGEST_NAME {
        return Err(InvalidMessage::too_large(FIELD, name.len(), LONGEST_NAME));
    }
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err(InvalidMessage::new(FIELD, "it is blank, or holds a control character"));
    }
    Ok(())
}
