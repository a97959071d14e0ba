//! Builds the console's parts, and routes each path to its handler.

use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, FromRef};
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};

use super::figures::Figures;
use super::guard::{self, Access};
use super::jobs::Jobs;
use super::refusal::Refusal;
use super::runner::Runner;
use super::servers::Servers;
use super::{
    activity, download, held, letter, letters, overview, prometheus, rows, sagas, schedules,
    sign_in, story,
};
use crate::Deployment;

const REQUEST_BYTES: usize = 16 << 10;

/// The router's state. A handler extracts only the parts that it needs, through `FromRef`.
#[derive(Clone)]
pub(super) struct App {
    pub servers: Arc<Servers>,
    pub figures: Arc<Mutex<Figures>>,
    pub runner: Arc<Runner>,
    access: Arc<Access>,
}

impl App {
    pub fn new(deployment: Deployment, access: Access, jobs: Jobs, read_only: bool) -> Self {
        let servers = Arc::new(Servers::new(deployment));
        let runner = Arc::new(Runner::new(servers.clone(), jobs, read_only));
        Self { servers, figures: Arc::default(), runner, access: Arc::new(access) }
    }

    pub fn router(&self) -> Router {
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(CONTENT_TYPE, kind)], text))
        };
        Router::new()
            .route("/", get(overview::page))
            .route("/live", get(overview::live))
            .route("/find", get(story::find))
            .route("/metrics", get(prometheus::metrics))
            .route("/parked", get(rows::list))
            .route("/rows", get(rows::list))
            .route("/timers", get(rows::timers))
            .route("/row/{id}", get(rows::detail))
            .route("/held", get(held::list))
            .route("/held/{id}", get(held::detail))
            .route("/schedules", get(schedules::list))
            .route("/schedule", get(schedules::form).post(schedules::set))
            .route("/sagas", get(sagas::list))
            .route("/saga", get(sagas::detail))
            .route("/dead-letters", get(letters::list))
            .route("/message", get(letter::detail))
            .route(
                "/edit",
                get(letter::edit_form)
                    .post(letter::edit)
                    .layer(DefaultBodyLimit::max(letter::EDIT_REQUEST_BYTES)),
            )
            .route("/download", get(download::download))
            .route("/confirm", get(activity::confirm))
            .route("/act", post(activity::start))
            .route("/job/{id}", get(activity::banner))
            .route("/job/{id}/stop", post(activity::stop))
            .route("/activity", get(activity::list))
            .route("/login", get(sign_in::page).post(sign_in::sign_in))
            .route("/logout", post(sign_in::sign_out))
            .route(
                "/assets/console.css",
                asset("text/css", include_str!("../../assets/console.css")),
            )
            .route(
                "/assets/console.js",
                asset("text/javascript", include_str!("../../assets/console.js")),
            )
            .route(
                "/assets/icon.svg",
                asset("image/svg+xml", include_str!("../../assets/icon.svg")),
            )
            .fallback(async || Refusal::missing("There is no such page."))
            .layer(DefaultBodyLimit::max(REQUEST_BYTES))
            .layer(middleware::from_fn_with_state(self.access.clone(), guard::guard))
            .with_state(self.clone())
    }
}

impl FromRef<App> for Arc<Access> {
    fn from_ref(app: &App) -> Self {
        app.access.clone()
    }
}

impl FromRef<App> for Arc<Servers> {
    fn from_ref(app: &App) -> Self {
        app.servers.clone()
    }
}

impl FromRef<App> for Arc<Mutex<Figures>> {
    fn from_ref(app: &App) -> Self {
        app.figures.clone()
    }
}

impl FromRef<App> for Arc<Runner> {
    fn from_ref(app: &App) -> Self {
        app.runner.clone()
    }
}
