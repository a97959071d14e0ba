//! Connections that are slow, stall and break. Nothing crosses one until the world moves it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use surehop_core::internal::amqp::{Call, ConnectOptions, Connection, Error, ErrorKind, Node};
use surehop_testing::internal::{Client, Reply, Server, Wire};

use crate::{lock, trace};

/// So few that a channel which leaks with each error shows within one run.
const CHANNEL_MAX: usize = 3;

pub type Request<S> = Box<dyn FnOnce(&mut S) + Send>;

/// All the connections to one server of the type `S`.
pub struct Network<S>(Arc<Mutex<Links<S>>>);

struct Links<S> {
    open: Vec<Link<S>>,
    /// Until then, the server takes no connection.
    down_until: Duration,
}

/// One connection.
pub struct Link<S>(Arc<Mutex<Traffic<S>>>);

struct Traffic<S> {
    /// The number of its process.
    owner: usize,
    requests: VecDeque<Request<S>>,
    replies: VecDeque<Reply>,
    stalled_until: Duration,
    /// When the server and the client find out, once it is broken.
    found_broken: Option<(Duration, Duration)>,
    is_closed_at_the_server: bool,
    loss_at_the_server: Option<Request<S>>,
    loss_at_the_client: Option<Reply>,
}

impl<S> Network<S> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Links { open: Vec::new(), down_until: Duration::ZERO })))
    }

    /// `None` while the server is down.
    pub fn connect(&self, owner: usize) -> Option<Link<S>> {
        let mut links = lock(&self.0);
        let link = (links.down_until <= trace::now()).then(|| Link::new(owner))?;
        links.open.push(link.clone());
        Some(link)
    }

    pub fn links(&self) -> Vec<Link<S>> {
        lock(&self.0).open.clone()
    }

    pub fn links_of(&self, owner: usize) -> Vec<Link<S>> {
        self.links().into_iter().filter(|link| lock(&link.0).owner == owner).collect()
    }

    pub fn refuse_until(&self, time: Duration) {
        let mut links = lock(&self.0);
        links.down_until = links.down_until.max(time);
    }

    /// Moves most of what is on its way, one connection after the other in any order.
    pub fn carry(&self, server: &mut S, rng: &mut Rng) {
        let mut links = self.links();
        rng.shuffle(&mut links);
        links.iter().for_each(|link| link.carry(server, rng));
        drop(links);
        let over = Vec::from_iter(lock(&self.0).open.extract_if(.., |link| link.is_over()));
        // A connection with no channel may still own an exclusive queue.
        over.iter().for_each(|link| link.tell_server_of_loss(server));
    }

    /// What is on its way holds its own connection, and so would never be freed.
    pub fn clear(&self) {
        for link in std::mem::take(&mut lock(&self.0).open) {
            link.break_off(Duration::ZERO, Duration::ZERO);
            link.lose_requests();
        }
    }
}

impl<S> Link<S> {
    fn new(owner: usize) -> Self {
        Self(Arc::new(Mutex::new(Traffic {
            owner,
            requests: VecDeque::new(),
            replies: VecDeque::new(),
            stalled_until: Duration::ZERO,
            found_broken: None,
            is_closed_at_the_server: false,
            loss_at_the_server: None,
            loss_at_the_client: None,
        })))
    }

    pub fn on_loss(&self, at_the_server: Option<Request<S>>, at_the_client: Reply) {
        let mut traffic = lock(&self.0);
        traffic.loss_at_the_server = at_the_server;
        traffic.loss_at_the_client = Some(at_the_client);
    }

    pub fn send(&self, request: Request<S>) {
        let mut traffic = lock(&self.0);
        if traffic.found_broken.is_none() {
            traffic.requests.push_back(request);
        }
    }

    pub fn reply(&self, reply: Reply) {
        let mut traffic = lock(&self.0);
        if traffic.found_broken.is_none() {
            traffic.replies.push_back(reply);
        }
    }

