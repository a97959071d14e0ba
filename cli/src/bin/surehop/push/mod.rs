//! A user's HTTP worker as a handler. `request` says what it gets, `reply` what its answer means,
//! `blame` whose fault a failure is, and `breaks` which of several messages has killed it.

mod blame;
mod breaks;
mod content;
mod reply;
mod request;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Certificate, Client, Response, Url};
use surehop_consumer::{Delivery, Failure, Raw};
use surehop_outbox_relay::internal::{Secret, read_settings_file};
use tokio::time::{Instant, timeout};
use tracing::warn;

use blame::{Blame, Trouble};
use breaks::Breaks;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 2 s after which Gunicorn, the quickest of the usual servers, closes an idle connection.
const KEEP_IDLE: Duration = Duration::from_millis(1500);
/// So many requests to wait in a row are an outage, in which the consumer slows down.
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
    blame: Blame,
    /// How long a request may take. It may wait as long again for its turn.
    timeout: Duration,
    unavailable_in_a_row: AtomicU32,
}

impl Push {
    /// `None` without `--url`. It does not connect, as a worker may start after its consumer.
    pub fn worker(&self, timeout: Duration) -> anyhow::Result<Option<Worker>> {
        let Some(url) = &self.url else { return Ok(None) };
        ensure!(!timeout.is_zero(), "--timeout must be above zero");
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
            blame: Blame::default(),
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
        let (reason, is_spared) = match request.timeout(self.timeout).send().await {
            Ok(response) => {
                turn.answered();
                let is_outage = self.is_outage(&response, &delivery);
                return reply::outcome(response, is_outage).await;
            }
            Err(error) if error.is_connect() => return Err(breaks::down(describe(error))),
            Err(error) if error.is_timeout() => (
                format!("the worker did not answer in {:?}", self.timeout),
                self.blame.meets_all(Trouble::Timeout, &delivery),
            ),
            Err(error) => {
                let is_free = turn.broke();
                let meets_all = self.blame.meets_all(Trouble::BrokenConnection, &delivery);
                (format!("the worker gave no answer: {}", describe(error)), is_free || meets_all)
            }
        };
        Err(if is_spared { Failure::unavailable(reason) } else { Failure::transient(reason) })
    }

    /// Notes an answer, and says whether it is for every message and not for this one alone.
    fn is_outage(&self, response: &Response, delivery: &Delivery<Raw>) -> bool {
        let status = response.status();
        if reply::settles(status) {
            self.blame.one_got_through();
        } else if reply::asks_to_wait(response) {
            return self.unavailable_in_a_row.fetch_add(1, Relaxed) >= OUTAGE_FROM;
        }
        self.unavailable_in_a_row.store(0, Relaxed);
        self.blame.meets_all(Trouble::Status(status), delivery)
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
