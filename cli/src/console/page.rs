//! What all pages share: their frame, their errors, and the page for one message or row.

use std::sync::Arc;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use surehop_migrations::internal::Fault;
use surehop_outbox_relay::DatabaseError;

use super::jobs::{Job, Jobs};
use super::order::Order;
use crate::internal::Detail;

pub(super) type Page = Result<Html<String>, Refusal>;

pub(super) fn render(template: &impl Template) -> Page {
    template
        .render()
        .map(Html)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

/// A database that was not migrated for a feature has nothing of it.
pub(super) fn or_none<T>(list: Result<Vec<T>, DatabaseError>) -> Result<Vec<T>, DatabaseError> {
    match list {
        Err(error) if error.fault() == Some(Fault::MissingTable) => Ok(Vec::new()),
        other => other,
    }
}

/// What surrounds the content of a page.
pub(super) struct Frame {
    pub title: String,
    /// The path of the tab that is current.
    pub tab: &'static str,
    pub read_only: bool,
    /// The job whose progress or outcome is shown above the content.
    pub job: Option<Job>,
}

impl Frame {
    pub fn bare(title: &str) -> Self {
        Self { title: title.into(), tab: "", read_only: false, job: None }
    }
}

/// Makes the frame of each page.
#[derive(Clone)]
pub(super) struct Layout {
    pub read_only: bool,
    pub jobs: Arc<Jobs>,
}

impl Layout {
    pub fn frame(&self, title: impl Into<String>, tab: &'static str, job: Option<u64>) -> Frame {
        Frame {
            title: title.into(),
            tab,
            read_only: self.read_only,
            job: job.and_then(|id| self.jobs.get(id)),
        }
    }
}

/// An error page.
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

#[derive(Template)]
#[template(path = "detail.html")]
pub(super) struct DetailPage {
    pub frame: Frame,
    pub back: String,
    pub detail: Detail,
    pub orders: Vec<Order>,
}
