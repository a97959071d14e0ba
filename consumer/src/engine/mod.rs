//! One task that owns a consumer's channel and decides what starts when.
//!
//! A delivery waits in the `backlog`, runs as an `attempt` in a task of its own, and is then acked,
//! if need be after `settle` has marked, retried or parked it. Handlers outlive a lost
//! `subscription`, and still count against the concurrency, but their acks go nowhere.

mod acks;
mod arrivals;
mod attempt;
mod backlog;
mod event_loop;
mod forward;
mod meters;
mod outage;
mod settle;
mod subscriber;
mod subscription;
mod tries;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use surehop_producer::Producer;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use outage::Waits;

use crate::handler::AnyHandler;
use crate::received::Received;
use crate::{ConsumeError, Consumer};

/// What all of a consumer's work shares.
struct Context {
    consumer: Consumer,
    handler: AnyHandler,
    producer: Producer,
    meters: meters::Meters,
    waits: Waits,
    tries: tries::Tries,
    /// Set once the log has said that delays end early.
    warned_of_early: std::sync::Once,
    #[cfg(feature = "redis")]
    claims: Option<Arc<crate::dedupe::Claims>>,
}

/// One delivery, from its arrival until it is settled.
struct Job {
    session: Arc<Session>,
    tag: u64,
    received: Arc<Received>,
    retries: u32,
    /// Whether it may be what killed an earlier consumer.
    suspect: bool,
    /// Whether it is taken to be that.
    killer: bool,
    /// How long it had run when the broker took it back, if that is how its last try ended.
    overran: Option<Duration>,
    /// Whether `Tries` knows of it.
    is_remembered: bool,
    /// When its delay ends, if it came before that.
    not_before: Option<Instant>,
    /// When it arrived or, once it has run, when its last attempt began.
    since: Instant,
    /// What its failed attempts and their waits have taken in this process.
    time_on_retries: Duration,
}

impl Job {
    fn delay_left(&self) -> Duration {
        self.not_before.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()))
    }
}

/// What a job knows of the subscription that delivered it.
#[derive(Default)]
struct Session {
    /// Nothing new starts, and waits are given up.
    draining: CancellationToken,
    /// The channel is gone, so the broker will deliver the message again.
    lost: CancellationToken,
    /// The broker has waited too long for an ack, so handlers that still run are stuck.
    timed_out: CancellationToken,
    /// How long the broker had waited then.
    timeout: OnceLock<Duration>,
    /// Whether a rejected message is sure to reach the dead-letter queue.
    can_reject: bool,
    /// How many more dead letters may keep their place in the prefetch while their queue is full.
    room_to_hold: AtomicUsize,
}

pub(crate) async fn run(consumer: Consumer, handler: AnyHandler) -> Result<(), ConsumeError> {
    let producer =
        Producer::builder(&consumer.broker).ladder(consumer.ladder.clone()).forwarding().build();
    let context = Context {
        #[cfg(feature = "redis")]
        claims: crate::dedupe::Claims::new(&consumer),
        meters: meters::Meters::new(consumer.queue.name()),
        waits: Waits::default(),
        tries: tries::Tries::default(),
        warned_of_early: std::sync::Once::new(),
        consumer,
        handler,
        producer,
    };
    event_loop::Engine::new(Arc::new(context)).run().await
}
