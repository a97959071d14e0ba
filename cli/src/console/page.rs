//! What the handlers of pages share, and the page for one message or row.

use std::convert::Infallible;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRef, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Html;
use serde::Deserialize;

use super::button::Button;
use super::format::{local, query, random_id, with_field};
use super::frame::Frame;
use super::link::Link;
use super::params::parse;
use super::refusal::Refusal;
use super::runner::Runner;
use crate::internal::{BODY_BYTES, Detail, WHOLE_BODY};

pub(super) type Page = Result<Html<String>, Refusal>;

pub(super) fn render(template: &impl Template) -> Page {
    template
        .render()
        .map(Html)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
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

#[derive(Template)]
#[template(path = "detail.html")]
pub(super) struct DetailPage {
    pub frame: Frame,
    pub detail: Detail,
    pub buttons: Vec<Link>,
    /// Texts and links to what is related.
    pub links: Vec<(String, String)>,
}

/// How much of its body a detail page shows.
#[derive(Deserialize)]
pub(super) struct Extent {
    #[serde(default)]
    pub full: bool,
}

impl Extent {
    pub fn body_bytes(&self) -> usize {
        if self.full { WHOLE_BODY } else { BODY_BYTES }
    }
}

/// A link to the story of a message id or a key, if there is one.
pub(super) fn link_to_story(name: &str) -> Option<(String, String)> {
    (!name.is_empty()).then(|| ("What happened to it".into(), with_field("/find", "q", name)))
}
