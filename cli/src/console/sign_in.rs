//! Signing in and out.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use tracing::warn;

use super::format::local;
use super::frame::Frame;
use super::guard::{Access, cookie_name, header_text, session_secret};
use super::page::{Page, render};
use super::params::Params;
use crate::internal::printable;

const LONGEST_NAME: usize = 60;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    frame: Frame,
    login: Login,
    wrong: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Login {
    token: String,
    /// Whatever the operator says, for the record.
    name: String,
    /// The page that was asked for.
    next: String,
}

pub(super) async fn page(Params(login): Params<Login>) -> Page {
    render(&LoginPage { frame: Frame::bare("Sign in"), login, wrong: false })
}

pub(super) async fn sign_in(
    State(access): State<Arc<Access>>,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Response {
    if !access.accepts(&login.token) {
        warn!("a sign-in with a wrong token");
        let page = render(&LoginPage { frame: Frame::bare("Sign in"), login, wrong: true });
        return (StatusCode::UNAUTHORIZED, page).into_response();
    }
    let name = String::from_iter(login.name.trim().chars().take(LONGEST_NAME));
    let cookie = cookie(&headers, access.sessions.begin(&printable(&name)));
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(local(&login.next).unwrap_or("/")))
        .into_response()
}

pub(super) async fn sign_out(State(access): State<Arc<Access>>, headers: HeaderMap) -> Response {
    access.sessions.end(&session_secret(&headers).unwrap_or_default());
    let mut cookie = cookie(&headers, String::new());
    cookie.make_removal();
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/login")).into_response()
}

/// It is `Lax`, so that a link from a chat or an alert opens without a new sign-in.
fn cookie(headers: &HeaderMap, secret: String) -> Cookie<'static> {
    let over_tls =
        header_text(headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    Cookie::build((cookie_name(headers), secret))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(over_tls)
        .build()
}