    pub fn is_busy(&self) -> bool {
        let traffic = lock(&self.0);
        !traffic.requests.is_empty() || !traffic.replies.is_empty()
    }

    pub fn stall_until(&self, time: Duration) {
        lock(&self.0).stalled_until = time;
    }

    /// Requests that are on their way may still arrive, but nothing is answered any more. Each end
    /// finds out after its own wait.
    pub fn break_off(&self, server_after: Duration, client_after: Duration) {
        let (mut traffic, now) = (lock(&self.0), trace::now());
        traffic.found_broken.get_or_insert((now + server_after, now + client_after));
        traffic.replies.clear();
    }

    pub fn lose_requests(&self) {
        lock(&self.0).requests.clear();
    }

    fn carry(&self, server: &mut S, rng: &mut Rng) {
        let now = trace::now();
        let (is_stalled, found_broken) = {
            let mut traffic = lock(&self.0);
            if traffic.is_closed_at_the_server {
                traffic.requests.clear();
            }
            (now < traffic.stalled_until, traffic.found_broken)
        };
        if !is_stalled {
            let requests = first_few(&mut lock(&self.0).requests, rng);
            requests.into_iter().for_each(|request| request(server));
            let replies = first_few(&mut lock(&self.0).replies, rng);
            replies.into_iter().for_each(|reply| reply());
        }
        let Some((server_at, client_at)) = found_broken else { return };
        if server_at <= now {
            lock(&self.0).is_closed_at_the_server = true;
            self.lose_requests();
            self.tell_server_of_loss(server);
        }
        if client_at <= now {
            let loss = lock(&self.0).loss_at_the_client.take();
            loss.into_iter().for_each(|loss| loss());
        }
    }

    fn tell_server_of_loss(&self, server: &mut S) {
        let loss = lock(&self.0).loss_at_the_server.take();
        loss.into_iter().for_each(|loss| loss(server));
    }

    /// Whether both ends have let go of it.
    fn is_over(&self) -> bool {
        let is_found_broken =
            |(server, client): (Duration, Duration)| server.max(client) <= trace::now();
        let is_unused = Arc::strong_count(&self.0) == 1 && !self.is_busy();
        is_unused || lock(&self.0).found_broken.is_some_and(is_found_broken)
    }
}

fn first_few<T>(on_their_way: &mut VecDeque<T>, rng: &mut Rng) -> Vec<T> {
    let all = on_their_way.len();
    on_their_way.drain(..if rng.u8(..4) > 0 { all } else { rng.usize(..=all) }).collect()
}

impl<S> Clone for Network<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> Clone for Link<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Wire for Link<Server> {
    fn to_server(&self, request: Request<Server>) {
        self.send(request);
    }

    fn to_client(&self, reply: Reply) {
        self.reply(reply);
    }
}

/// A server, as one process reaches it.
pub struct Address<S> {
    pub network: Network<S>,
    pub owner: usize,
}

/// The broker, as one process reaches it.
#[derive(Debug)]
pub struct BrokerNode {
    pub address: Address<Server>,
    pub version: &'static str,
}

impl Node for BrokerNode {
    fn vhost(&self) -> &str {
        "/"
    }

    fn connect(&self, _: String, _: &ConnectOptions) -> Call<Box<dyn Connection>> {
        let client = self.address.network.connect(self.address.owner).map(|link| {
            let client = Client::new(Arc::new(link.clone()), CHANNEL_MAX);
            link.on_loss(Some(client.loss_at_the_server()), client.loss_at_the_client());
            Box::new(client) as _
        });
        let refused = Error { kind: ErrorKind::Lost, text: "the connection was refused".into() };
        Box::pin(async { client.ok_or(refused) })
    }

    fn version(&self, _: &ConnectOptions) -> BoxFuture<'static, Option<String>> {
        Box::pin(std::future::ready(Some(self.version.to_owned())))
    }
}

impl fmt::Display for BrokerNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.address, f)
    }
}

impl<S> fmt::Display for Address<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated server")
    }
}

impl<S> fmt::Debug for Address<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
