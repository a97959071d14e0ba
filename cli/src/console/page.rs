//! What all pages share: their frame, their errors, and the search and paging of a list.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use serde::{Deserialize, Serialize};
use surehop_outbox_relay::DatabaseError;

use super::Shared;
use super::jobs::Job;
use super::order::Order;
use crate::internal::Detail;

pub(super) const PAGE_SIZE: usize = 25;

pub(super) type Page = Result<Html<String>, Refusal>;

pub(super) fn render(template: &impl Template) -> Page {
    template
        .render()
        .map(Html)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

pub(super) struct Frame {
    pub title: String,
    /// The path of the tab that is current.
    pub tab: &'static str,
    pub read_only: bool,
    pub job: Option<Job>,
}

impl Frame {
    pub fn bare(title: &str) -> Self {
        Self { title: title.into(), tab: "", read_only: false, job: None }
    }
}

impl Shared {
    pub(super) fn frame(
        &self,
        title: impl Into<String>,
        tab: &'static str,
        job: Option<u64>,
    ) -> Frame {
        Frame {
            title: title.into(),
            tab,
            read_only: self.console.read_only,
            job: job.and_then(|id| self.jobs.get(id)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Refusal {
    status: StatusCode,
    text: String,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    frame: Frame,
    text: &'a str,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl ToString) -> Self {
        Self { status, text: text.to_string() }
    }

    pub fn missing(text: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }
}

impl From<DatabaseError> for Refusal {
    fn from(error: DatabaseError) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("The database failed: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let page = RefusalPage {
            frame: Frame::bare(self.status.canonical_reason().unwrap_or("Error")),
            text: &self.text,
        };
        (self.status, Html(page.render().unwrap_or_default())).into_response()
    }
}

/// The query of a list.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct View {
    pub queue: Option<String>,
    pub group: Option<String>,
    pub search: Option<String>,
    pub page: Option<u32>,
    #[serde(skip_serializing)]
    pub job: Option<u64>,
}

impl View {
    pub fn text(&self) -> &str {
        self.search.as_deref().unwrap_or_default().trim()
    }

    pub fn matches<'a>(&self, group: &str, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let wanted = self.text().to_lowercase();
        self.group.as_ref().is_none_or(|own| own == group)
            && (wanted.is_empty()
                || texts.into_iter().any(|text| text.to_lowercase().contains(&wanted)))
    }

    /// The places in the list that this page shows.
    pub fn places(&self) -> std::ops::Range<usize> {
        let first = self.page.unwrap_or(0) as usize * PAGE_SIZE;
        first..first + PAGE_SIZE
    }

    pub fn previous(&self) -> Option<String> {
        Some(query(&Self { page: Some(self.page?.checked_sub(1)?), ..self.clone() }))
    }

    pub fn next(&self, matches: &usize) -> Option<String> {
        let page = self.page.unwrap_or(0).checked_add(1).filter(|_| self.places().end < *matches);
        page.map(|page| query(&Self { page: Some(page), ..self.clone() }))
    }

    pub fn of_group(&self, group: &str) -> String {
        query(&Self { queue: self.queue.clone(), group: Some(group.into()), ..Self::default() })
    }

    pub fn unfiltered(&self) -> String {
        query(&Self { queue: self.queue.clone(), ..Self::default() })
    }
}

pub(super) fn query(fields: &impl Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(fields).unwrap_or_default())
}

#[derive(Template)]
#[template(path = "detail.html")]
pub(super) struct DetailPage {
    pub frame: Frame,
    pub back: String,
    pub detail: Detail,
    pub orders: Vec<Order>,
}

/// `12,345`.
pub(super) fn number(value: impl ToString) -> String {
    indicatif::HumanCount(value.to_string().parse().unwrap_or_default()).to_string()
}
