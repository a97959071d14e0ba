//! The task that keeps a link connected, and its topology declared.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, info, warn};

use super::connection::Connection;
use super::declared::Declared;
use super::declaring_channel::DeclaringChannel;
use super::dialer::{Dialer, Role};
use crate::topology::Object;

/// A connection that dies sooner than this does not reset the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(5);
/// What is not declared again by then is declared while the connection is in use.
const DECLARE_FIRST: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum State {
    Starting,
    Up(Arc<Connection>),
    Down(String),
    Closed,
}

impl State {
    pub fn live(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Up(connection) if connection.amqp.is_connected() => Some(connection),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Supervisor {
    role: Role,
    dialer: Arc<Dialer>,
    declared: Declared,
    closing: CancellationToken,
    /// Exhausted connections, each until its last channel closes.
    retiring: TaskTracker,
    pub state: watch::Sender<State>,
}

/// What a new connection has yet to declare again.
#[derive(Default)]
struct Undeclared {
    objects: VecDeque<Object>,
    rounds: u32,
}

impl Supervisor {
    pub fn new(
        role: Role,
        dialer: Arc<Dialer>,
        declared: Declared,
        closing: CancellationToken,
    ) -> Self {
        let state = watch::Sender::new(State::Starting);
        Self { role, dialer, declared, closing, retiring: TaskTracker::new(), state }
    }

    pub async fn run(self: Arc<Self>) {
        self.closing.run_until_cancelled(self.stay_connected()).await;
        let live = self.state.borrow().live().cloned();
        if let Some(connection) = live {
            connection.close().await;
        }
        self.retiring.close();
        self.retiring.wait().await;
        self.state.send_replace(State::Closed);
    }

    async fn stay_connected(&self) {
        let mut next_address = 0;
        let mut failures = 0;
        loop {
            let reason = match self.dialer.dial(self.role, next_address).await {
                Ok((index, connection)) => {
                    next_address = index + 1;
                    let since = Instant::now();
                    let reason = self.serve(index, connection).await;
                    metrics::counter!("surehop_connections_lost_total").increment(1);
                    if since.elapsed() > STABLE_AFTER {
                        failures = 0;
                    }
                    reason
                }
                Err(reason) => reason,
            };
            let wait = self.dialer.backoff.wait(failures);
            warn!(role = ?self.role, %reason, ?wait, "no connection to RabbitMQ; trying again");
            self.state.send_replace(State::Down(reason));
            failures = failures.saturating_add(1);
            sleep(wait).await;
        }
    }

    /// Offers `connection`, and those that replace it when it is exhausted. Gives the reason why
    /// the last of them was lost.
    async fn serve(&self, address: usize, connection: Connection) -> String {
        let mut connection = Arc::new(connection);
        let mut undeclared = Undeclared { objects: self.own_objects().into(), rounds: 0 };
        let _ = timeout(DECLARE_FIRST, self.declare_round(&connection, &mut undeclared)).await;
        let node = self.dialer.nodes.current().get(address).map(ToString::to_string);
        info!(address = %node.unwrap_or_default(), role = ?self.role, "connected to RabbitMQ");
        loop {
            self.state.send_replace(State::Up(connection.clone()));
            tokio::select! {
                reason = connection.amqp.until_lost() => return reason,
                () = connection.exhausted.cancelled() => {}
                never = self.keep_declaring(&connection, &mut undeclared) => match never {},
            }
            // An exclusive queue can be used only on the connection that declared it.
            if self.own_objects().iter().any(Object::is_exclusive) {
                connection.close().await;
                return "the connection could open no further channel".into();
            }
            debug!(role = ?self.role, "replacing a connection that can open no further channel");
            let dialled = self.dialer.dial(self.role, address).await;
            self.retire(connection);
            match dialled {
                Ok((_, next)) => connection = Arc::new(next),
                Err(reason) => return reason,
            }
        }
    }

    fn retire(&self, exhausted: Arc<Connection>) {
        let closing = self.closing.clone();
        self.retiring.spawn(async move {
            closing.run_until_cancelled(exhausted.until_unused()).await;
            exhausted.close().await;
        });
    }

    fn own_objects(&self) -> Vec<Object> {
        self.declared.with(|declared| match self.role {
            Role::Consuming => declared.objects(),
            Role::Publishing => declared.without_exclusive_queues().objects(),
        })
    }

    async fn keep_declaring(&self, connection: &Connection, left: &mut Undeclared) -> Infallible {
        while !left.objects.is_empty() {
            sleep(self.dialer.backoff.wait(left.rounds)).await;
            let remembered = self.own_objects();
            left.objects.retain(|object| remembered.contains(object));
            self.declare_round(connection, left).await;
            if left.objects.is_empty() {
                info!(role = ?self.role, "the whole topology is declared again");
            }
        }
        std::future::pending().await
    }

    /// Tries each object once. One that fails holds up no other, and stays for the next round.
    async fn declare_round(&self, connection: &Connection, left: &mut Undeclared) {
        let mut channel = DeclaringChannel::new(connection);
        let mut first_error = None;
        left.rounds = left.rounds.saturating_add(1);
        for _ in 0..left.objects.len() {
            if connection.exhausted.is_cancelled() || !connection.amqp.is_connected() {
                break;
            }
            match channel.declare(&left.objects[0], Duration::ZERO).await {
                Ok(_difference) => drop(left.objects.pop_front()),
                Err(error) => {
                    first_error.get_or_insert(error);
                    left.objects.rotate_left(1);
                }
            }
        }
        if let Some(error) = first_error {
            let left = left.objects.len();
            warn!(%error, left, "cannot declare a part of the topology again; trying again");
        }
    }
}
