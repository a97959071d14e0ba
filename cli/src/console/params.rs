//! Reads a request's address, and refuses a bad one in plain words.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::refusal::Refusal;

/// The query.
pub(super) struct Params<T>(pub T);

/// The number at the end of a path such as `/row/7`.
pub(super) struct Number(pub i64);

pub(super) fn parse<T: DeserializeOwned>(query: &str) -> Result<T, Refusal> {
    serde_urlencoded::from_str(query).map_err(damaged)
}

pub(super) fn damaged(problem: impl ToString) -> Refusal {
    let text = format!("This link is damaged, or was cut short ({}).", problem.to_string());
    Refusal::new(StatusCode::BAD_REQUEST, text)
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        parse(request.uri.query().unwrap_or_default()).map(Self)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Number {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Refusal> {
        match Path::from_request_parts(request, state).await {
            Ok(Path(number)) => Ok(Self(number)),
            Err(_) => Err(Refusal::missing(
                "There is no such page: its address needs a number. To look for a message's id or \
                 key, use Find.",
            )),
        }
    }
}
