//! Who may see and change things, and what a browser may do with the answer.

use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tracing::warn;
use url::{Host, Url};

use super::page::{Frame, Page, Refusal, render};
use super::{App, Console};

const COOKIE: &str = "surehop_console";
const URL_BYTES: usize = 8 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const POLICIES: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) async fn guard(State(shared): App, request: Request, next: Next) -> Response {
    let mut response = match shared.console.refusal(&request) {
        Some(refusal) => refusal,
        None => {
            tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
                Refusal::new(StatusCode::GATEWAY_TIMEOUT, "That took over a minute.")
                    .into_response()
            })
        }
    };
    response
        .headers_mut()
        .extend(POLICIES.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Console {
    fn refusal(&self, request: &Request) -> Option<Response> {
        let (headers, path) = (request.headers(), request.uri().path());
        let refuse = |status, text: &str| Some(Refusal::new(status, text).into_response());
        let host = text(headers, header::HOST).unwrap_or_default();
        let bearer =
            text(headers, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let has_bearer = bearer.is_some_and(|token| self.accepts(&digest(token)));
        // A browser names the origin of every POST, and never adds a bearer token by itself.
        let from_here = match text(headers, header::ORIGIN) {
            Some(origin) => {
                origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host))
            }
            None => has_bearer,
        };
        let mut cookies =
            Cookie::split_parse(text(headers, header::COOKIE).unwrap_or_default()).flatten();
        if request.uri().query().is_some_and(|query| query.len() > URL_BYTES) {
            refuse(StatusCode::URI_TOO_LONG, "The address is over the limit of 8 KiB.")
        } else if !self.answers_to(host) {
            refuse(
                StatusCode::FORBIDDEN,
                "The console does not answer to this host name. Start it with --host NAME and a token.",
            )
        } else if !request.method().is_safe() && !from_here {
            refuse(StatusCode::FORBIDDEN, "The request did not come from the console's own pages.")
        } else if self.token.is_none()
            || has_bearer
            || path == "/login"
            || path.starts_with("/assets/")
            || cookies.any(|cookie| cookie.name() == COOKIE && self.accepts(cookie.value()))
        {
            None
        } else if request.method() == Method::GET
            && text(headers, header::ACCEPT).is_some_and(|kinds| kinds.contains("text/html"))
        {
            Some(Redirect::to("/login").into_response())
        } else {
            refuse(StatusCode::UNAUTHORIZED, "Sign in, or send the token as a bearer token.")
        }
    }

    /// Any other name may be a stranger's, pointed at this machine.
    fn answers_to(&self, authority: &str) -> bool {
        let url = Url::parse(&format!("http://{authority}/")).ok();
        match url.as_ref().and_then(Url::host) {
            Some(Host::Domain(name)) => {
                name == "localhost" || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
            }
            Some(Host::Ipv4(address)) => address.is_loopback() || self.token.is_some(),
            Some(Host::Ipv6(address)) => address.is_loopback() || self.token.is_some(),
            None => false,
        }
    }

    fn accepts(&self, given_digest: &str) -> bool {
        self.token
            .as_deref()
            .is_some_and(|token| digest(token).as_bytes().ct_eq(given_digest.as_bytes()).into())
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// What the cookie holds, as a token may have characters that a cookie cannot.
fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token.trim()))
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    frame: Frame,
    wrong: bool,
}

#[derive(Deserialize)]
pub(super) struct Login {
    token: String,
}

pub(super) async fn login_page() -> Page {
    render(&LoginPage { frame: Frame::bare("Sign in"), wrong: false })
}

pub(super) async fn login(
    State(shared): App,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Response {
    let digest = digest(&login.token);
    if !shared.console.accepts(&digest) {
        warn!("a sign-in with a wrong token");
        return (
            StatusCode::UNAUTHORIZED,
            render(&LoginPage { frame: Frame::bare("Sign in"), wrong: true }),
        )
            .into_response();
    }
    let over_tls =
        text(&headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    let cookie = Cookie::build((COOKIE, digest))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(over_tls);
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/")).into_response()
}
