//! What an operator asks for, and the page that asks whether they mean it.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::page::{Frame, Page, Refusal, query, render};
use super::{App, Shared};
use crate::internal::RowAction;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Action {
    Look,
    Replay,
    Drop,
    Retry,
    Discard,
    Cancel,
}

/// An unknown field is refused, as a misspelt one would widen the order to all.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    pub action: Action,
    pub queue: Option<String>,
    pub message: Option<String>,
    pub row: Option<i64>,
    pub group: Option<String>,
    pub timer_key: Option<String>,
    pub despite_limit: Option<bool>,
}

impl Action {
    pub fn on_rows(self) -> Option<RowAction> {
        match self {
            Self::Retry => Some(RowAction::Retry),
            Self::Discard => Some(RowAction::Discard),
            Self::Cancel => Some(RowAction::Cancel),
            Self::Look | Self::Replay | Self::Drop => None,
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
            group: None,
            timer_key: None,
            despite_limit: None,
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

    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub fn timer_key(self, key: &str) -> Self {
        Self { timer_key: Some(key.into()), ..self }
    }

    pub fn destroys(&self) -> bool {
        matches!(self.action, Action::Drop | Action::Discard | Action::Cancel)
    }

    pub fn is_look(&self) -> bool {
        self.action == Action::Look
    }

    pub fn is_single(&self) -> bool {
        self.row.is_some() || self.message.is_some()
    }

    pub fn needs_confirming(&self) -> bool {
        self.destroys() || !self.is_single() && !self.is_look()
    }

    pub fn label(&self) -> String {
        let many = if self.group.is_some() { " group" } else { " all" };
        format!("{:?}{}", self.action, if self.is_single() || self.is_look() { "" } else { many })
    }

    pub fn describe(&self) -> String {
        let queue = self.queue.as_deref().unwrap_or_default();
        let mut what = match (self.row, &self.message, self.action) {
            (_, _, Action::Look) => format!("into {queue}"),
            (Some(row), _, _) => format!("row {row}"),
            (_, Some(message), _) => format!("message {message} in {queue}"),
            (_, _, Action::Cancel) => "every timer".into(),
            (_, _, Action::Retry | Action::Discard) => "every parked row".into(),
            (_, _, Action::Replay | Action::Drop) => format!("every dead letter in {queue}"),
        };
        what.extend(self.group.iter().map(|group| format!(" with the reason “{group}”")));
        what.extend(self.timer_key.iter().map(|key| format!(" with the key “{key}”")));
        format!("{:?} {what}", self.action)
    }

    /// As a query. A form sends it this way too, as a browser would change line ends in a field.
    pub fn query(&self) -> String {
        query(self)
    }

    /// The list that it belongs to, showing `job`.
    pub fn home(&self, job: Option<u64>) -> String {
        let path = match self.action {
            Action::Cancel => "/timers",
            Action::Retry | Action::Discard => "/parked",
            Action::Look | Action::Replay | Action::Drop => "/dead-letters",
        };
        path.to_owned()
            + &query(&[("queue", self.queue.clone()), ("job", job.map(|id| id.to_string()))])
    }

    pub fn check(&self, shared: &Shared) -> Result<(), Refusal> {
        if shared.console.read_only && (!self.is_look() || self.despite_limit.is_some()) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "This console is read-only."));
        }
        let fits = match self.action.on_rows() {
            Some(_) => self.queue.is_none() && self.message.is_none(),
            None => self.queue.is_some() && self.row.is_none() && self.timer_key.is_none(),
        };
        fits.then_some(()).ok_or_else(|| {
            Refusal::new(StatusCode::BAD_REQUEST, "The action does not fit what it names.")
        })
    }
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    order: Order,
}

pub(super) async fn confirm(State(shared): App, Query(order): Query<Order>) -> Page {
    order.check(&shared)?;
    render(&Confirm { frame: shared.frame("Are you sure?", "", None), order })
}
