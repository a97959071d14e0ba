//! A connection to the server, over any wire.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::future::BoxFuture;
use surehop_core::internal::amqp::{self, Error, ErrorKind};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::channel::MemoryChannel;
use super::server::{ConnectionId, Server};
use crate::lock;

/// What a client has the server do.
pub type Request = Box<dyn FnOnce(&mut Server) + Send>;
/// What the server has a client learn.
pub type Reply = Box<dyn FnOnce() + Send>;

/// Carries requests and replies, each kind in its order. One that breaks may lose the last of them.
pub trait Wire: Send + Sync {
    /// Sends a request on its way.
    fn to_server(&self, request: Request);

    /// Sends a reply on its way.
    fn to_client(&self, reply: Reply);
}

/// One connection. Dropping it closes it.
pub struct Client {
    socket: Arc<Socket>,
    ending: Arc<Ending>,
    channel_max: usize,
    channels: Mutex<Vec<Weak<Ending>>>,
}

/// A connection's way to the server, which an alarm can block.
pub(super) struct Socket {
    pub id: ConnectionId,
    wire: Arc<dyn Wire>,
    is_blocked: Arc<AtomicBool>,
}

impl Socket {
    pub fn to_server(&self, request: Request) {
        let id = self.id;
        self.wire.to_server(Box::new(move |server| server.read(id, request)));
    }

    pub fn to_client(&self, reply: Reply) {
        self.wire.to_client(reply);
    }

    pub fn begin_publish(&self) {
        let (id, wire, known) = (self.id, self.wire.clone(), self.is_blocked.clone());
        let tell = move |is_blocked| {
            let known = known.clone();
            wire.to_client(Box::new(move || known.store(is_blocked, Relaxed)));
        };
        self.wire.to_server(Box::new(move |server| server.expect_publish(id, Box::new(tell))));
    }
}

/// Whether, and why, a connection or a channel has ended.
#[derive(Debug, Default)]
pub(super) struct Ending {
    ended: CancellationToken,
    error: OnceLock<Error>,
}

impl Ending {
    pub fn end(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.ended.cancel();
    }

    pub fn is_over(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn until_over(&self) -> Error {
        self.ended.cancelled().await;
        self.error.get().cloned().unwrap_or_else(|| lost("the connection has ended"))
    }
}

pub(super) fn lost(text: &str) -> Error {
    Error { kind: ErrorKind::Lost, text: text.to_owned() }
}

pub(super) fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed)
}

/// Sends a request at once. The future gives its answer, or why none will come.
pub(super) fn ask<T: Send + 'static>(
    socket: &Arc<Socket>,
    ending: &Arc<Ending>,
    request: impl FnOnce(&mut Server) -> Option<T> + Send + 'static,
) -> amqp::Call<T> {
    let ((reply, answer), back, ending) = (oneshot::channel(), socket.clone(), ending.clone());
    if !ending.is_over() {
        socket.to_server(Box::new(move |server| {
            if let Some(value) = request(server) {
                back.to_client(Box::new(|| drop(reply.send(value))));
            }
        }));
    }
    Box::pin(async move {
        tokio::select! {
            biased;
            Ok(value) = answer => Ok(value),
            error = ending.until_over() => Err(error),
        }
    })
}

impl Client {
    /// A connection that may have `channel_max` channels open.
    pub fn new(wire: Arc<dyn Wire>, channel_max: usize) -> Self {
        let socket = Arc::new(Socket { id: new_id(), wire, is_blocked: Arc::default() });
        Self { socket, ending: Arc::default(), channel_max, channels: Mutex::default() }
    }

    /// What the server does when it finds the wire broken.
    pub fn loss_at_the_server(&self) -> Request {
        let id = self.socket.id;
        Box::new(move |server| server.disconnect(id))
    }

    /// What the client does when it finds the wire broken.
    pub fn loss_at_the_client(&self) -> Reply {
        let ending = self.ending.clone();
        Box::new(move || ending.end(lost("the link is broken")))
    }

    fn open_channels(&self) -> usize {
        let mut channels = lock(&self.channels);
        channels.retain(|channel| channel.upgrade().is_some_and(|ending| !ending.is_over()));
        channels.len()
    }
}

impl amqp::Connection for Client {
    fn is_connected(&self) -> bool {
        !self.ending.is_over()
    }

    fn is_blocked(&self) -> bool {
        self.socket.is_blocked.load(Relaxed)
    }

    fn open_channel(&self) -> BoxFuture<'_, Result<Box<dyn amqp::Channel>, Error>> {
        Box::pin(async {
            if self.open_channels() >= self.channel_max {
                return Err(Error {
                    kind: ErrorKind::NoChannelLeft,
                    text: "no channel is left".into(),
                });
            }
            let ending =
                Arc::new(Ending { ended: self.ending.ended.child_token(), error: OnceLock::new() });
            lock(&self.channels).push(Arc::downgrade(&ending));
            Ok(Box::new(MemoryChannel::open(self.socket.clone(), ending).await?) as _)
        })
    }

    fn has_open_channels(&self) -> bool {
        self.open_channels() > 0
    }

    fn until_lost(&self) -> BoxFuture<'_, String> {
        Box::pin(async { self.ending.until_over().await.text })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let disconnect = self.loss_at_the_server();
            let close = |server: &mut Server| {
                disconnect(server);
                Some(())
            };
            let _ = ask(&self.socket, &self.ending, close).await;
            self.ending.end(lost("the connection is closed"));
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.ending.end(lost("the connection is closed"));
        self.socket.wire.to_server(self.loss_at_the_server());
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.socket.id).finish_non_exhaustive()
    }
}
