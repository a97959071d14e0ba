//! What all pages share: their frame, their errors, and the page for one message or row.

use std::convert::Infallible;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRef, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use surehop_consumer::AdminError;
use surehop_migrations::internal::Fault;
use surehop_outbox_relay::DatabaseError;

use super::format::{query, random_id, with_field};
use super::guard::Visitor;
use super::jobs::Job;
use super::order::{Action, Order};
use super::params::{local, parse};
use super::runner::Runner;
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

/// What surrounds the content of a page. A handler extracts it, and gives it a title.
#[derive(Default)]
pub(super) struct Frame {
    pub title: String,
    /// The path of the tab that is current.
    pub tab: &'static str,
    pub read_only: bool,
    pub visitor: Visitor,
    /// The job whose progress or outcome is shown above the content.
    pub job: Option<Job>,
    /// The page's own link, without the job.
    pub here: String,
    /// The list that it was reached from, if it says so.
    came_from: Option<String>,
    /// The list to which its orders lead back.
    pub back: String,
    pub once: String,
    /// What is in the box for finding a message.
    pub sought: String,
}

impl Frame {
    pub fn bare(title: &str) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn titled(self, title: impl Into<String>, tab: &'static str) -> Self {
        Self { title: title.into(), tab, ..self }
    }

    /// For a page that shows one entry of `list`.
    pub fn below(self, list: String) -> Self {
        Self { back: self.came_from.clone().unwrap_or(list), ..self }
    }

    /// `order`, as this page gives it.
    pub fn own(&self, order: &Order) -> Order {
        Order {
            once: Some(self.once.clone()),
            back: local(&self.back).map(str::to_owned),
            ..order.clone()
        }
    }

    /// Where the button for `order` leads.
    pub fn target(&self, order: &Order) -> String {
        let path = match order.action {
            Action::Download => return format!("/download{}", order.query()),
            Action::Edit => "/edit",
            _ if order.needs_confirming() => "/confirm",
            _ => "/act",
        };
        format!("{path}{}", self.own(order).query())
    }

    /// A link to an entry of this list, from which "back" keeps the search.
    pub fn entry(&self, link: &str) -> String {
        local(&self.back).map_or_else(|| link.to_owned(), |back| with_field(link, "back", back))
    }
}

impl<S: Sync> FromRequestParts<S> for Frame
where
    Arc<Runner>: FromRef<S>,
{
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let runner = Arc::<Runner>::from_ref(state);
        let mut fields: Vec<(String, String)> =
            parse(request.uri.query().unwrap_or_default()).unwrap_or_default();
        let mut take = |wanted| {
            fields.extract_if(.., |(name, _)| name == wanted).map(|(_, value)| value).last()
        };
        let job = take("job").and_then(|id| runner.jobs.get(id.parse().ok()?));
        let came_from = take("back").filter(|link| local(link).is_some());
        let here = format!("{}{}", request.uri.path(), query(&fields).trim_end_matches('?'));
        Ok(Self {
            read_only: runner.read_only,
            visitor: request.extensions.get().cloned().unwrap_or_default(),
            job,
            came_from,
            back: here.clone(),
            here,
            once: random_id(),
            ..Self::default()
        })
    }
}

/// An error page.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Refusal {
    status: StatusCode,
    text: String,
    way_back: Option<String>,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    frame: Frame,
    text: &'a str,
    way_back: Option<&'a str>,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl ToString) -> Self {
        Self { status, text: text.to_string(), way_back: None }
    }

    pub fn with_way_back(self, link: String) -> Self {
        Self { way_back: Some(link), ..self }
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

impl From<AdminError> for Refusal {
    fn from(error: AdminError) -> Self {
        let status = match error {
            AdminError::Invalid(_) => StatusCode::BAD_REQUEST,
            AdminError::NoQueue(_) => StatusCode::NOT_FOUND,
            AdminError::DeliveryLimit { .. } => StatusCode::CONFLICT,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, format!("The queue cannot be read: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let page = RefusalPage {
            frame: Frame::bare(self.status.canonical_reason().unwrap_or("Error")),
            text: &self.text,
            way_back: self.way_back.as_deref(),
        };
        (self.status, Html(page.render().unwrap_or_default())).into_response()
    }
}

#[derive(Template)]
#[template(path = "detail.html")]
pub(super) struct DetailPage {
    pub frame: Frame,
    pub detail: Detail,
    pub orders: Vec<Order>,
    /// Texts and links to what is related.
    pub links: Vec<(String, String)>,
}

/// A link to the story of a message id or a key, if there is one.
pub(super) fn link_to_story(name: &str) -> Option<(String, String)> {
    (!name.is_empty()).then(|| ("What happened to it".into(), with_field("/find", "q", name)))
}
