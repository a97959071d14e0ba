//! One task that owns a consumer's channel and decides what starts when.
//!
//! A delivery waits in the `backlog`, runs as an `attempt` in a task of its own, and is then acked,
//! if need be after `settle` has marked, retried or parked it. Handlers outlive a lost
//! `subscription`, and still count against the concurrency, but their acks go nowhere.

mod acks;
mod attempt;
mod backlog;
mod event_loop;
mod forward;
mod meters;
mod settle;
mod subscriber;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use surehop_producer::Producer;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::handler::AnyHandler;
use crate::received::Received;
use crate::{ConsumeError, Consumer};

/// What all of a consumer's work shares.
struct Context {
    consumer: Consumer,
    handler: AnyHandler,
    producer: Producer,
    meters: meters::Meters,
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
    /// When it arrived or, once it has run, when its last attempt began.
    since: Instant,
    /// What its failed attempts and their waits have taken in this process.
    time_on_retries: Duration,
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
    /// Whether a rejected message is sure to reach the dead-letter queue.
    can_reject: bool,
}

pub(crate) async fn run(consumer: Consumer, handler: AnyHandler) -> Result<(), ConsumeError> {
    let producer =
        Producer::builder(&consumer.broker).ladder(consumer.ladder.clone()).forwarding().build();
    let context = Context {
        #[cfg(feature = "redis")]
        claims: crate::dedupe::Claims::new(&consumer),
        meters: meters::Meters::new(consumer.queue.name()),
        consumer,
        handler,
        producer,
    };
    event_loop::Engine::new(Arc::new(context)).run().await
}
