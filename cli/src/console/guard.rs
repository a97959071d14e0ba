//! Who may see and change things, and what a browser may do with the answer.

use std::sync::Arc;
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

const COOKIE: &str = "surehop_console";
const URL_BYTES: usize = 8 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Default)]
pub(super) struct Access {
    pub token: Option<String>,
    /// The host names that the console answers to, beside `localhost`.
    pub hosts: Vec<String>,
}

pub(super) async fn guard(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match access.refusal(&request) {
        Some(refusal) => refusal,
        None => answer_in_time(request, next).await,
    };
    response
        .headers_mut()
        .extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn answer_in_time(request: Request, next: Next) -> Response {
    match tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await {
        Ok(response) => response,
        Err(_) => {
            Refusal::new(StatusCode::GATEWAY_TIMEOUT, "That took over a minute.").into_response()
        }
    }
}

impl Access {
    /// The response to a request that may not go on.
    fn refusal(&self, request: &Request) -> Option<Response> {
        let refuse = |status, text: &str| Some(Refusal::new(status, text).into_response());
        let headers = request.headers();
        let host = header_text(headers, header::HOST).unwrap_or_default();
        if request.uri().query().is_some_and(|query| query.len() > URL_BYTES) {
            return refuse(StatusCode::URI_TOO_LONG, "The address is over the limit of 8 KiB.");
        }
        if !self.answers_to(host) {
            return refuse(
                StatusCode::FORBIDDEN,
                "The console does not answer to this host name. Start it with --host NAME and a token.",
            );
        }
        if !request.method().is_safe() && !self.has_trusted_origin(headers, host) {
            return refuse(
                StatusCode::FORBIDDEN,
                "The request did not come from the console's own pages.",
            );
        }
        if is_public(request.uri().path()) || self.is_authorised(headers) {
            return None;
        }
        if asks_for_page(request) {
            return Some(Redirect::to("/login").into_response());
        }
        refuse(StatusCode::UNAUTHORIZED, "Sign in, or send the token as a bearer token.")
    }

    /// Guards against cross-site request forgery. A browser names the origin of every POST, and
    /// never adds a bearer token by itself.
    fn has_trusted_origin(&self, headers: &HeaderMap, host: &str) -> bool {
        match header_text(headers, header::ORIGIN) {
            Some(origin) => {
                origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host))
            }
            None => self.has_bearer_token(headers),
        }
    }

    fn is_authorised(&self, headers: &HeaderMap) -> bool {
        self.token.is_none() || self.has_bearer_token(headers) || self.has_cookie(headers)
    }

    fn has_bearer_token(&self, headers: &HeaderMap) -> bool {
        header_text(headers, header::AUTHORIZATION)
            .and_then(|value| value.strip_prefix("Bearer "))
            .is_some_and(|token| self.accepts(&digest(token)))
    }

    fn has_cookie(&self, headers: &HeaderMap) -> bool {
        Cookie::split_parse(header_text(headers, header::COOKIE).unwrap_or_default())
            .flatten()
            .any(|cookie| cookie.name() == COOKIE && self.accepts(cookie.value()))
    }

    /// Guards against DNS rebinding: an unknown name may be a stranger's, pointed at this machine.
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

fn is_public(path: &str) -> bool {
    path == "/login" || path.starts_with("/assets/")
}

fn asks_for_page(request: &Request) -> bool {
    let accepted = header_text(request.headers(), header::ACCEPT);
    request.method() == Method::GET && accepted.is_some_and(|kinds| kinds.contains("text/html"))
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The cookie holds this digest, because a token may have characters that a cookie cannot.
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
    State(access): State<Arc<Access>>,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Response {
    let digest = digest(&login.token);
    if !access.accepts(&digest) {
        warn!("a sign-in with a wrong token");
        let page = render(&LoginPage { frame: Frame::bare("Sign in"), wrong: true });
        return (StatusCode::UNAUTHORIZED, page).into_response();
    }
    let over_tls =
        header_text(&headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    let cookie = Cookie::build((COOKIE, digest))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(over_tls);
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/")).into_response()
}
