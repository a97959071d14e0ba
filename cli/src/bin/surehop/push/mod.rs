//! A user's HTTP worker as a handler. `request` says what it gets, `reply` what its answer means,
//! `gateway` whose fault a proxy's answer is, and `breaks` whose it is when there is none.

mod breaks;
mod gateway;
mod reply;
mod request;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Certificate, Client, StatusCode, Url};
use surehop_consumer::{Delivery, Failure, Raw};
use surehop_outbox_relay::internal::{Secret, read_settings_file};
use tokio::time::{Instant, timeout};
use tracing::warn;

use breaks::Breaks;
use gateway::Gateway;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 2 s after which Gunicorn, the quickest of the usual servers, closes an idle connection.
const KEEP_IDLE: Duration = Duration::from_millis(1500);
/// So many 429s or 503s in a row are an outage, in which the consumer slows down.
const OUTAGE_FROM: u32 = 20;
/// How many messages are told apart by what they have been through.
const MOST_REMEMBERED: usize = 10_000;
const TOKEN_LASTS: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "HTTP worker")]
pub struct Push {
    /// POST each message to this http:// or https:// URL, in place of running a command
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    url: Option<String>,
    /// Send this as a bearer token
    #[arg(long, env = "SUREHOP_WORKER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds it, read again each second
    #[arg(long, env = "SUREHOP_WORKER_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<String>,
    /// PEM certificates to trust for https://, beside the system's
    #[arg(long, env = "SUREHOP_WORKER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

pub struct Worker {
    client: Client,
    url: Url,
    token: Option<Token>,
    breaks: Breaks,
    gateway: Gateway,
    /// How long a request may take. It may wait as long again for its turn.
    timeout: Duration,
    unavailable_in_a_row: AtomicU32,
}

impl Push {
    /// `None` without `--url`. It does not connect, as a worker may start after its consumer.
    pub fn worker(&self, timeout: Duration) -> anyhow::Result<Option<Worker>> {
        let Some(url) = &self.url else { return Ok(None) };
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--url must look like http://127.0.0.1:8000/messages")?;
        let mut client = Client::builder()
            .user_agent(concat!("surehop/", env!("CARGO_PKG_VERSION")))
            .http1_title_case_headers()
            .redirect(reqwest::redirect::Policy::none())
            // HTTP_PROXY is meant for the internet, and a worker is usually on the local network.
            .no_proxy()
            // It must end before the request does, or the message would be blamed.
            .connect_timeout(CONNECT_TIMEOUT.min(timeout / 2))
            .pool_idle_timeout(KEEP_IDLE);
        if let Some(path) = &self.ca {
            ensure!(url.scheme() == "https", "--ca is for https://, and --url has http://");
            let pem = read_settings_file(path)?;
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
            client = client.tls_certs_merge(certificates);
        }
        let token = Secret::given(&self.token, &self.token_file)?.map(Token::new).transpose()?;
        Ok(Some(Worker {
            client: client.build()?,
            breaks: Breaks::new(&url),
            gateway: Gateway::default(),
            url,
            token,
            timeout,
            unavailable_in_a_row: AtomicU32::new(0),
        }))
    }
}

impl Worker {
    /// The longest that [`run`](Self::run) takes.
    pub fn longest_run(&self) -> Duration {
        self.timeout.saturating_mul(2).saturating_add(CONNECT_TIMEOUT)
    }

    pub async fn run(self: Arc<Self>, delivery: Delivery<Raw>) -> Result<(), Failure> {
        let mut headers = request::headers(&delivery);
        if let Some(token) = &self.token {
            headers.insert(AUTHORIZATION, token.header());
        }
        let turn = timeout(self.timeout, self.breaks.turn(&delivery)).await;
        let turn = turn.map_err(|_| Failure::unavailable("others are being sent alone"))??;
        let request = self.client.post(self.url.clone()).headers(headers).body(delivery.0.clone());
        let response = match request.timeout(self.timeout).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => return Err(breaks::down(describe(error))),
            Err(error) if error.is_timeout() => {
                return Err(format!("the worker did not answer in {:?}", self.timeout).into());
            }
            Err(error) => return Err(turn.broke(describe(error))),
        };
        turn.answered();
        let status = response.status();
        let turns_all_away = self.gateway.turns_all_away(status, &delivery);
        let is_outage = self.is_outage(status) || turns_all_away;
        reply::outcome(response, is_outage).await
    }

    /// Counts this answer among the refusals in a row, and says whether they have become an outage.
    fn is_outage(&self, status: StatusCode) -> bool {
        if !reply::asks_to_wait(status) {
            self.unavailable_in_a_row.store(0, Relaxed);
            return false;
        }
        self.unavailable_in_a_row.fetch_add(1, Relaxed) >= OUTAGE_FROM
    }
}

/// Without the URL, which may hold a password.
fn describe(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

struct Token {
    secret: Secret,
    last_read: Mutex<(HeaderValue, Instant)>,
}

impl Token {
    fn new(secret: Secret) -> anyhow::Result<Self> {
        Ok(Self { last_read: Mutex::new((bearer(&secret.value)?, Instant::now())), secret })
    }

    fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        if read_at.elapsed() > TOKEN_LASTS {
            *read_at = Instant::now();
            match self.secret.read_again().map_err(Into::into).and_then(|token| bearer(&token)) {
                Ok(renewed) => *header = renewed,
                Err(error) => warn!(%error, "cannot renew the token, so the last one is used"),
            }
        }
        header.clone()
    }
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let Ok(mut header) = HeaderValue::from_str(&format!("Bearer {}", token.trim())) else {
        bail!("the token holds a character that an HTTP header cannot");
    };
    header.set_sensitive(true);
    Ok(header)
}
