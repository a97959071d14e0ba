//! What the processes run: surehop's real parts, with settings that the seed chooses.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use surehop_consumer::*;
use surehop_outbox_relay::{DestinationLimit, Relay};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::process::Main;
use crate::workload::{CURABLE, Fate, Ledger, POISON};
use crate::{lock, trace};

pub const EXCHANGE: &str = "ledger";
pub const QUEUE: &str = "entries";
/// The routing key that a relay may have a limit on.
pub const LIMITED: &str = "limited";

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The same for every process of one run.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Settings {
    pub is_ordered: bool,
    pub holds_keys: bool,
    pub has_shop: bool,
    partitions: Option<u16>,
    /// Whether a policy cuts the waits in the ladder short.
    pub has_ttl_policy: bool,
    max_in_flight: usize,
    has_limit: bool,
    concurrency: usize,
    prefetch: u16,
    has_breaker: bool,
    queue_length: Option<u32>,
}

impl Settings {
    pub fn any(rng: &mut Rng) -> Self {
        let is_ordered = rng.u8(..4) > 0;
        Self {
            is_ordered,
            holds_keys: is_ordered && rng.bool(),
            has_shop: rng.u8(..4) == 0,
            partitions: (is_ordered && rng.bool()).then(|| rng.u16(1..5)),
            has_ttl_policy: rng.u8(..8) == 0,
            max_in_flight: [2, 8, 4000][rng.usize(..3)],
            has_limit: rng.u8(..3) == 0,
            concurrency: rng.usize(1..5),
            prefetch: rng.u16(1..20),
            has_breaker: rng.u8(..4) == 0,
            queue_length: (rng.u8(..4) == 0).then(|| rng.u32(2..10)),
        }
    }

    pub fn topology(self) -> Topology {
        let mut queue = Queue::new(QUEUE);
        if self.is_ordered {
            queue = queue.single_active_consumer();
        }
        if let Some(count) = self.partitions {
            queue = queue.partitions(count);
        }
        if let Some(length) = self.queue_length {
            queue = queue.max_length(length);
        }
        let topology = Topology::new().exchange(Exchange::topic(EXCHANGE)).queue(queue);
        topology.bind(EXCHANGE, "#", QUEUE)
    }
}

pub fn relay(
    database: Database,
    broker: Broker,
    settings: Settings,
    stop: CancellationToken,
) -> Main {
    let mut relay = Relay::new(database, &broker)
        .lease(millis(1000))
        .idle_poll(millis(200))
        .publish_timeout(millis(1500))
        .grace(millis(1000))
        .max_attempts(3)
        .backoff(Backoff::fixed(millis(150)))
        .max_in_flight(settings.max_in_flight);
    if settings.has_limit {
        let limiter = Limiter::window("2/200ms".parse().unwrap());
        relay = relay.limit(DestinationLimit::route(EXCHANGE, LIMITED, limiter));
    }
    Box::pin(async move { relay.run(stop.cancelled()).await.map_err(|error| error.to_string()) })
}

pub fn consumer(
    broker: Broker,
    held: HeldKeys,
    settings: Settings,
    ledger: Arc<Mutex<Ledger>>,
    stop: CancellationToken,
) -> Main {
    Box::pin(async move {
        declare(&broker, settings).await;
        let mut consumer = Consumer::new(&broker, QUEUE)
            .concurrency(settings.concurrency)
            .prefetch(settings.prefetch)
            .retry(Retry::fixed(millis(40)).max_retries(5))
            .grace(millis(100));
        if settings.is_ordered {
            consumer = consumer.ordered();
        }
        if settings.holds_keys {
            consumer = consumer.hold_key(held);
        }
        if settings.has_breaker {
            consumer = consumer.breaker(Breaker::after(2).cool_down(millis(100)));
        }
        let handler = with_state((ledger, settings), handle);
        consumer.run(handler, stop.cancelled()).await.map_err(|error| error.to_string())
    })
}

async fn declare(broker: &Broker, settings: Settings) {
    while broker.declare(&settings.topology()).await.is_err() {
        sleep(millis(100)).await;
    }
}

/// As behind an inbox: it may fail before its effect, or after it, as when a commit's answer is lost.
async fn handle(
    (ledger, settings): (Arc<Mutex<Ledger>>, Settings),
    entry: Delivery<i64>,
) -> Result<(), Failure> {
    let may_fail = || entry.retry_count() < 2 && fastrand::u8(..10) == 0;
    let work = || sleep(millis(if fastrand::u8(..20) == 0 { 150 } else { fastrand::u64(..15) }));
    work().await;
    let is_poison = entry.message().routing_key == POISON;
    // To a breaker, a few messages that always fail transiently are an outage without end.
    if is_poison && settings.has_breaker {
        return Err(Failure::fatal("it never works"));
    }
    if settings.holds_keys && entry.message().routing_key == CURABLE {
        if !lock(&ledger).cured.contains(&*entry) {
            return Err(Failure::fatal("it works once it is cured"));
        }
        if may_fail() {
            return Err(Failure::retry_after(millis(2500), "its key waits in the database"));
        }
    }
    if is_poison || may_fail() {
        return Err("it failed before its effect".into());
    }
    lock(&ledger).apply(*entry);
    work().await;
    if may_fail() { Err("it failed after its effect".into()) } else { Ok(()) }
}

/// Cures and replays the parked heads that can be cured, and discards the others.
pub fn operator(held: HeldKeys, ledger: Arc<Mutex<Ledger>>, stop: CancellationToken) -> Main {
    Box::pin(async move {
        while stop.run_until_cancelled(sleep(millis(fastrand::u64(..1000)))).await.is_some() {
            for key in held.list(&HeldFilter::new().parked(), 10).await.unwrap_or_default() {
                let id = key.message_id.parse().unwrap();
                trace::step("operator", id);
                // After a failure, its next look finds the key again.
                let _ = if key.reason.contains("cured") {
                    lock(&ledger).cured.insert(id);
                    held.replay(key.id).await
                } else {
                    lock(&ledger).discarded.insert(id);
                    held.discard(key.id).await
                };
            }
        }
        Ok(())
    })
}

/// Publishes without an outbox, and notes what it was told of each message.
pub fn publisher(
    broker: Broker,
    settings: Settings,
    ledger: Arc<Mutex<Ledger>>,
    stop: CancellationToken,
) -> Main {
    Box::pin(async move {
        declare(&broker, settings).await;
        let producer = Producer::builder(&broker).timeout(millis(1500)).build();
        let publish = async |_| {
            if stop.run_until_cancelled(sleep(millis(fastrand::u64(..3000)))).await.is_none() {
                return;
            }
            let delay = (fastrand::u8(..3) == 0).then(|| millis(fastrand::u64(..300)));
            let Some(id) = lock(&ledger).begin_publish(delay) else { return };
            let mut message = entry(id).to(EXCHANGE, "direct");
            message.due = delay.map(Due::After);
            let verdict = producer.publish(message).await;
            trace::step("verdict", (id, verdict.as_ref().map_err(ToString::to_string)));
            let fate = match verdict {
                Ok(()) => Fate::Committed,
                Err(PublishError::Unknown { .. }) => Fate::InDoubt,
                Err(_) => Fate::RolledBack,
            };
            lock(&ledger).set_fate(id, fate);
        };
        futures_util::future::join_all((0..8).map(publish)).await;
        stop.cancelled().await;
        Ok(())
    })
}

/// Its id and its body are both `id`.
pub fn entry(id: i64) -> Message {
    Message::with_id(id.to_string(), id.to_string().into())
}
