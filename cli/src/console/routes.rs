//! Builds the console's parts, and routes each path to its handler.

use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, FromRef};
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};

use super::figures::Figures;
use super::guard::{self, Access};
use super::jobs::Jobs;
use super::page::{Layout, Refusal};
use super::runner::Runner;
use super::samples::Samples;
use super::servers::Servers;
use super::{activity, held, letters, overview, prometheus, rows, sagas, schedules};
use crate::Deployment;

const REQUEST_BYTES: usize = 16 << 10;

/// The router's state. A handler extracts only the parts that it needs, through `FromRef`.
#[derive(Clone)]
pub(super) struct App {
    pub servers: Arc<Servers>,
    pub figures: Arc<Mutex<Figures>>,
    pub runner: Arc<Runner>,
    access: Arc<Access>,
    samples: Arc<Samples>,
    jobs: Arc<Jobs>,
    layout: Layout,
}

impl App {
    pub fn new(deployment: Deployment, access: Access, read_only: bool) -> Self {
        let servers = Arc::new(Servers::new(deployment));
        let jobs = Arc::new(Jobs::default());
        let samples = Arc::new(Samples::default());
        let runner = Runner::new(servers.clone(), jobs.clone(), samples.clone(), read_only);
        Self {
            servers,
            figures: Arc::default(),
            runner: Arc::new(runner),
            access: Arc::new(access),
            samples,
            layout: Layout { read_only, jobs: jobs.clone() },
            jobs,
        }
    }

    pub fn router(&self) -> Router {
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(CONTENT_TYPE, kind)], text))
        };
        Router::new()
            .route("/", get(overview::page))
            .route("/live", get(overview::live))
            .route("/metrics", get(prometheus::metrics))
            .route("/parked", get(rows::parked))
            .route("/timers", get(rows::timers))
            .route("/row/{id}", get(rows::detail))
            .route("/held", get(held::list))
            .route("/held/{id}", get(held::detail))
            .route("/schedules", get(schedules::list))
            .route("/schedule", get(schedules::form).post(schedules::set))
            .route("/sagas", get(sagas::list))
            .route("/saga", get(sagas::detail))
            .route("/dead-letters", get(letters::list))
            .route("/message", get(letters::detail))
            .route("/confirm", get(activity::confirm))
            .route("/act", post(activity::start))
            .route("/job/{id}", get(activity::banner))
            .route("/activity", get(activity::list))
            .route("/login", get(guard::login_page).post(guard::login))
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

impl FromRef<App> for Arc<Samples> {
    fn from_ref(app: &App) -> Self {
        app.samples.clone()
    }
}

impl FromRef<App> for Arc<Jobs> {
    fn from_ref(app: &App) -> Self {
        app.jobs.clone()
    }
}

impl FromRef<App> for Arc<Runner> {
    fn from_ref(app: &App) -> Self {
        app.runner.clone()
    }
}

impl FromRef<App> for Layout {
    fn from_ref(app: &App) -> Self {
        app.layout.clone()
    }
}
