//! The connection to RabbitMQ. `dialer` makes a `connection`, a `supervisor` keeps one up, and a
//! `link` hands out its channels. `declare` sends a topology to the broker.

mod builder;
mod connection;
mod declare;
mod declared;
mod declaring_channel;
mod dialer;
mod link;
mod partitions;
mod refusals;
mod supervisor;
mod version;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use builder::BrokerBuilder;
pub use declare::Presence;
pub use link::Link;
pub use refusals::{Refusal, Refusals};
pub use version::Version;

use crate::amqp::lapin::into_lapin_channel;
use crate::management::{self, Api, Harm, Listed};
use crate::topology::{Difference, Queue, Topology, TopologyError};
use declared::Declared;
use declaring_channel::DeclaringChannel;
use dialer::{Dialer, Role};
use supervisor::Supervisor;

/// Asking leaves a line in the broker's log, and an upgrade changes the answer.
const VERSION_LASTS: Duration = Duration::from_secs(60);
/// While one connection creates a quorum queue, the broker may tell another that its node is down.
const QUEUE_STARTS_WITHIN: Duration = Duration::from_secs(5);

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
    dialer: Arc<Dialer>,
    publishing: Link,
    consuming: Link,
    declared: Declared,
    refusals: Refusals,
    management: OnceLock<Api>,
    version: tokio::sync::Mutex<Option<(Version, Instant)>>,
    closing: CancellationToken,
    _close_on_drop: DropGuard,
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
        let (dialer, declared) = (Arc::new(dialer), Declared::default());
        let closing = CancellationToken::new();
        let link = |role| {
            Link::new(Supervisor::new(role, dialer.clone(), declared.clone(), closing.clone()))
        };
        Self(Arc::new(Shared {
            dialer: dialer.clone(),
            publishing: link(Role::Publishing),
            consuming: link(Role::Consuming),
            declared,
            refusals: Refusals::default(),
            management: OnceLock::new(),
            version: tokio::sync::Mutex::default(),
            _close_on_drop: closing.clone().drop_guard(),
            closing,
        }))
    }

    /// Declares `topology` now, and again after each reconnect.
    ///
    /// A queue or exchange that exists with other arguments is used as it is. Each such
    /// difference is logged and returned. If the future is dropped, a part may be declared, and
    /// repeating the call is harmless.
    pub async fn declare(&self, topology: &Topology) -> Result<Vec<Difference>, TopologyError> {
        let differences = self.declare_once(topology).await?;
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
        self.0.publishing.is_up()
    }

    /// The escape hatch: a new lapin 4 channel on the publishing connection, for what surehop does
    /// not do, such as deleting a queue. Nothing supervises it, so it ends with that connection.
    pub async fn lapin_channel(&self) -> Result<lapin::Channel, ConnectError> {
        let link = &self.0.publishing;
        let channel = tokio::time::timeout(self.0.dialer.options.timeout, link.channel()).await;
        let channel = channel.ok().flatten().and_then(into_lapin_channel);
        channel.ok_or_else(|| ConnectError::Unreachable(link.trouble()))
    }

    /// Closes the connections of every clone, within a few seconds even if the broker is blocked.
    pub async fn close(&self) {
        self.0.closing.cancel();
        tokio::join!(self.0.publishing.closed(), self.0.consuming.closed());
    }

    // Declarations use the consuming connection: an alarm never blocks it, and exclusive queues
    // must belong to it.
    fn declaring_channel(&self) -> DeclaringChannel<'_> {
        DeclaringChannel::new(&self.0.consuming)
    }
}

#[doc(hidden)]
impl Broker {
    pub fn name(&self) -> &str {
        &self.0.dialer.name
    }

    pub fn vhost(&self) -> &str {
        &self.0.dialer.nodes.vhost
    }

    /// The version of RabbitMQ at the first address that answers.
    pub async fn version(&self) -> Option<Version> {
        let mut known = self.0.version.lock().await;
        if known.as_ref().is_none_or(|(_, asked)| asked.elapsed() > VERSION_LASTS) {
            *known = self.0.dialer.version().await.map(|text| (Version(text), Instant::now()));
        }
        known.as_ref().map(|(version, _)| version.clone())
    }

