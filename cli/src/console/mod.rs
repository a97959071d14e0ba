//! The web console. `guard` decides who gets in, `watch` keeps the figures, and `jobs` makes every
//! change. The other modules are pages, with their markup in `templates`.

mod chart;
mod guard;
mod jobs;
mod letters;
mod order;
mod overview;
mod page;
mod rows;
mod watch;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};
use surehop_consumer::QueueAdmin;
use surehop_outbox_relay::OutboxAdmin;
use tokio::net::TcpListener;
use tracing::info;

use crate::Deployment;
use page::Refusal;

const SHORTEST_TOKEN: usize = 16;
const REQUEST_BYTES: usize = 16 << 10;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The web console for one [`Deployment`].
#[must_use]
pub struct Console {
    deployment: Deployment,
    token: Option<String>,
    hosts: Vec<String>,
    read_only: bool,
}

/// Why the console did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConsoleError {
    /// It would be open to others without a token.
    #[error(
        "{0} is not loopback, so the console needs a token: set SUREHOP_CONSOLE_TOKEN or --token"
    )]
    NeedsToken(String),
    /// The token could be guessed.
    #[error(
        "the token needs at least {SHORTEST_TOKEN} characters; `openssl rand -hex 16` makes one"
    )]
    ShortToken,
    /// The address cannot be used.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}

struct Shared {
    console: Console,
    outbox: Option<OutboxAdmin>,
    figures: Mutex<watch::Figures>,
    samples: Mutex<letters::Samples>,
    jobs: jobs::Jobs,
}

type App = axum::extract::State<Arc<Shared>>;

impl Console {
    /// A console that anyone on this machine may use.
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, token: None, hosts: Vec::new(), read_only: false }
    }

    /// Asks for this token, on a sign-in page or as a bearer token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Answers to this host name, beside `localhost` and IP addresses. It needs a token.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Refuses every change.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Serves until `shutdown` resolves. Work that is cut off by that loses no message.
    pub async fn serve(
        self,
        address: SocketAddr,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ConsoleError> {
        let exposure = self
            .hosts
            .first()
            .cloned()
            .or((!address.ip().is_loopback()).then(|| address.to_string()));
        match (&self.token, exposure) {
            (None, Some(exposure)) => return Err(ConsoleError::NeedsToken(exposure)),
            (Some(token), _) if token.trim().chars().count() < SHORTEST_TOKEN => {
                return Err(ConsoleError::ShortToken);
            }
            _ => {}
        }
        let failed = |error| ConsoleError::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        info!("the console is at http://{}/", listener.local_addr().map_err(failed)?);
        let shared = Arc::new(Shared {
            outbox: self
                .deployment
                .outbox
                .clone()
                .map(|(database, table)| OutboxAdmin::new(database, table)),
            console: self,
            figures: Mutex::default(),
            samples: Mutex::default(),
            jobs: jobs::Jobs::default(),
        });
        let routes = routes(&shared).into_make_service_with_connect_info::<SocketAddr>();
        tokio::select! {
            result = axum::serve(listener, routes) => result.map_err(failed)?,
            () = watch::keep_figures(&shared) => {}
            () = shutdown => {}
        }
        let _ = tokio::time::timeout(STOP_TIMEOUT, shared.jobs.stop()).await;
        Ok(())
    }
}

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Console").field("read_only", &self.read_only).finish_non_exhaustive()
    }
}

fn routes(shared: &Arc<Shared>) -> Router {
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/live", get(overview::live))
        .route("/metrics", get(watch::metrics))
        .route("/parked", get(rows::parked))
        .route("/timers", get(rows::timers))
        .route("/row/{id}", get(rows::detail))
        .route("/dead-letters", get(letters::list))
        .route("/message", get(letters::detail))
        .route("/confirm", get(order::confirm))
        .route("/act", post(jobs::start))
        .route("/job/{id}", get(jobs::banner))
        .route("/activity", get(jobs::activity))
        .route("/login", get(guard::login_page).post(guard::login))
        .route("/assets/console.css", asset("text/css", include_str!("../../assets/console.css")))
        .route(
            "/assets/console.js",
            asset("text/javascript", include_str!("../../assets/console.js")),
        )
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .fallback(async || Refusal::missing("There is no such page."))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(shared.clone(), guard::guard))
        .with_state(shared.clone())
}

impl Shared {
    fn outbox(&self) -> Result<&OutboxAdmin, Refusal> {
        self.outbox.as_ref().ok_or_else(|| {
            Refusal::missing("The console has no database. Start it with DATABASE_URL set.")
        })
    }

    fn queues(&self) -> Result<QueueAdmin, Refusal> {
        self.console.deployment.queue_admin().ok_or_else(|| {
            Refusal::missing("The console has no broker. Start it with AMQP_URL set.")
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
