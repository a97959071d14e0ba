//! Who may see and change things, and what a browser may do with the answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use cookie::Cookie;
use subtle::ConstantTimeEq;
use url::{Host, Url};

use super::format::{local, with_field};
use super::frame::Visitor;
use super::refusal::Refusal;
use super::sessions::{Sessions, digest};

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

pub(super) struct Access {
    pub token: String,
    /// The host names that the console answers to, beside `localhost`.
    pub hosts: Vec<String>,
    pub sessions: Sessions,
}

pub(super) async fn guard(
    State(access): State<Arc<Access>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let session = session_secret(request.headers()).and_then(|secret| access.sessions.who(&secret));
    let mut response = match access.refusal(&request, session.is_some()) {
        Some(refusal) => refusal,
        None => {
            let who = match &session {
                Some(session) => format!("{session}, at {}", peer.ip()),
                None => peer.ip().to_string(),
            };
            request.extensions_mut().insert(Visitor { who, is_signed_in: session.is_some() });
            answer_in_time(request, next).await
        }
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
    fn refusal(&self, request: &Request, is_signed_in: bool) -> Option<Response> {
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
        let may_be_forged = !request.method().is_safe() && !self.has_trusted_origin(headers, host);
        if may_be_forged || is_embedded_elsewhere(headers) {
            return refuse(
                StatusCode::FORBIDDEN,
                "The request did not come from the console's own pages.",
            );
        }
        let is_authorised = is_signed_in || self.has_bearer_token(headers);
        if is_authorised || is_public(request.uri().path()) {
            return None;
        }
        if asks_for_page(request) {
            let wanted = request.uri().path_and_query().and_then(|wanted| local(wanted.as_str()));
            return Some(
                Redirect::to(&with_field("/login", "next", wanted.unwrap_or("/"))).into_response(),
            );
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

    fn has_bearer_token(&self, headers: &HeaderMap) -> bool {
        header_text(headers, header::AUTHORIZATION)
            .and_then(|value| value.strip_prefix("Bearer "))
            .is_some_and(|token| self.accepts(token))
    }

    /// Guards against DNS rebinding: an unknown name may be a stranger's, pointed at this machine.
    fn answers_to(&self, authority: &str) -> bool {
        let url = Url::parse(&format!("http://{authority}/")).ok();
        match url.as_ref().and_then(Url::host) {
            Some(Host::Domain(name)) => {
                name == "localhost" || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
            }
            Some(Host::Ipv4(_) | Host::Ipv6(_)) => true,
            None => false,
        }
    }

    pub fn accepts(&self, given: &str) -> bool {
        digest(&self.token).as_bytes().ct_eq(digest(given).as_bytes()).into()
    }
}

fn is_public(path: &str) -> bool {
    path == "/login" || path.starts_with("/assets/")
}

fn asks_for_page(request: &Request) -> bool {
    let accepted = header_text(request.headers(), header::ACCEPT);
    request.method() == Method::GET && accepted.is_some_and(|kinds| kinds.contains("text/html"))
}

pub(super) fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Another site may link to a page, but not load one unseen, as a search costs the broker work.
fn is_embedded_elsewhere(headers: &HeaderMap) -> bool {
    let says = |name, values: &[&str]| {
        header_text(headers, HeaderName::from_static(name))
            .is_some_and(|value| values.contains(&value))
    };
    says("sec-fetch-site", &["cross-site", "same-site"]) && !says("sec-fetch-dest", &["document"])
}

/// A browser sends a host's cookies to all its ports, so each console has a name of its own.
pub(super) fn cookie_name(headers: &HeaderMap) -> String {
    format!("{COOKIE}_{}", &digest(header_text(headers, header::HOST).unwrap_or_default())[..8])
}

pub(super) fn session_secret(headers: &HeaderMap) -> Option<String> {
    let (name, sent) = (cookie_name(headers), headers.get(header::COOKIE)?);
    let sent = String::from_utf8_lossy(sent.as_bytes());
    let mut cookies = Cookie::split_parse(sent).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}