    pub fn refusals(&self) -> &Refusals {
        &self.0.refusals
    }

    pub fn management(&self) -> Option<&Api> {
        self.0.management.get()
    }

    /// Logs what policies do to the queues to which `role_of` gives a role, and returns that.
    /// Without the management API there is nothing to see.
    pub async fn warn_of_policies(
        &self,
        role_of: impl Fn(&Listed) -> Option<management::Role>,
    ) -> Vec<Harm> {
        match self.management() {
            Some(api) => management::warn_of_policies(api, self.vhost(), role_of).await,
            None => Vec::new(),
        }
    }

    /// Has no effect if the broker has a management API already.
    pub fn use_management(&self, api: Api) {
        let _ = self.0.management.set(api);
    }

    pub fn is_closed(&self) -> bool {
        self.0.closing.is_cancelled()
    }

    pub fn publishing(&self) -> &Link {
        &self.0.publishing
    }

    pub fn consuming(&self) -> &Link {
        &self.0.consuming
    }

    /// Declares without remembering.
    pub async fn declare_once(
        &self,
        topology: &Topology,
    ) -> Result<Vec<Difference>, TopologyError> {
        topology.check()?;
        let mut differences = self.declare_objects(topology).await?;
        for queue in topology.queues.iter().filter(|queue| queue.partition_count().is_some()) {
            // One with other settings may have no single active consumer, and then keeps no order.
            if !differences.iter().any(|difference| difference.name == queue.name) {
                differences.extend(Box::pin(self.declare_partitions(queue)).await?);
            }
        }
        Ok(differences)
    }

    async fn declare_objects(&self, topology: &Topology) -> Result<Vec<Difference>, TopologyError> {
        let (mut channel, mut differences) = (self.declaring_channel(), Vec::new());
        channel.reach().await?;
        for object in topology.objects() {
            differences.extend(channel.declare(&object, QUEUE_STARTS_WITHIN).await?);
            object.as_destination().iter().for_each(|declared| self.0.refusals.forget(declared));
        }
        Ok(differences)
    }

    /// Whether all the queues and exchanges of `topology` exist.
    pub async fn presence(&self, topology: &Topology) -> Result<Presence, TopologyError> {
        let (mut channel, mut presence) = (self.declaring_channel(), Presence::There);
        for object in topology.objects() {
            match channel.presence(&object).await? {
                Presence::There => {}
                Presence::Missing => return Ok(Presence::Missing),
                Presence::Hidden => presence = Presence::Hidden,
            }
        }
        Ok(presence)
    }

    /// Whether no queue or exchange of `topology` is known to be missing.
    pub async fn has(&self, topology: &Topology) -> Result<bool, TopologyError> {
        Ok(self.presence(topology).await? != Presence::Missing)
    }

    /// Deletes the bindings, the queues with their messages, and the exchanges.
    pub async fn delete(&self, topology: &Topology) -> Result<(), TopologyError> {
        let mut channel = self.declaring_channel();
        for object in topology.objects().iter().rev() {
            channel.delete(object).await?;
        }
        Ok(())
    }

    /// Whether an exchange that exists is one of the x-delay plugin's, if this login may ask.
    pub async fn is_delay_exchange(&self, name: &str) -> Result<Option<bool>, TopologyError> {
        self.declaring_channel().is_delay_exchange(name).await
    }

    /// The declared description of a queue.
    pub fn declared_queue(&self, name: &str) -> Option<Queue> {
        self.0.declared.with(|declared| declared.queue_named(name))
    }

    /// Whether the exchange was declared with an alternate exchange.
    pub fn has_alternate(&self, exchange: &str) -> bool {
        self.0.declared.with(|declared| declared.has_alternate(exchange))
    }

    /// The declared bindings that a queue loses if it is deleted.
    pub fn declared_bindings(&self, queue: &str) -> Topology {
        self.0.declared.with(|declared| declared.bindings_of(queue))
    }
}
