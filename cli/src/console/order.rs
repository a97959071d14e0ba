//! What an operator asks the console to do.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use surehop_outbox_relay::{Schedule, ScheduleChange};

use super::format::query;
use super::page::Refusal;
use super::params::{local, parse};
use super::search::Search;
use super::view::View;
use crate::internal::RowAction;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Action {
    #[default]
    Look,
    Download,
    Replay,
    Edit,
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
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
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
    /// The ticked fingerprints or rows, with commas between them.
    pub picked: Option<String>,
    pub search: Option<String>,
    pub header: Option<String>,
    pub from: Option<String>,
    pub until: Option<String>,
    /// The page whose messages a look must keep.
    pub page: Option<u32>,
    /// New on each page, so that an order that is sent again is known for the same one.
    pub once: Option<String>,
    /// The list that it came from.
    pub back: Option<String>,
    // These come from a form, never from a link.
    /// What `Set` writes.
    #[serde(skip)]
    pub definition: Option<Schedule>,
    /// What `Edit` sends.
    #[serde(skip)]
    pub body: Option<String>,
    /// The most in a second.
    #[serde(skip)]
    pub pace: Option<u32>,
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
        Self { action, ..Self::default() }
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

    /// Applies it to what will be ticked.
    pub fn ticked(self) -> Self {
        Self { picked: Some(String::new()), ..self }
    }

    /// Narrows it to what a list shows.
    pub fn within(self, view: &View) -> Self {
        let View { queue, group, search, header, from, until, page, .. } = view.clone();
        let page = page.filter(|_| self.is_look());
        Self { queue, group, search, header, from, until, page, ..self }
    }

    pub fn search(&self) -> Search {
        Search::new([&self.search, &self.header, &self.from, &self.until])
    }

    /// The rows, or the hashes of the messages, that were ticked. `None` if one is unreadable.
    pub fn picks(&self) -> Option<Vec<i64>> {
        let picks = self.picked.as_ref()?.split(',').filter(|pick| !pick.is_empty());
        picks
            .map(|pick| if self.queue.is_some() { hash_in(pick) } else { pick.parse().ok() })
            .collect()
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

    /// Whether it applies to whatever matches, which may be more by the time that it runs.
    pub fn is_open_ended(&self) -> bool {
        self.changes_many() && self.picked.is_none()
    }

    pub fn needs_confirming(&self) -> bool {
        self.destroys() || self.changes_many() || self.action == Action::Run
    }

    pub fn takes_a_pace(&self) -> bool {
        self.changes_many() && !self.destroys()
    }

    fn changes_many(&self) -> bool {
        !self.is_single() && !matches!(self.action, Action::Look | Action::Download)
    }

    /// The order as a query string. Forms also put it in their URL, because a browser would change
    /// the line ends in a form field.
    pub fn query(&self) -> String {
        query(self)
    }

    /// The same for each time that one button is sent.
    pub fn identity(&self) -> Option<String> {
        self.once.as_ref().map(|_| Self { back: None, ..self.clone() }.query())
    }

    /// The link to the list that the order applies to.
    pub fn home(&self) -> String {
        if let Some(back) = self.back.as_deref().and_then(local) {
            return back.to_owned();
        }
        match (&self.queue, self.action) {
            (Some(queue), _) => format!("/dead-letters{}", query(&[("queue", queue)])),
            _ if self.held.is_some() => "/held".into(),
            _ if self.schedule.is_some() => "/schedules".into(),
            (None, Action::Cancel) => "/timers".into(),
            (None, _) => "/parked".into(),
        }
    }

    /// A look changes nothing, unless it goes ahead despite a delivery limit.
    pub fn is_read_only(&self) -> bool {
        matches!(self.action, Action::Look | Action::Download) && self.despite_limit.is_none()
    }

    /// Whether the action heeds all that the order names.
    pub fn is_well_formed(&self) -> bool {
        let names_only =
            |bare: Self| Self { once: None, back: None, ..self.clone() }.query() == bare.query();
        let is_for_schedules = self.action == Action::Set || self.action.on_schedule().is_some();
        if let Some(name) = &self.schedule {
            return is_for_schedules && names_only(Self::new(self.action).schedule(name));
        }
        if let Some(row) = &self.held {
            let fits = matches!(self.action, Action::Replay | Action::Discard | Action::Download);
            return fits && names_only(Self::new(self.action).held(row));
        }
        if self.picked.is_some() {
            let bare = Self {
                queue: self.queue.clone(),
                picked: self.picked.clone(),
                despite_limit: self.despite_limit,
                ..Self::new(self.action)
            };
            if !names_only(bare) || self.picks().is_none() || self.is_look() {
                return false;
            }
        }
        let search = self.search();
        let is_for_rows = self.action.on_rows().is_some()
            || (self.action == Action::Download && self.queue.is_none());
        let fits = if is_for_rows {
            self.queue.is_none() && self.message.is_none() && search.is_only_text()
        } else {
            self.queue.is_some() && self.row.is_none() && self.timer_key.is_none()
        };
        fits && !is_for_schedules
            && (search.is_empty() || !self.is_single())
            && (self.action != Action::Edit || self.message.is_some())
    }
}

/// The hash that a fingerprint stands for.
pub(super) fn hash_in(fingerprint: &str) -> Option<i64> {
    u64::from_str_radix(fingerprint.strip_prefix('@')?, 16).ok().map(u64::cast_signed)
}

impl<S: Sync> FromRequestParts<S> for Order {
    type Rejection = Refusal;

    /// A browser sends a `pick` for each box that is ticked.
    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let mut fields: Vec<(String, String)> = parse(request.uri.query().unwrap_or_default())?;
        let picks =
            Vec::from_iter(fields.extract_if(.., |(name, _)| name == "pick").map(|(_, pick)| pick));
        let mut order: Self = parse(&query(&fields)[1..])?;
        if !picks.is_empty() {
            order.picked = Some(picks.join(","));
        }
        Ok(order)
    }
}
