//! A look or an action that the console has accepted.

use askama::Template;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::format::{local, with_field};
use crate::Progress;
use crate::internal::number;

/// It renders as a banner, and is a line of the record.
#[derive(Clone, Default, Template, Serialize, Deserialize)]
#[template(path = "job.html")]
pub(super) struct Job {
    #[serde(rename = "job")]
    pub id: i64,
    pub what: String,
    pub who: String,
    pub started_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    pub progress: Progress,
    /// `None` while it waits or runs.
    pub outcome: Option<Outcome>,
    pub queue: Option<String>,
    /// The list that it applies to.
    pub home: String,
    /// That of the link that started it.
    pub identity: Option<String>,
    /// Such a job is not recorded.
    #[serde(skip)]
    pub changes_nothing: bool,
    #[serde(skip)]
    pub insist: Option<Insist>,
    #[serde(skip)]
    pub stop: CancellationToken,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Done(String),
    Stopped(String),
    Failed(String),
}

/// The button for an operator who accepts the risk that has stopped a job.
#[derive(Clone)]
pub(super) struct Insist {
    pub label: String,
    pub query: String,
    pub pace: Option<u32>,
}

impl Job {
    /// To its list, with its banner above that.
    pub fn link(&self) -> String {
        with_field(local(&self.home).unwrap_or("/"), "job", self.id)
    }

    /// Whether `new` need not run: its button has started this job, or this is the same look and
    /// is still under way.
    pub fn stands_for(&self, new: &Self) -> bool {
        let has_same_button = new.identity.is_some() && self.identity == new.identity;
        let is_same_look = self.changes_nothing
            && new.changes_nothing
            && self.what == new.what
            && self.home == new.home;
        has_same_button || (is_same_look && self.outcome.is_none())
    }
}
