use chrono::{DateTime, SecondsFormat, Utc};

use crate::Message;

const PREFIX: &str = "schedule:";
const EXTRA: &str = "+extra";

/// One run of a schedule. Its message has the id `schedule:NAME@INSTANT~ORIGIN`, where the origin tells
/// it from a schedule of that name in another outbox. The id of an extra run ends in `+extra`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occurrence {
    /// The schedule's name.
    pub schedule: String,
    /// When it was due, however late it came.
    pub at: DateTime<Utc>,
    /// Whether someone asked for it, outside the schedule's own times.
    pub is_extra: bool,
}

impl Occurrence {
    /// The occurrence that `message` stands for, if a schedule sent it.
    pub fn of(message: &Message) -> Option<Self> {
        let (schedule, rest) = message.id.strip_prefix(PREFIX)?.rsplit_once('@')?;
        let at = rest.trim_end_matches(EXTRA).split('~').next()?.parse().ok()?;
        Some(Self { schedule: schedule.to_owned(), at, is_extra: rest.ends_with(EXTRA) })
    }

    /// What follows the `@` in its id.
    #[doc(hidden)]
    pub fn id_ending(at: DateTime<Utc>, origin: u32, is_extra: bool) -> String {
        let instant = at.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        format!("{instant}~{origin:08x}{}", if is_extra { EXTRA } else { "" })
    }
}
