//! Reads a request's address, and refuses a bad one in plain words.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::page::Refusal;

/// A longer link to go back to would take the address that carries it past its limit.
const LONGEST_WAY_BACK: usize = 2048;

/// The query.
pub(super) struct Params<T>(pub T);

/// The number at the end of a path such as `/row/7`.
pub(super) struct Number(pub i64);

pub(super) fn parse<T: DeserializeOwned>(query: &str) -> Result<T, Refusal> {
    serde_urlencoded::from_str(query).map_err(|error| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("This link is damaged, or was cut short ({error})."),
        )
    })
}

/// `link`, if it leads to one of the console's own pages.
pub(super) fn local(link: &str) -> Option<&str> {
    let is_plain = link.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_path = link.starts_with('/') && !link.starts_with("//");
    (is_plain && is_path && link.len() <= LONGEST_WAY_BACK).then_some(link)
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
        let number =
            Path::from_request_parts(request, state).await.map(|Path(number)| Self(number));
        number.map_err(|_| Refusal::missing("There is no such page: its address needs a number. To look for a message's id or key, use Find."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_back_stays_in_the_console() {
        assert_eq!(local("/parked?search=a%20b"), Some("/parked?search=a%20b"));
        for link in [
            "",
            "//other.test",
            "/\\other.test",
            "/\t/other.test",
            "https://other.test",
            "javascript:0",
        ] {
            assert_eq!(local(link), None, "{link}");
        }
    }
}
