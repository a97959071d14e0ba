//! The connection to RabbitMQ. `dialer` makes a `connection`, a `supervisor` keeps one up, and a
//! `link` hands out its channels.
//!
//! What surehop's other crates ask of a [`Broker`] is on three types: its two `links`, the `server`
//! at their other end, and the `declarer`, which has `declare` send each part of a topology.

mod builder;
mod connection;
mod declare;
mod declared;
mod declarer;
mod declaring_channel;
mod dialer;
mod exchange_types;
mod link;
mod links;
mod partitions;
mod refusals;
mod server;
mod settings;
mod stuck_keys;
mod supervisor;
mod version;

use std::sync::Arc;
use std::time::Duration;

pub use builder::BrokerBuilder;
pub use declare::Presence;
pub use declarer::Declarer;
pub use link::Link;
pub use links::{Links, PrivateLink};
pub use refusals::{Refusal, Refusals};
pub use server::Server;
pub use settings::QueueSettings;
pub use version::Version;

use crate::amqp::lapin::into_lapin_channel;
use crate::topology::{Difference, Topology, TopologyError};
use declared::Declared;
use dialer::Dialer;

/// Why [`Broker::connect`] failed. No variant holds a password.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL is malformed.
    #[error("invalid AMQP URL: {0}; expected amqp://user:password@host:5672/vhost")]
    InvalidUrl(String),
    /// No address gave a working connection.
    #[error("cannot connect to RabbitMQ: {0}; check the address, the vhost and the login")]
    Unreachable(String),
    /// The management API's URL is malformed.
    #[error("invalid management URL: {0}")]
    InvalidManagementUrl(String),
}

/// A supervised connection to RabbitMQ, cheap to clone.
///
/// It reconnects by itself and then declares its topology again. Publishing and consuming use
/// separate TCP connections, so that a broker that blocks publishers still lets queues drain.
///
/// ```no_run
/// # use surehop_core::{Broker, Queue, Topology};
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let broker = Broker::connect("amqp://node-1, amqp://node-2").await?;
/// broker.declare(&Topology::new().queue(Queue::new("billing"))).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Broker(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    links: Links,
    server: Server,
    declared: Declared,
    refusals: Refusals,
    connect_timeout: Duration,
}

impl Broker {
    /// Connects with the default settings. `urls` is one AMQP URL, or several between commas.
    pub async fn connect(urls: &str) -> Result<Self, ConnectError> {
        Self::builder(urls).connect().await
    }

    /// Starts a connection with other settings.
    pub fn builder(urls: &str) -> BrokerBuilder {
        BrokerBuilder::new(urls)
    }

    fn new(dialer: Dialer) -> Self {
        let dialer = Arc::new(dialer);
        let declared = Declared::default();
        Self(Arc::new(Shared {
            links: Links::new(&dialer, &declared),
            connect_timeout: dialer.options.timeout,
            server: Server::new(dialer),
            declared,
            refusals: Refusals::default(),
        }))
    }

    /// Declares `topology` now, and again after each reconnect.
    ///
    /// A queue or exchange that exists with other arguments is used as it is. Each such
    /// difference is logged and returned. It is an error if that would make a binding pass other
    /// messages than it says. If the future is dropped, a part may be declared, and repeating the call
    /// is harmless.
    pub async fn declare(&self, topology: &Topology) -> Result<Vec<Difference>, TopologyError> {
        topology.check()?;
        Box::pin(self.declarer().check_bindings(topology)).await?;
        let differences = self.declarer().declare_once(topology).await?;
        self.0.declared.with(|declared| declared.merge(topology));
        Ok(differences)
    }

    /// Stops declaring the exchanges, queues and bindings of `topology` after a reconnect, and the
    /// other bindings of those exchanges and queues. It deletes nothing on the broker.
    pub fn forget(&self, topology: &Topology) {
        self.0.declared.with(|declared| declared.remove(topology));
    }

    /// Whether the publishing connection is up.
    pub fn is_connected(&self) -> bool {
        self.links().publishing().is_up()
    }

    /// The escape hatch: a new lapin 4 channel on the publishing connection, for what surehop does
    /// not do, such as deleting a queue. Nothing supervises it, so it ends with that connection.
    pub async fn lapin_channel(&self) -> Result<lapin::Channel, ConnectError> {
        let link = self.links().publishing();
        let channel = tokio::time::timeout(self.0.connect_timeout, link.channel()).await;
        let channel = channel.ok().flatten().and_then(into_lapin_channel);
        channel.ok_or_else(|| ConnectError::Unreachable(link.trouble()))
    }

    /// Closes the connections of every clone, within a few seconds even if the broker is blocked.
    pub async fn close(&self) {
        self.links().close().await;
    }
}

#[doc(hidden)]
impl Broker {
    pub fn links(&self) -> &Links {
        &self.0.links
    }

    pub fn server(&self) -> &Server {
        &self.0.server
    }

    pub fn declarer(&self) -> Declarer<'_> {
        Declarer { broker: self }
    }
}
