//! What an operator has typed to narrow a list.

use axum::http::StatusCode;
use chrono::{DateTime, NaiveDateTime, Utc};
use surehop_consumer::Filter;

use super::page::Refusal;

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
    pub fn new(parts: [&Option<String>; 4]) -> Self {
        let [text, header, from, until] =
            parts.map(|part| part.as_deref().unwrap_or_default().trim().to_owned());
        Self { text, header, from, until }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_only_text(&self) -> bool {
        self.header.is_empty() && self.from.is_empty() && self.until.is_empty()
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
        filter = instant(&self.from)?.into_iter().fold(filter, Filter::since);
        Ok(instant(&self.until)?.into_iter().fold(filter, Filter::before))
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
