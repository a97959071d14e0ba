//! The query of a button's link. `intent` says what it means.

use std::collections::BTreeMap;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

use super::format::{local, query, with_field};
use super::params::{damaged, parse};
use super::refusal::Refusal;
use super::search::Search;
use super::view::View;

/// The value of `action=`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Verb {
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

/// A link lists its fields in this order. Keep it, as the record knows a job by its link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    Queue,
    Message,
    Row,
    /// The row of a held key's head.
    Held,
    Group,
    TimerKey,
    DespiteLimit,
    Schedule,
    /// The ticked fingerprints or rows, with commas between them.
    Picked,
    Search,
    Header,
    From,
    Until,
    /// The page whose messages a look must keep.
    Page,
    /// New on each page, so that a link that is sent again is known for the same one.
    Once,
    /// The list that it came from.
    Back,
}

pub(super) const SEARCH_FIELDS: [Field; 4] =
    [Field::Search, Field::Header, Field::From, Field::Until];

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub verb: Verb,
    pub fields: BTreeMap<Field, String>,
}

impl Link {
    pub fn to(verb: Verb) -> Self {
        Self { verb, fields: BTreeMap::new() }
    }

    pub fn with(mut self, field: Field, value: impl ToString) -> Self {
        self.fields.insert(field, value.to_string());
        self
    }

    /// Leaves a value that it has.
    pub fn or_with(mut self, field: Field, value: &str) -> Self {
        self.fields.entry(field).or_insert_with(|| value.to_owned());
        self
    }

    pub fn without(mut self, field: Field) -> Self {
        self.fields.remove(&field);
        self
    }

    /// Applies it to what a list shows.
    pub fn within(mut self, view: &View) -> Self {
        let page = view.page.filter(|_| self.verb == Verb::Look).map(|page| page.to_string());
        for (field, value) in [
            (Field::Queue, &view.queue),
            (Field::Group, &view.group),
            (Field::Search, &view.search),
            (Field::Header, &view.header),
            (Field::From, &view.from),
            (Field::Until, &view.until),
            (Field::Page, &page),
        ] {
            self.fields.extend(value.clone().map(|value| (field, value)));
        }
        self
    }

    /// Applies it to what will be ticked in a list.
    pub fn ticked_in(mut self, view: &View) -> Self {
        self.fields.extend(view.queue.clone().map(|queue| (Field::Queue, queue)));
        self.with(Field::Picked, "")
    }

    pub fn get(&self, field: Field) -> Option<&str> {
        self.fields.get(&field).map(String::as_str)
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains_key(&field)
    }

    pub fn search(&self) -> Search {
        Search::new(SEARCH_FIELDS.map(|field| self.get(field)))
    }

    /// The fingerprints or rows, if it applies to those that are ticked.
    pub fn picks(&self) -> Option<Vec<&str>> {
        Some(self.get(Field::Picked)?.split(',').filter(|pick| !pick.is_empty()).collect())
    }

    pub fn is_despite_limit(&self) -> bool {
        self.get(Field::DespiteLimit) == Some("true")
    }

    /// A look changes nothing, unless it goes ahead despite a delivery limit.
    pub fn is_read_only(&self) -> bool {
        matches!(self.verb, Verb::Look | Verb::Download) && !self.has(Field::DespiteLimit)
    }

    /// With its `?`. Forms also put it in their URL, because a browser would change the line ends
    /// in a form field.
    pub fn query(&self) -> String {
        let verb = query(&[("action", self.verb)]);
        let fields = serde_urlencoded::to_string(&self.fields).unwrap_or_default();
        if fields.is_empty() { verb } else { format!("{verb}&{fields}") }
    }

    /// The same for each time that one button is sent.
    pub fn identity(&self) -> Option<String> {
        self.has(Field::Once).then(|| self.clone().without(Field::Back).query())
    }

    /// The list that it applies to.
    pub fn home(&self) -> String {
        if let Some(back) = self.get(Field::Back).and_then(local) {
            return back.to_owned();
        }
        match self.get(Field::Queue) {
            Some(queue) => link_to_queue(queue),
            None if self.has(Field::Held) => "/held".into(),
            None if self.has(Field::Schedule) => "/schedules".into(),
            None if self.verb == Verb::Cancel => "/timers".into(),
            None => "/parked".into(),
        }
    }

    /// An unknown field is refused: to ignore a misspelt one would apply the action to everything.
    fn read(query: &str) -> Result<Self, Refusal> {
        let mut verbs = Vec::new();
        let mut picks = Vec::new();
        let mut fields = BTreeMap::new();
        for (name, value) in parse::<Vec<(String, String)>>(query)? {
            match name.as_str() {
                "action" => verbs.push(variant_named(value)?),
                // A browser sends one for each box that is ticked.
                "pick" => picks.push(value),
                _ => {
                    if fields.insert(variant_named(name.clone())?, value).is_some() {
                        return Err(damaged(format!("it has `{name}` twice")));
                    }
                }
            }
        }
        if !picks.is_empty() {
            fields.insert(Field::Picked, picks.join(","));
        }
        match verbs[..] {
            [verb] => Ok(Self { verb, fields }),
            _ => Err(damaged("it needs one `action`")),
        }
    }
}

fn variant_named<'de, T: Deserialize<'de>>(name: String) -> Result<T, Refusal> {
    T::deserialize(name.into_deserializer()).map_err(|error: Error| damaged(error))
}

pub(super) fn link_to_queue(queue: &str) -> String {
    with_field("/dead-letters", "queue", queue)
}

/// The refusal of a link whose verb and fields do not go together.
pub(super) fn misfit() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "The action does not fit what it names.")
}

impl<S: Sync> FromRequestParts<S> for Link {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Self::read(request.uri.query().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_has_the_identity_that_the_record_has_stored() {
        let link = Link::read("once=1&back=%2F&queue=billing.dlq&action=Replay").unwrap();
        assert_eq!(link.identity().unwrap(), "?action=Replay&queue=billing.dlq&once=1");
    }

    #[test]
    fn a_field_that_is_unknown_or_repeated_is_refused() {
        for query in ["row=1", "action=Drop&mesage=1", "action=Retry&row=1&row=2", "action=drop"] {
            assert!(Link::read(query).is_err(), "{query}");
        }
    }
}
