//! What the processes run: surehop's real parts, with settings that each draws at its start.

use std::sync::{Arc, Mutex};

use surehop_consumer::*;
use surehop_outbox_relay::{DestinationLimit, Relay};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::process::Main;
use crate::settings::{EXCHANGE, QUEUE, Settings, millis};
use crate::workload::{CURABLE, Fate, Ledger, POISON};
use crate::{lock, trace};

/// The routing key that a relay may have a limit on.
pub const LIMITED: &str = "limited";

pub fn relay(database: Database, broker: Broker, stop: CancellationToken) -> Main {
    let mut relay = Relay::new(database, &broker)
        .lease(millis(1000))
        .idle_poll(millis(200))
        .publish_timeout(millis(1500))
        .grace(millis(1000))
        .max_attempts(3)
        .backoff(Backoff::fixed(millis(150)))
        .max_in_flight([2, 8, 4000][fastrand::usize(..3)]);
    if fastrand::u8(..3) == 0 {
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
        let ack_timeout = settings.ack_timeout.min(millis([3000, u64::MAX][fastrand::usize(..2)]));
        let mut consumer = Consumer::new(&broker, QUEUE)
            .concurrency(fastrand::usize(1..5))
            .ack_timeout(ack_timeout)
            .retry(Retry::fixed(millis(40)).max_retries(5))
            .grace(millis([100, 1000][fastrand::usize(..2)]));
        if fastrand::u8(..4) > 0 {
            consumer = consumer.prefetch(fastrand::u16(1..20));
        }
        if fastrand::u8(..4) == 0 {
            consumer = consumer.limit(Limiter::window("2/100ms".parse().unwrap()));
        }
        if settings.holds_keys {
            consumer = consumer.hold_key(held);
        } else if settings.is_ordered {
            consumer = consumer.skip_dead_letters();
        }
        let has_breaker = fastrand::u8(..4) == 0;
        if has_breaker {
            consumer = consumer.breaker(Breaker::after(2).cool_down(millis(100)));
        }
        let handler = Handling { ledger, holds_keys: settings.holds_keys, has_breaker };
        let handler = with_state(handler, Handling::handle);
        consumer.run(handler, stop.cancelled()).await.map_err(|error| error.to_string())
    })
}

async fn declare(broker: &Broker, settings: Settings) {
    while broker.declare(&settings.topology()).await.is_err() {
        sleep(millis(100)).await;
    }
}

#[derive(Clone)]
struct Handling {
    ledger: Arc<Mutex<Ledger>>,
    holds_keys: bool,
    has_breaker: bool,
}

impl Handling {
    /// As behind an inbox: it may fail before its effect, or after it, as when a commit's answer is lost.
    async fn handle(self, entry: Delivery<i64>) -> Result<(), Failure> {
        let Self { ledger, .. } = &self;
        let may_fail = || entry.retry_count() < 2 && fastrand::u8(..10) == 0;
        let work = || {
            let is_slow = trace::now() < lock(ledger).slow_until || fastrand::u8(..20) == 0;
            sleep(millis(if is_slow { 150 } else { fastrand::u64(..15) }))
        };
        lock(ledger).begin_run(*entry, entry.message().ordering_key.as_deref())?;
        work().await;
        let is_poison = entry.message().routing_key == POISON;
        // To a breaker, a few messages that always fail transiently are an outage without end.
        if is_poison && self.has_breaker {
            return Err(Failure::fatal("it never works"));
        }
        if self.holds_keys && entry.message().routing_key == CURABLE {
            if !lock(ledger).cured.contains(&*entry) {
                return Err(Failure::fatal("it works once it is cured"));
            }
            if may_fail() {
                return Err(Failure::retry_after(millis(2500), "its key waits in the database"));
            }
        }
        if is_poison || may_fail() {
            return Err("it failed before its effect".into());
        }
        lock(ledger).apply(*entry);
        work().await;
        if may_fail() { Err("it failed after its effect".into()) } else { Ok(()) }
    }
}

/// Publishes without an outbox, and notes what it was told of each message.
pub fn publisher(
    broker: Broker,
    settings: Settings,
    ledger: Arc<Mutex<Ledger>>,
    stop: CancellationToken,
) -> Main {
    Box::pin(async move {
        // It may run through a change of their number.
        declare(&broker, Settings { partitions: None, ..settings }).await;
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
