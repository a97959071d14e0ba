use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::DiscoveryError;

const TIMEOUT: Duration = Duration::from_secs(10);
const COLUMNS: &str = "name,exclusive,messages,arguments,effective_policy_definition";

/// RabbitMQ's management API, which surehop only reads.
#[derive(Clone)]
pub struct Management {
    url: Url,
    client: reqwest::Client,
}

/// A queue as the API lists it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listed {
    pub name: String,
    pub exclusive: bool,
    /// Unlike AMQP's count, it includes those that cannot be dead-lettered yet.
    pub messages: Option<u64>,
    arguments: Value,
    effective_policy_definition: Value,
}

impl Management {
    /// For a URL such as `http://user:password@localhost:15672`.
    pub fn new(url: &str) -> Result<Self, DiscoveryError> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let expected = || {
            DiscoveryError::Management("expected a URL like http://user:password@host:15672".into())
        };
        surehop_core::internal::install_crypto_provider();
        let client =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        Ok(Self { url: url.ok_or_else(expected)?, client: client.build().map_err(failure)? })
    }

    pub(crate) async fn queues(&self, vhost: &str) -> Result<Vec<Listed>, DiscoveryError> {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "queues", vhost]);
        }
        url.query_pairs_mut().append_pair("columns", COLUMNS);
        let response =
            self.client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        response.map_err(failure)?.json().await.map_err(failure)
    }
}

fn failure(error: reqwest::Error) -> DiscoveryError {
    DiscoveryError::Management(format!("{:#}", anyhow::Error::from(error.without_url())))
}

impl fmt::Debug for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Management").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

impl Listed {
    /// Whether it is a part of any ladder.
    pub fn is_wait_queue(&self) -> bool {
        self.arguments["x-message-ttl"].is_number()
            && [".level.", ".exit.", ".tier."].iter().any(|kind| self.name.contains(kind))
    }

    /// Whether it is the last wait queue before a destination, where nothing should stay.
    pub fn is_exit(&self) -> bool {
        self.is_wait_queue() && self.arguments["x-message-ttl"] == 0
    }

    /// The exchange and the fixed routing key, by an argument or by a policy.
    pub fn dead_letter_route(&self) -> Option<(&str, Option<&str>)> {
        let setting = |name: &str| {
            self.arguments[format!("x-{name}")]
                .as_str()
                .or(self.effective_policy_definition[name].as_str())
        };
        Some((setting("dead-letter-exchange")?, setting("dead-letter-routing-key")))
    }

    /// With a TTL, a queue may dead-letter to a work queue as a way to delay.
    pub fn dead_letter_queue(&self) -> Option<String> {
        let (exchange, key) = self.dead_letter_route()?;
        key.filter(|_| exchange.is_empty() && self.arguments["x-message-ttl"].is_null())
            .map(str::to_owned)
    }
}
