use std::time::Duration;

use super::dialer::{Dialer, Nodes};
use super::{Broker, ConnectError};
use crate::Backoff;
use crate::amqp::lapin::Address;
use crate::amqp::{ConnectOptions, Node, Tls};
use crate::management::Api;
use crate::renewal::Renewal;

/// The settings of a [`Broker`].
#[must_use]
pub struct BrokerBuilder {
    urls: String,
    dialer: Dialer,
    management: Option<Result<Api, ConnectError>>,
}

impl BrokerBuilder {
    pub(super) fn new(urls: &str) -> Self {
        let program = std::env::current_exe().ok();
        let program = program.as_deref().and_then(|path| path.file_stem()?.to_str());
        let dialer = Dialer {
            nodes: Nodes::default(),
            renewal: None,
            name: program.unwrap_or("surehop").to_owned(),
            options: ConnectOptions {
                heartbeat: Duration::from_secs(10),
                timeout: Duration::from_secs(10),
                tls: Tls::default(),
            },
            backoff: Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5)),
        };
        Self { urls: urls.into(), dialer, management: None }
    }

    /// The name in the broker's list of connections. Default: the program's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.dialer.name = name.into();
        self
    }

    /// A silent link is given up after two to three heartbeats. A `heartbeat` in the URL wins.
    /// Default: 10 s.
    pub fn heartbeat(mut self, heartbeat: Duration) -> Self {
        self.dialer.options.heartbeat = heartbeat;
        self
    }

    /// The time that each address gets for TCP, TLS and the AMQP handshake. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.dialer.options.timeout = timeout;
        self
    }

    /// The waits between reconnects. Default: 100 ms, doubling to 5 s.
    pub fn reconnect(mut self, backoff: Backoff) -> Self {
        self.dialer.backoff = backoff;
        self
    }

    /// Asks `url` for the URLs before each new connection, so that a rotated password needs no
    /// restart. If that fails, or takes over 5 s, the last ones are used, with a warning. The vhost
    /// cannot change.
    pub fn renew_url<Asking, E: std::fmt::Display>(
        mut self,
        url: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        self.dialer.renewal = Some(Renewal::new(url));
        self
    }

    /// Trusts these PEM certificates for `amqps://`, beside the system's.
    pub fn trust(mut self, certificates: impl Into<String>) -> Self {
        self.dialer.options.tls.roots = Some(certificates.into());
        self
    }

    /// Presents this PEM certificate chain and PKCS#8 key for `amqps://`.
    pub fn identity(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.dialer.options.tls.identity = Some((certificate.into(), key.into()));
        self
    }

    /// The URL of RabbitMQ's management API, such as `http://user:password@localhost:15672`. With
    /// it, consumers and relays warn of a policy that harms their queues, which AMQP does not show.
    #[cfg(feature = "management")]
    pub fn management(mut self, url: &str) -> Self {
        self.management = Some(Api::new(url).map_err(ConnectError::InvalidManagementUrl));
        self
    }

    #[cfg(feature = "management")]
    #[doc(hidden)]
    pub fn management_api(mut self, api: Api) -> Self {
        self.management = Some(Ok(api));
        self
    }

    /// Tries each address once, and fails if none answers.
    pub async fn connect(self) -> Result<Broker, ConnectError> {
        let broker = self.connect_in_background()?;
        broker.links().publishing().first_attempt().await.map_err(ConnectError::Unreachable)?;
        Ok(broker)
    }

    /// Returns at once and keeps trying, for a worker that may start before its broker.
    /// Call it inside a Tokio runtime.
    pub fn connect_in_background(self) -> Result<Broker, ConnectError> {
        let broker = self.connect_on_use()?;
        broker.links().publishing().start();
        Ok(broker)
    }

    /// Connects on first use to `node`, in place of the addresses.
    #[doc(hidden)]
    pub fn on_node(self, node: Box<dyn Node>) -> Broker {
        Broker::new(Dialer { nodes: Nodes::new([node]), ..self.dialer })
    }

    /// Only checks the settings.
    #[doc(hidden)]
    pub fn connect_on_use(self) -> Result<Broker, ConnectError> {
        let addresses = Address::parse_list(&self.urls, &self.dialer.options.tls)
            .map_err(ConnectError::InvalidUrl)?;
        let nodes = Nodes::new(addresses.into_iter().map(|address| Box::new(address) as _));
        let broker = Broker::new(Dialer { nodes, ..self.dialer });
        if let Some(api) = self.management {
            broker.server().use_management(api?);
        }
        Ok(broker)
    }
}

impl std::fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BrokerBuilder").field("dialer", &self.dialer).finish_non_exhaustive()
    }
}
