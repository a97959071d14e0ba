//! What an operator has typed to narrow a list.

use axum::http::StatusCode;
use chrono::{DateTime, NaiveDateTime, Utc};
use surehop_consumer::Filter;

use super::refusal::Refusal;
use crate::{Messages, RowSearch};

/// Each part is empty if it is not used.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Search {
    pub text: String,
    /// `NAME=VALUE`.
    pub header: String,
    /// In UTC, as a browser's field for a time writes it.
    pub from: String,
    pub until: String,
}

impl Search {
    pub fn new(parts: [Option<&str>; 4]) -> Self {
        let [text, header, from, until] =
            parts.map(|part| part.unwrap_or_default().trim().to_owned());
        Self { text, header, from, until }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_only_text(&self) -> bool {
        self.header.is_empty() && self.from.is_empty() && self.until.is_empty()
    }

    /// The messages of a queue that it picks, perhaps in one group only.
    pub fn messages_in(&self, queue: &str, group: Option<&str>) -> Result<Messages, Refusal> {
        let mut filter = self.filter()?;
        let mut words = self.in_words();
        if let Some(group) = group {
            filter = filter.group(group);
            words = format!(" with the reason “{group}”{words}");
        }
        Ok(listed_in(queue).matching(filter).described_as(words))
    }

    /// Rows are searched by its text alone.
    pub fn rows(&self) -> RowSearch {
        let mentions = Some(self.text.clone()).filter(|text| !text.is_empty());
        RowSearch { mentions, ..RowSearch::default() }
    }

    pub fn filter(&self) -> Result<Filter, Refusal> {
        let mut filter = Filter::new();
        if !self.text.is_empty() {
            filter = filter.mentions(&self.text);
        }
        if !self.header.is_empty() {
            let unreadable =
                || Refusal::new(StatusCode::BAD_REQUEST, "Give the header as NAME=VALUE.");
            let (name, value) = self.header.split_once('=').ok_or_else(unreadable)?;
            filter = filter.header(name.trim(), value.trim());
        }
        if let Some(time) = instant(&self.from)? {
            filter = filter.since(time);
        }
        if let Some(time) = instant(&self.until)? {
            filter = filter.before(time);
        }
        Ok(filter)
    }

    /// Such as ` mentioning “order 7”`.
    pub fn in_words(&self) -> String {
        let parts = [
            (" mentioning “", &self.text, "”"),
            (" with the header “", &self.header, "”"),
            (" from ", &self.from, " UTC"),
            (" before ", &self.until, " UTC"),
        ];
        let used = parts.into_iter().filter(|(_, part, _)| !part.is_empty());
        used.flat_map(|(before, part, after)| [before, part, after]).collect()
    }
}

/// All the messages of a queue, under the name that its list gives them.
pub(super) fn listed_in(queue: &str) -> Messages {
    Messages::in_queue(queue).called(if queue.ends_with(".dlq") {
        "dead letter"
    } else {
        "message"
    })
}

fn instant(text: &str) -> Result<Option<DateTime<Utc>>, Refusal> {
    if text.is_empty() {
        return Ok(None);
    }
    let time = text.parse().or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M"));
    let unreadable = |_| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("“{text}” is no time. Write it as 2030-01-31T02:30, in UTC."),
        )
    };
    Ok(Some(time.map_err(unreadable)?.and_utc()))
}
