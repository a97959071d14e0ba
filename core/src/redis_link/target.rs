use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisResult};
use tokio_util::task::AbortOnDropHandle;

use super::sentinels::Sentinels;
use super::stand_in::StandIn;
use crate::url_query::check_parameters;

/// What a Redis URL names.
pub(super) enum Target {
    Single(Box<Client>),
    Sentinel(Arc<Sentinels>),
    Cluster(Box<ClusterClient>),
    StandIn(StandIn),
}

pub(super) enum Connection {
    Single(MultiplexedConnection),
    /// With the task that ends when the Sentinels name another.
    Primary(MultiplexedConnection, AbortOnDropHandle<()>),
    Cluster(ClusterConnection),
    StandIn(StandIn),
}

impl Connection {
    pub fn is_current(&self) -> bool {
        !matches!(self, Self::Primary(_, watching) if watching.is_finished())
    }
}

/// It has no timeout, as the link puts one deadline on the whole call.
pub(super) async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// The hosts and ports of a URL that [`Target::parse`] took.
pub(super) fn hosts_in(url: &str) -> &str {
    let rest = url.trim().split_once("://").unwrap_or_default().1;
    let rest = rest.split("sentinel_password=").next().unwrap_or_default();
    // A socket's URL has no host, and has its password in the query.
    if rest.starts_with('/') {
        return "its socket";
    }
    rest.rsplit('@').next().and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default()
}

/// The URL without the Sentinels' own login, and that login as it stands before a host.
fn take_sentinel_login(url: &str) -> (String, String) {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let mut user = "";
    let mut password = None;
    let mut others = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sentinel_username", value)) => user = value,
            Some(("sentinel_password", value)) => password = Some(value),
            _ => others.push(parameter),
        }
    }
    let rest =
        if others.is_empty() { address.into() } else { [address, &others.join("&")].join("?") };
    (rest, password.map(|password| format!("{user}:{password}@")).unwrap_or_default())
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").ok_or("it has no scheme")?;
        let scheme = scheme.to_ascii_lowercase();
        let known: &[&str] = match scheme.rsplit('+').next() {
            Some("unix") => &["protocol", "db", "user", "pass"],
            Some("sentinel") => &["sentinel_username", "sentinel_password"],
            _ => &["protocol"],
        };
        check_parameters(url, known, "rediss://")?;
        let Some((scheme, set_up @ ("sentinel" | "cluster"))) = scheme.split_once('+') else {
            return Client::open(url)
                .map(Box::new)
                .map(Self::Single)
                .map_err(|error| error.to_string());
        };
        let (rest, sentinel_login) = take_sentinel_login(rest);
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let nodes = |login: &str| {
            let node = |host| format!("{scheme}://{login}{host}").into_connection_info();
            hosts.split(',').map(node).collect::<Result<Vec<_>, _>>().map_err(|e| e.to_string())
        };

        if set_up == "cluster" {
            let client = ClusterClient::new(nodes(login)?).map_err(|error| error.to_string())?;
            return Ok(Self::Cluster(Box::new(client)));
        }
        let (service, db) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err("a Sentinel URL ends in the service's name, such as /mymaster".into());
        }
        let each = nodes(&sentinel_login)?.into_iter().map(Client::open);
        let sentinels = Sentinels {
            each: each.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            service: service.to_owned(),
            around_address: (format!("{scheme}://{login}"), format!("/{db}")),
        };
        sentinels.client_for(&("primary".into(), 6379)).map_err(|error| error.to_string())?;
        Ok(Self::Sentinel(sentinels.into()))
    }

    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        Ok(match self {
            Self::Single(client) => Connection::Single(connect(client).await?),
            Self::Sentinel(sentinels) => {
                let (primary, watching) = sentinels.connect_to_primary().await?;
                Connection::Primary(primary, watching)
            }
            Self::Cluster(client) => Connection::Cluster(client.get_async_connection().await?),
            Self::StandIn(stand_in) => Connection::StandIn(stand_in.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_come_without_the_login() {
        for (url, hosts) in [
            ("redis://cache", "cache"),
            ("rediss://u:s3@cret@cache:6379/2?protocol=resp3", "cache:6379"),
            ("redis+sentinel://:s3/cret@a:1,b:2/main", "a:1,b:2"),
            ("redis+sentinel://a:1/main?sentinel_password=s3@cret", "a:1"),
            ("redis+unix:///run/redis.sock?pass=s3@cret", "its socket"),
        ] {
            assert_eq!(hosts_in(url), hosts);
        }
    }
}
