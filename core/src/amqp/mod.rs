//! All that surehop asks of a broker: declare, publish with a verdict, subscribe and settle.
//!
//! A [`Node`] opens a [`Connection`], which opens each [`Channel`]. The folder `lapin` implements
//! these traits, and no other code uses that client. The broker in memory, for tests, does too.

mod channel;
mod error;
pub(crate) mod lapin;

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use channel::{
    BindingTarget, Channel, Deliveries, Incoming, Publisher, QueueCounts, QueueDeclaration, Verdict,
};
pub use error::{Error, ErrorKind};

/// A request to the broker. Nothing is sent until it is polled, and it has no deadline of its own.
pub type Call<T> = BoxFuture<'static, Result<T, Error>>;

/// The address of one node of a broker. It prints without the password.
pub trait Node: fmt::Display + fmt::Debug + Send + Sync {
    /// The virtual host in the address.
    fn vhost(&self) -> &str;

    /// `name` shows in the broker's list of connections.
    fn connect(&self, name: String, options: &ConnectOptions) -> Call<Box<dyn Connection>>;

    /// The version of RabbitMQ, if the node answers.
    fn version(&self, options: &ConnectOptions) -> BoxFuture<'static, Option<String>>;
}

/// One connection. It never reconnects: the supervisor opens another.
pub trait Connection: fmt::Debug + Send + Sync {
    /// False once it has ended.
    fn is_connected(&self) -> bool;

    /// Whether a memory or disk alarm keeps the broker from reading it.
    fn is_blocked(&self) -> bool;

    /// Fails with `NoChannelLeft` at the broker's limit.
    fn open_channel(&self) -> BoxFuture<'_, Result<Box<dyn Channel>, Error>>;

    /// Whether any of its channels is still in use.
    fn has_open_channels(&self) -> bool;

    /// Resolves with the reason once the connection has ended.
    fn until_lost(&self) -> BoxFuture<'_, String>;

    /// On a blocked connection, this never resolves.
    fn close(&self) -> BoxFuture<'_, ()>;
}

/// The settings of a connection over a network.
#[derive(Debug, Clone)]
pub struct ConnectOptions {
    pub(crate) heartbeat: Duration,
    pub(crate) timeout: Duration,
    pub(crate) tls: Tls,
}

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// PEM certificates to trust beside the system's.
    pub roots: Option<String>,
    /// A PEM certificate chain and its PKCS#8 key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// ASCII's substitute character. In a delivery's names and properties, it stands for each byte that was
/// not UTF-8.
pub const SUBSTITUTE: u8 = 0x1a;
