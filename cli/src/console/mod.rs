//! The web console. Start reading at `routes`.
//!
//! - `guard`, `sign_in` and `sessions` decide who gets in.
//! - `overview`, `story`, `letters`, `letter`, `rows`, `held`, `schedules`, `sagas`, `download`,
//!   `activity` and `prometheus` answer requests. Their markup is in `templates`, and what they
//!   share is in `page`, `frame`, `refusal`, `params`, `view` and `search`.
//! - A `button` has a `link`, whose `intent` is mostly an [`Action`](crate::Action). Its question
//!   waits in `tickets`, and the `runner` then runs it as the `task` of a `job`.
//! - `figures`, `samples` and `jobs` hold what the console remembers. Only jobs have a `record`.

mod activity;
mod button;
mod chart;
mod download;
mod figures;
mod format;
mod frame;
mod guard;
mod held;
mod intent;
mod job;
mod jobs;
mod letter;
mod letters;
mod link;
mod lock;
mod overview;
mod page;
mod params;
mod prometheus;
mod record;
mod refusal;
mod routes;
mod rows;
mod runner;
mod sagas;
mod samples;
mod schedules;
mod search;
mod servers;
mod sessions;
mod sign_in;
mod story;
mod task;
mod tickets;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpListener;
use tracing::info;

use crate::Deployment;
use guard::Access;
use jobs::Jobs;
use routes::App;

const SHORTEST_TOKEN: usize = 16;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The web console for one [`Deployment`].
#[must_use]
pub struct Console {
    deployment: Deployment,
    token: Option<String>,
    hosts: Vec<String>,
    read_only: bool,
    record: Option<PathBuf>,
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
    /// The file for the record cannot be used.
    #[error("cannot keep the record in {}: {}", .0.display(), .1)]
    Record(PathBuf, std::io::Error),
}

impl Console {
    /// Unless it is given a [`token`](Self::token), it makes one at each start, and prints a link that
    /// signs in to standard error.
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, token: None, hosts: Vec::new(), read_only: false, record: None }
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

    /// Adds who did what, and how far it came, to this file, which one console can use at a time.
    /// Without it, that is only in the log and in memory.
    pub fn record(mut self, file: impl Into<PathBuf>) -> Self {
        self.record = Some(file.into());
        self
    }

    /// Serves until `shutdown` resolves. Work that is cut off by that loses no message.
    pub async fn serve(
        self,
        address: SocketAddr,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ConsoleError> {
        self.check_token(address)?;
        let jobs = match self.record {
            Some(file) => {
                Jobs::recorded_in(&file).map_err(|error| ConsoleError::Record(file, error))?
            }
            None => Jobs::default(),
        };
        let failed = |error| ConsoleError::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let url = format!("http://{}/", listener.local_addr().map_err(failed)?);
        let token = self.token.unwrap_or_else(|| {
            let token = format::random_id();
            // Not through the log, which others may read. A browser sends no fragment anywhere.
            eprintln!("Sign in to the console: {url}login#{token}");
            token
        });
        info!("the console is at {url}");
        let access = Access { token, hosts: self.hosts, sessions: Default::default() };
        let app = App::new(self.deployment, access, jobs, self.read_only);
        let service = app.router().into_make_service_with_connect_info::<SocketAddr>();
        tokio::select! {
            result = axum::serve(listener, service) => result.map_err(failed)?,
            () = figures::keep_up_to_date(&app.servers, &app.figures) => {}
            () = shutdown => {}
        }
        let _ = tokio::time::timeout(STOP_TIMEOUT, app.runner.stop()).await;
        Ok(())
    }

    /// A console that other machines can reach needs a token, and any token must be long enough.
    fn check_token(&self, address: SocketAddr) -> Result<(), ConsoleError> {
        if let Some(token) = &self.token {
            if token.trim().chars().count() < SHORTEST_TOKEN {
                return Err(ConsoleError::ShortToken);
            }
        } else if let Some(host) = self.hosts.first() {
            return Err(ConsoleError::NeedsToken(host.clone()));
        } else if !address.ip().is_loopback() {
            return Err(ConsoleError::NeedsToken(address.to_string()));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Console").field("read_only", &self.read_only).finish_non_exhaustive()
    }
}
