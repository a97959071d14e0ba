//! The server in this process, on tokio's clock and with a wire that takes no time.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::Broker;
use surehop_core::internal::amqp::{Call, ConnectOptions, Connection, Node};
use surehop_core::internal::simulation;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::client::{Client, Reply, Request, Wire};
use super::server::{Happening, Server};
use crate::lock;

const CHANNEL_MAX: usize = 2047;
const VERSION: &str = "4.3.0";

/// A broker in memory, which runs for as long as this lives.
#[derive(Debug)]
pub struct LocalBroker {
    shared: Arc<Shared>,
    _timer: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Shared {
    server: Mutex<Server>,
    /// One moment, on tokio's clock and on the server's.
    start: (Instant, Duration),
    changed: Notify,
}

/// Weak, as the server keeps the wire of each channel.
#[derive(Debug, Clone)]
struct Address(Weak<Shared>);

impl LocalBroker {
    /// Call it inside a Tokio runtime.
    pub fn start(listener: impl FnMut(Happening<'_>) + Send + 'static) -> Self {
        let now = (simulation::now() - chrono::DateTime::UNIX_EPOCH).to_std().unwrap_or_default();
        let server = Mutex::new(Server::new(now, listener));
        let shared =
            Arc::new(Shared { server, start: (Instant::now(), now), changed: Notify::new() });
        Self { _timer: AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_time())), shared }
    }

    /// A new connection to it.
    pub fn connect(&self) -> Broker {
        let broker = Broker::builder("").on_node(Box::new(Address(Arc::downgrade(&self.shared))));
        broker.links().publishing().start();
        broker
    }

    /// Looks at the server, or changes it.
    pub fn with<T>(&self, work: impl FnOnce(&mut Server) -> T) -> T {
        self.shared.with(work)
    }
}

impl Shared {
    fn with<T>(&self, work: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = lock(&self.server);
        server.pass_time(self.start.1 + self.start.0.elapsed());
        self.changed.notify_one();
        work(&mut server)
    }

    async fn keep_time(self: Arc<Self>) {
        let (instant, since_epoch) = self.start;
        loop {
            let deadline = {
                let mut server = lock(&self.server);
                server.pass_time(since_epoch + instant.elapsed());
                server.next_deadline()
            };
            match deadline {
                Some(at) => {
                    drop(timeout_at(instant + (at - since_epoch), self.changed.notified()).await)
                }
                None => self.changed.notified().await,
            }
        }
    }
}

impl Wire for Address {
    fn to_server(&self, request: Request) {
        if let Some(shared) = self.0.upgrade() {
            shared.with(request);
        }
    }

    fn to_client(&self, reply: Reply) {
        reply();
    }
}

impl Node for Address {
    fn vhost(&self) -> &str {
        "/"
    }

    fn connect(&self, _: String, _: &ConnectOptions) -> Call<Box<dyn Connection>> {
        let client = Client::new(Arc::new(self.clone()), CHANNEL_MAX);
        Box::pin(async { Ok(Box::new(client) as _) })
    }

    fn version(&self, _: &ConnectOptions) -> BoxFuture<'static, Option<String>> {
        Box::pin(async { Some(VERSION.to_owned()) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the broker in memory")
    }
}
