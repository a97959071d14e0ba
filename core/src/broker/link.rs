use std::sync::{Arc, Once};

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::connection::Connection;
use super::declaring_channel::ChannelSource;
use super::supervisor::{State, Supervisor};
use crate::amqp::Channel;

/// One TCP connection, opened on first use and again whenever it is lost or exhausted.
#[derive(Debug)]
pub struct Link {
    supervisor: Arc<Supervisor>,
    started: Once,
}

impl Link {
    pub(super) fn new(supervisor: Supervisor) -> Self {
        Self { supervisor: Arc::new(supervisor), started: Once::new() }
    }

    /// Begins to connect, unless it has.
    pub fn start(&self) {
        self.started.call_once(|| drop(tokio::spawn(self.supervisor.clone().run())));
    }

    fn state(&self) -> watch::Ref<'_, State> {
        self.supervisor.state.borrow()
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

    /// Waits for a connection that opens channels. `None` means that the broker was closed.
    async fn connection(&self) -> Option<Arc<Connection>> {
        self.wait_for(|state| match state {
            State::Closed => Some(None),
            _ => state.live().filter(|live| !live.exhausted.is_cancelled()).cloned().map(Some),
        })
        .await
    }

    /// Waits, through any outage, for a new channel. `None` means that the broker was closed.
    pub async fn channel(&self) -> Option<Box<dyn Channel>> {
        loop {
            if let Ok(channel) = self.connection().await?.channel().await {
                return Some(channel);
            }
        }
    }

    /// Whether the connection is up.
    pub fn is_up(&self) -> bool {
        self.state().live().is_some()
    }

    /// Gives a way to ask later whether the connection that is up now still is.
    pub fn watch_connection(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let state = self.supervisor.state.subscribe();
        let watched = self.state().live().map(Arc::downgrade).unwrap_or_default();
        move || state.borrow().live().is_some_and(|live| Arc::as_ptr(live) == watched.as_ptr())
    }

    /// Whether the connection is up, and not blocked by an alarm.
    pub fn takes_publishes(&self) -> bool {
        self.state().live().is_some_and(|connection| !connection.amqp.is_blocked())
    }

    /// Whether the connection is up, and blocked by an alarm.
    pub fn is_blocked(&self) -> bool {
        self.state().live().is_some_and(|connection| connection.amqp.is_blocked())
    }

    /// The likeliest reason why the broker does not answer.
    pub fn trouble(&self) -> String {
        describe(&self.state())
    }
}

impl ChannelSource for Link {
    fn open(&self) -> BoxFuture<'_, Option<Box<dyn Channel>>> {
        Box::pin(self.channel())
    }

    fn why_unavailable(&self) -> String {
        self.trouble()
    }
}

fn describe(state: &State) -> String {
    match state {
        State::Up(connection) if connection.amqp.is_blocked() => {
            "the broker has blocked publishing because of a memory or disk alarm".into()
        }
        State::Up(_) | State::Starting => "the broker did not answer in time".into(),
        State::Down(reason) => reason.clone(),
        State::Closed => "the connection was closed by this program".into(),
    }
}
