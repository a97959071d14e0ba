//! The page that says why a request has failed.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use surehop_consumer::AdminError;
use surehop_outbox_relay::DatabaseError;

use super::frame::Frame;
use crate::ActionError;
use crate::internal::with_fix;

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

    pub fn no_database() -> Self {
        Self::missing("The console has no database. Start it with DATABASE_URL set.")
    }

    pub fn no_broker() -> Self {
        Self::missing(
            "Reading or changing a queue's messages takes AMQP. Start the console with AMQP_URL set.",
        )
    }
}

impl From<DatabaseError> for Refusal {
    fn from(error: DatabaseError) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("The database failed: {}", with_fix(&error)))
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

impl From<ActionError> for Refusal {
    fn from(error: ActionError) -> Self {
        match error {
            ActionError::NoBroker => Self::no_broker(),
            ActionError::NoDatabase => Self::no_database(),
            ActionError::Broker(error) => error.into(),
            ActionError::Database(error) => error.into(),
            ActionError::NotFound(problem) => {
                Self::missing(format!("That cannot be done: {problem}."))
            }
            ActionError::Busy(queue) => Self::new(
                StatusCode::CONFLICT,
                format!(
                    "An action works on {queue}. See Activity, or try again when it has ended."
                ),
            ),
            // Only the end of a page's time stops what it has asked for.
            ActionError::Stopped => Self::new(
                StatusCode::GATEWAY_TIMEOUT,
                "There was no time to count them all. Look into the queue first, or use the command.",
            ),
            other => Self::new(StatusCode::BAD_GATEWAY, other),
        }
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
