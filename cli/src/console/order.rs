//! What an operator asks the console to do.

use serde::{Deserialize, Serialize};
use surehop_outbox_relay::{Schedule, ScheduleChange};

use super::format::query;
use crate::internal::RowAction;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Action {
    Look,
    Replay,
    Drop,
    Retry,
    Discard,
    Cancel,
    Set,
    Pause,
    Resume,
    Run,
    Remove,
}

/// An action, and the messages or rows that it applies to.
///
/// An unknown field is refused: ignoring a misspelt one would apply the action to everything.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    pub action: Action,
    pub queue: Option<String>,
    pub message: Option<String>,
    pub row: Option<i64>,
    /// The row of a held key's head.
    pub held: Option<i64>,
    pub group: Option<String>,
    pub timer_key: Option<String>,
    pub despite_limit: Option<bool>,
    pub schedule: Option<String>,
    /// What `Set` writes. It comes from a form, never from a link.
    #[serde(skip)]
    pub definition: Option<Schedule>,
}

impl Action {
    pub fn on_rows(self) -> Option<RowAction> {
        match self {
            Self::Retry => Some(RowAction::Retry),
            Self::Discard => Some(RowAction::Discard),
            Self::Cancel => Some(RowAction::Cancel),
            _ => None,
        }
    }

    pub fn on_schedule(self) -> Option<ScheduleChange> {
        match self {
            Self::Pause => Some(ScheduleChange::Pause),
            Self::Resume => Some(ScheduleChange::Resume),
            Self::Run => Some(ScheduleChange::RunNow),
            Self::Remove => Some(ScheduleChange::Remove),
            _ => None,
        }
    }
}

impl Order {
    pub fn new(action: Action) -> Self {
        Self {
            action,
            queue: None,
            message: None,
            row: None,
            held: None,
            group: None,
            timer_key: None,
            despite_limit: None,
            schedule: None,
            definition: None,
        }
    }

    pub fn queue(self, queue: &str) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    pub fn message(self, fingerprint: &str) -> Self {
        Self { message: Some(fingerprint.into()), ..self }
    }

    pub fn row(self, id: &i64) -> Self {
        Self { row: Some(*id), ..self }
    }

    pub fn held(self, id: &i64) -> Self {
        Self { held: Some(*id), ..self }
    }

    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub fn timer_key(self, key: &str) -> Self {
        Self { timer_key: Some(key.into()), ..self }
    }

    pub fn schedule(self, name: &str) -> Self {
        Self { schedule: Some(name.into()), ..self }
    }

    pub fn destroys(&self) -> bool {
        matches!(self.action, Action::Drop | Action::Discard | Action::Cancel | Action::Remove)
    }

    pub fn is_look(&self) -> bool {
        self.action == Action::Look
    }

    pub fn is_single(&self) -> bool {
        self.row.is_some()
            || self.held.is_some()
            || self.message.is_some()
            || self.schedule.is_some()
    }

    pub fn needs_confirming(&self) -> bool {
        self.destroys() || self.changes_many() || self.action == Action::Run
    }

    fn changes_many(&self) -> bool {
        !self.is_single() && !self.is_look()
    }

    pub fn label(&self) -> String {
        let scope = if !self.changes_many() {
            ""
        } else if self.group.is_some() {
            " group"
        } else {
            " all"
        };
        format!("{:?}{scope}", self.action)
    }

    pub fn describe(&self) -> String {
        if let Some(name) = &self.schedule {
            return format!("{:?} the schedule “{name}”", self.action);
        }
        if let Some(row) = self.held {
            return format!("{:?} the message in row {row}, at the head of its key", self.action);
        }
        let queue = self.queue.as_deref().unwrap_or_default();
        let mut what = match (self.row, &self.message, self.action) {
            (_, _, Action::Look) => format!("into {queue}"),
            (Some(row), _, _) => format!("row {row}"),
            (_, Some(message), _) => format!("message {message} in {queue}"),
            (_, _, Action::Cancel) => "every timer".into(),
            (_, _, Action::Retry | Action::Discard) => "every parked row".into(),
            _ => format!("every dead letter in {queue}"),
        };
        if let Some(group) = &self.group {
            what += &format!(" with the reason “{group}”");
        }
        if let Some(key) = &self.timer_key {
            what += &format!(" with the key “{key}”");
        }
        format!("{:?} {what}", self.action)
    }

    /// The order as a query string. Forms also put it in their URL, because a browser would change
    /// the line ends in a form field.
    pub fn query(&self) -> String {
        query(self)
    }

    /// The link to the list that the order applies to, with `job` shown above that list.
    pub fn home(&self, job: Option<u64>) -> String {
        let path = match self.action {
            _ if self.held.is_some() => "/held",
            Action::Set | Action::Pause | Action::Resume | Action::Run | Action::Remove => {
                "/schedules"
            }
            Action::Cancel => "/timers",
            Action::Retry | Action::Discard => "/parked",
            Action::Look | Action::Replay | Action::Drop => "/dead-letters",
        };
        let fields = [("queue", self.queue.clone()), ("job", job.map(|id| id.to_string()))];
        format!("{path}{}", query(&fields))
    }

    /// A look changes nothing, unless it goes ahead despite a delivery limit.
    pub fn is_read_only(&self) -> bool {
        self.is_look() && self.despite_limit.is_none()
    }

    /// An action on rows names no queue or message. One on a queue names it, and no row or timer.
    pub fn is_well_formed(&self) -> bool {
        let is_for_schedules = self.action == Action::Set || self.action.on_schedule().is_some();
        if is_for_schedules || self.schedule.is_some() {
            let only_named =
                self.schedule.as_ref().map(|name| Self::new(self.action).schedule(name));
            return is_for_schedules
                && only_named.is_some_and(|order| order.query() == self.query());
        }
        if let Some(row) = &self.held {
            let names_nothing_else = self.query() == Self::new(self.action).held(row).query();
            return names_nothing_else && matches!(self.action, Action::Replay | Action::Discard);
        }
        match self.action.on_rows() {
            Some(_) => self.queue.is_none() && self.message.is_none(),
            None => self.queue.is_some() && self.row.is_none() && self.timer_key.is_none(),
        }
    }
}
