use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::StreamExt;
use lapin::{Connection, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::dialer::{Dialer, Role};
use super::{DECLARE_TIMEOUT, Declared};
use crate::topology;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that dies sooner than this does not reset the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(250);

/// One TCP connection, opened on first use and again whenever it is lost.
#[derive(Debug)]
pub struct Link {
    supervisor: Arc<Supervisor>,
    started: Once,
}

/// A new channel.
#[derive(Debug)]
pub struct Channel {
    /// The channel itself.
    pub amqp: lapin::Channel,
    /// The largest frame that its connection takes.
    pub frame_max: usize,
}

#[derive(Debug)]
enum State {
    Starting,
    Up(Arc<Connection>),
    Down(String),
    Closed,
}

impl State {
    fn live(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Up(connection) if connection.status().connected() => Some(connection),
            _ => None,
        }
    }
}

impl Link {
    pub(super) fn new(
        role: Role,
        dialer: Arc<Dialer>,
        declared: Declared,
        closing: CancellationToken,
    ) -> Self {
        let state = watch::Sender::new(State::Starting);
        let supervisor = Arc::new(Supervisor { role, dialer, declared, closing, state });
        Self { supervisor, started: Once::new() }
    }

    pub(super) fn start(&self) {
        self.started.call_once(|| drop(tokio::spawn(self.supervisor.clone().run())));
    }

    async fn wait_for<T>(&self, pick: impl Fn(&State) -> Option<T>) -> T {
        self.start();
        let mut state = self.supervisor.state.subscribe();
        loop {
            if let Some(picked) = pick(&state.borrow_and_update()) {
                return picked;
            }
            // The sender lives in `self`, so this cannot fail.
            let _ = state.changed().await;
        }
    }

    /// Says why the connection is down, or waits for the outcome of the first try.
    pub async fn first_attempt(&self) -> Result<(), String> {
        self.wait_for(|state| match state {
            State::Starting => None,
            State::Up(_) => Some(Ok(())),
            State::Down(_) | State::Closed => Some(Err(describe(state))),
        })
        .await
    }

    pub(super) async fn closed(&self) {
        self.wait_for(|state| matches!(state, State::Closed).then_some(())).await;
    }

    /// Waits for a live connection. `None` means that the broker was closed.
    pub(super) async fn connection(&self) -> Option<Arc<Connection>> {
        self.wait_for(|state| match state {
            State::Closed => Some(None),
            _ => state.live().cloned().map(Some),
        })
        .await
    }

    /// Waits, through any outage, for a new channel. `None` means that the broker was closed.
    pub async fn channel(&self) -> Option<Channel> {
        loop {
            let connection = self.connection().await?;
            match connection.create_channel().await {
                Ok(amqp) => {
                    let negotiated = connection.configuration().frame_max() as usize;
                    let frame_max = if negotiated == 0 { usize::MAX } else { negotiated };
                    return Some(Channel { amqp, frame_max });
                }
                Err(error) => warn!(%error, "cannot open a channel; trying again"),
            }
            sleep(RECHECK).await;
        }
    }

    /// Whether the connection is up.
    pub fn is_up(&self) -> bool {
        self.supervisor.state.borrow().live().is_some()
    }

    /// Whether the connection is up, and not blocked by an alarm.
    pub fn takes_publishes(&self) -> bool {
        self.supervisor
            .state
            .borrow()
            .live()
            .is_some_and(|connection| !connection.status().blocked())
    }

    /// The likeliest reason why the broker does not answer.
    pub fn trouble(&self) -> String {
        describe(&self.supervisor.state.borrow())
    }
}

fn describe(state: &State) -> String {
    match state {
        State::Up(connection) if connection.status().blocked() => {
            "the broker has blocked publishing because of a memory or disk alarm".into()
        }
        State::Up(_) | State::Starting => "the broker did not answer in time".into(),
        State::Down(reason) => reason.clone(),
        State::Closed => "the connection was closed by this program".into(),
    }
}

#[derive(Debug)]
struct Supervisor {
    role: Role,
    dialer: Arc<Dialer>,
    declared: Declared,
    closing: CancellationToken,
    state: watch::Sender<State>,
}

impl Supervisor {
    async fn run(self: Arc<Self>) {
        self.closing.run_until_cancelled(self.stay_connected()).await;
        let live = self.state.borrow().live().cloned();
        if let Some(connection) = live {
            // A blocked connection never answers, and closing is best effort anyway.
            let _ = timeout(CLOSE_TIMEOUT, connection.close(200, "closed".into())).await;
        }
        self.state.send_replace(State::Closed);
    }

    async fn stay_connected(&self) {
        let (mut next_address, mut failures) = (0, 0);
        loop {
            let reason = match self.dialer.dial(self.role, next_address).await {
                Ok((index, connection)) => {
                    next_address = index + 1;
                    let (connection, since) = (Arc::new(connection), Instant::now());
                    self.declare_again(&connection).await;
                    info!(address = %self.dialer.addresses[index], role = ?self.role, "connected to RabbitMQ");
                    self.state.send_replace(State::Up(connection.clone()));
                    let reason = until_lost(&connection).await;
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

    async fn declare_again(&self, connection: &Connection) {
        let topology = self.declared.with(|declared| match self.role {
            Role::Consuming => declared.clone(),
            Role::Publishing => declared.without_exclusive_queues(),
        });
        match timeout(DECLARE_TIMEOUT, topology::declare(connection, &topology)).await {
            Ok(Ok(_differences)) => {}
            Ok(Err(error)) => warn!(%error, "cannot declare the topology again"),
            Err(_) => warn!("declaring the topology again timed out"),
        }
    }
}

async fn until_lost(connection: &Connection) -> String {
    let mut events = pin!(connection.events_listener());
    let mut reason = "the connection was lost".to_owned();
    while connection.status().connected() {
        // lapin has no event for every way in which a connection ends, so look at it as well.
        match timeout(RECHECK, events.next()).await {
            Ok(Some(Event::Error(error))) if !error.is_amqp_soft_error() => {
                reason = format!("the connection was lost: {error}");
            }
            Ok(Some(Event::ConnectionBlocked(cause))) => {
                warn!(%cause, "RabbitMQ blocked publishing")
            }
            Ok(Some(Event::ConnectionUnblocked)) => info!("RabbitMQ unblocked publishing"),
            Ok(None) => break,
            Ok(Some(_)) | Err(_) => {}
        }
    }
    reason
}
