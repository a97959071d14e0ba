//! What an operator can change. Rust, the command and the console all go through [`Action`].
//!
//! Each kind of thing has a file that says how it is picked, named, counted and changed:
//! `messages`, `rows`, `heads` and `schedules`. A new change to one of those goes into its file.
//! A new kind implements `Work`, and gets a variant here.

mod controls;
mod error;
mod heads;
mod messages;
mod report;
mod rows;
mod schedules;
mod steps;
mod work;

use std::collections::HashSet;
use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::json;
use surehop_outbox_relay::{Schedule, ScheduleChange};

use crate::Deployment;
use crate::internal::Groups;
pub use controls::{Controls, Progress};
pub use error::ActionError;
pub use heads::{HeadChange, Heads};
pub(crate) use messages::hash_in;
pub use messages::{MessageChange, Messages};
pub use report::{Ending, Report};
pub use rows::{RowChange, Rows};
pub(crate) use work::Reach;
use work::{Count, Work};

/// A change that an operator makes to a [`Deployment`]. It prints as what it does, such as
/// "Retry every parked row".
///
/// [`ask`](Self::ask) counts what it would take, and [`run`](Self::run) goes ahead without that.
///
/// ```no_run
/// use surehop::{Action, Controls, Deployment, Ending, Filter, MessageChange, Messages};
///
/// # async fn mend(deployment: Deployment) -> Result<(), Box<dyn std::error::Error>> {
/// let timed_out = Messages::in_queue("billing.dlq").matching(Filter::new().reason("timed out"));
/// let action = Action::Messages(timed_out, MessageChange::Replay);
/// let controls = Controls::new()
///     .pace("50/1s".parse()?)
///     .on_progress(|progress| println!("{} of {}", progress.seen, progress.total));
///
/// let question = action.ask(&deployment, &controls).await?;
/// println!("{question}?"); // Replay the 40 messages in billing.dlq that match the filter?
/// if question.count() <= 100 {
///     let report = question.run(&deployment, &controls).await?;
///     println!("{report}"); // replayed 40 of 45 in billing.dlq
///     assert_eq!(report.ending, Ending::Done);
/// }
/// # Ok(()) }
/// ```
///
/// Rows, held keys and schedules are changed in the same way:
///
/// ```
/// use surehop::{Action, HeadChange, Heads, RowChange, RowSearch, Rows, ScheduleChange};
///
/// let mut unroutable = RowSearch::default();
/// unroutable.filter.reason = Some("unroutable".into());
/// let retry = Action::Rows(Rows::Matching(unroutable), RowChange::Retry);
/// assert_eq!(retry.to_string(), "Retry every parked row with “unroutable” in the reason");
///
/// assert!(Action::Heads(Heads::One(42), HeadChange::Discard).destroys());
/// assert!(!Action::ChangeSchedule("report".into(), ScheduleChange::Pause).destroys());
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Action {
    /// Changes messages that wait in a queue, such as dead letters.
    Messages(Messages, MessageChange),
    /// Changes parked rows or timers of the outbox.
    Rows(Rows, RowChange),
    /// Changes the parked messages at the heads of held keys.
    Heads(Heads, HeadChange),
    /// Adds a schedule, or replaces the one of its name.
    SetSchedule(Box<Schedule>),
    /// Changes the schedule of this name.
    ChangeSchedule(String, ScheduleChange),
}

/// An [`Action`] with what it has counted. It prints as the action with that count, and serializes
/// as the report of a dry run.
#[derive(Debug, Clone)]
#[must_use]
pub struct Question {
    action: Action,
    count: Count,
}

impl Action {
    fn work(&self) -> Box<dyn Work + '_> {
        match self {
            Self::Messages(messages, change) => Box::new(messages::OnMessages { messages, change }),
            Self::Rows(rows, change) => Box::new(rows::OnRows { rows, change: *change }),
            Self::Heads(heads, change) => Box::new(heads::OnHeads { heads, change: *change }),
            Self::SetSchedule(schedule) => Box::new(schedules::Set(schedule)),
            Self::ChangeSchedule(name, change) => {
                Box::new(schedules::Change { name, change: *change })
            }
        }
    }

    /// Counts what it would take now, and changes nothing. To count messages, it looks into their
    /// queue.
    pub async fn ask(
        self,
        deployment: &Deployment,
        controls: &Controls,
    ) -> Result<Question, ActionError> {
        let count = self.work().count(deployment, controls).await?;
        Ok(Question { action: self, count })
    }

    /// Changes whatever it picks now. Check the report's [`ending`](Report::ending): an action
    /// that came only part of the way is no error.
    pub async fn run(
        &self,
        deployment: &Deployment,
        controls: &Controls,
    ) -> Result<Report, ActionError> {
        self.work().run(None, deployment, controls).await
    }

    /// Whether it deletes something.
    pub fn destroys(&self) -> bool {
        self.loss().is_some()
    }

    /// What to add to its words as a warning, such as " for good".
    #[doc(hidden)]
    pub fn loss(&self) -> Option<String> {
        self.work().loss()
    }

    pub(crate) fn verb(&self) -> &'static str {
        self.work().verb().imperative
    }

    pub(crate) fn reach(&self) -> Reach {
        self.work().reach()
    }

    /// The question about these rows or hashes of messages, for a caller that has counted them.
    pub(crate) fn question_about(self, ids: Vec<i64>) -> Question {
        Question { action: self, count: Count::of(ids) }
    }
}

impl Question {
    /// How many messages, rows or keys the action takes.
    pub fn count(&self) -> u64 {
        self.count.ids.len() as u64
    }

    /// What is asked about.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// Runs the action on what was counted. Whatever has arrived since then stays.
    pub async fn run(
        &self,
        deployment: &Deployment,
        controls: &Controls,
    ) -> Result<Report, ActionError> {
        self.action.work().run(Some(&self.count.ids), deployment, controls).await
    }

    /// Such as "would have retried 3 parked rows".
    #[doc(hidden)]
    pub fn as_dry_run(&self) -> String {
        let work = self.action.work();
        let of_look = if self.count.look.is_some() { &*self.count.remark } else { "" };
        format!("would have {} {}{of_look}", work.verb().past, work.object(Some(self.count())))
    }

    /// The reasons of the messages that were counted.
    #[doc(hidden)]
    pub fn groups(&self) -> Option<&Groups> {
        self.count.look.as_ref().map(|look| &look.groups)
    }

    /// Whether it counts nothing that `earlier` did not.
    #[doc(hidden)]
    pub fn is_within(&self, earlier: &Self) -> bool {
        let earlier_ids = HashSet::<_>::from_iter(earlier.ids());
        self.count() <= earlier.count() && self.ids().iter().all(|id| earlier_ids.contains(id))
    }

    pub(crate) fn ids(&self) -> &[i64] {
        &self.count.ids
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb(), self.work().object(None))
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = self.action.work().object(Some(self.count()));
        write!(f, "{} {object}{}", self.action.verb(), self.count.remark)
    }
}

impl Serialize for Question {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut report = json!({"dry_run": true, "matched": self.count()});
        if let Some(look) = &self.count.look {
            report["depth"] = json!(look.depth);
            report["without_time"] = json!(look.without_time);
            report["groups"] = json!(look.groups.largest_first());
        }
        report.serialize(serializer)
    }
}
