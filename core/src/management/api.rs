use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Listed, Policy};
use crate::renewal::Renewal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A broker takes its time to list many thousands of queues.
const TIMEOUT: Duration = Duration::from_secs(60);
const RECENT: Duration = Duration::from_secs(10);
const COLUMNS: (&str, &str) = (
    "columns",
    "name,type,exclusive,consumers,messages,messages_unacknowledged,arguments,policy,operator_policy,\
     effective_policy_definition,single_active_consumer_tag",
);
/// With these, the broker counts for itself, also where it collects no statistics.
const COUNTED: [(&str, &str); 3] =
    [COLUMNS, ("disable_stats", "true"), ("enable_queue_totals", "true")];

type Listing = Result<Arc<[Listed]>, String>;

/// RabbitMQ's management API, which surehop only reads. No error holds its password.
#[derive(Clone)]
pub struct Api {
    url: Arc<Mutex<Url>>,
    renewal: Option<Renewal>,
    client: reqwest::Client,
    recent: Arc<Mutex<Option<CachedListing>>>,
}

struct CachedListing {
    listing: Listing,
    fetched_at: Instant,
}

impl Api {
    /// For a URL such as `http://user:password@localhost:15672`.
    pub fn new(url: &str) -> Result<Self, String> {
        crate::tls::install_crypto_provider();
        // A proxy would see the login.
        let client = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            url: Arc::new(Mutex::new(parse(url)?)),
            renewal: None,
            client: client.build().map_err(describe)?,
            recent: Arc::default(),
        })
    }

    /// Asks `url` for the URL before each request. If that fails, the last one is used.
    #[must_use]
    pub fn renew_url<Asking, E: std::fmt::Display>(
        mut self,
        url: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        self.renewal = Some(Renewal::new(url));
        self
    }

    /// Every queue of a vhost.
    pub async fn queues(&self, vhost: &str) -> Result<Vec<Listed>, String> {
        let mut queues: Vec<Listed> =
            self.get(&["queues", vhost], &COUNTED).await.map_err(describe)?;
        if !queues.iter().all(Listed::knows_policies) {
            self.add_policies(vhost, &mut queues).await?;
        }
        Ok(queues)
    }

    /// Fills in what the broker gives only among its statistics.
    pub async fn add_consumers(&self, vhost: &str, queues: &mut [Listed]) -> Result<(), String> {
        let columns = ("columns", "name,consumers,single_active_consumer_tag");
        let counted: Vec<Listed> =
            self.get(&["queues", vhost], &[columns]).await.map_err(describe)?;
        let by_name: HashMap<_, _> = counted.iter().map(|one| (&one.name, one)).collect();
        for queue in queues {
            let Some(counted) = by_name.get(&queue.name) else { continue };
            queue.consumers = counted.consumers.or(queue.consumers);
            if counted.single_active_consumer_tag.is_some() {
                queue.single_active_consumer_tag.clone_from(&counted.single_active_consumer_tag);
            }
        }
        Ok(())
    }

    /// Whether any node has a memory or disk alarm.
    pub async fn has_alarm(&self) -> Result<bool, String> {
        match self.get::<serde::de::IgnoredAny>(&["health", "checks", "alarms"], &[]).await {
            Err(error) if error.status() == Some(StatusCode::SERVICE_UNAVAILABLE) => Ok(true),
            answer => answer.map(|_| false).map_err(describe),
        }
    }

    /// Like [`queues`](Self::queues), but asked only once for all the consumers that start together.
    pub async fn recent_queues(&self, vhost: &str) -> Listing {
        let mut recent = self.recent.lock().await;
        if let Some(cached) = &*recent
            && cached.fetched_at.elapsed() < RECENT
        {
            return cached.listing.clone();
        }
        let listing = self.queues(vhost).await.map(Arc::from);
        *recent = Some(CachedListing { listing: listing.clone(), fetched_at: Instant::now() });
        listing
    }

    /// One queue, if it exists.
    pub async fn queue(&self, vhost: &str, name: &str) -> Result<Option<Listed>, String> {
        match self.get::<Listed>(&["queues", vhost, name], &COUNTED).await {
            Ok(queue) if queue.knows_policies() => Ok(Some(queue)),
            Ok(_) => Ok(self.queues(vhost).await?.into_iter().find(|queue| queue.name == name)),
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) => Err(describe(error)),
        }
    }

    /// The policies and the operator policies, if this login may list them.
    pub async fn policies(&self, vhost: &str) -> Option<[Vec<Policy>; 2]> {
        let list = async |kind| self.get(&[kind, vhost], &[]).await.ok();
        Some([list("policies").await?, list("operator-policies").await?])
    }

    /// RabbitMQ 3.10 gives a queue's policies only among its statistics, which may be off or not
    /// yet collected. Without them it names the policy, but not the operator policy.
    async fn add_policies(&self, vhost: &str, queues: &mut [Listed]) -> Result<(), String> {
        let with_statistics: Vec<Listed> =
            self.get(&["queues", vhost], &[COLUMNS]).await.map_err(describe)?;
        let by_name: HashMap<_, _> = with_statistics.iter().map(|one| (&one.name, one)).collect();
        let policies = self.policies(vhost).await;
        for queue in queues.iter_mut().filter(|queue| !queue.knows_policies()) {
            queue.learn_policies(by_name.get(&queue.name).copied(), policies.as_ref());
        }
        Ok(())
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> reqwest::Result<T> {
        if let Some(renewal) = &self.renewal
            && let Some(renewed) = renewal.ask("the management API", TIMEOUT, parse).await
        {
            *self.url.lock().await = renewed;
        }
        let mut url = self.url.lock().await.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        url.query_pairs_mut().extend_pairs(query);
        self.client.get(url).send().await?.error_for_status()?.json().await
    }
}

fn parse(url: &str) -> Result<Url, String> {
    let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // Such a URL can parse, with a part of the password taken for its host or its path.
    let is_whole =
        |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.path().contains('@');
    Ok(url.filter(is_whole).ok_or(
        "expected a URL like http://user:password@host:15672, or https:// for TLS, with no \
         parameters, and with / ? and # in the password percent-encoded",
    )?)
}

pub(super) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").finish_non_exhaustive()
    }
}
