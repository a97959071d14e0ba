//! Passes each message on from the queue that senders name to its key's partition.
//!
//! It is an ordered consumer whose handler publishes. So a key's next message is passed on only after
//! the confirm of the one before, and a crash can repeat a message but not reorder one.

use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::{header, simulation};
use surehop_core::{Message, Queue};
use surehop_producer::{Producer, PublishError};
use tokio::sync::watch;

use super::bypass::Alarm;
use super::stand_in;
use crate::control::Tuning;
use crate::dispatch::Rules;
use crate::engine::{EventLoop, Job, Meters, Wiring};
use crate::handler::erase;
use crate::received::Received;
use crate::{Attempt, Control, Delivery, Failure, FailureKind, Raw, with_state};

const KEYS_AT_ONCE: u16 = 256;

/// `users_rules` are those of the partitions.
pub(super) fn event_loop(
    wiring: &Wiring,
    users_rules: &Rules,
    control: Control,
    alarm: watch::Receiver<Alarm>,
) -> EventLoop {
    let name = format!("{}.intake", wiring.queue.name());
    let route = Arc::new(Route {
        producer: wiring.producer.clone(),
        queue: wiring.queue.clone(),
        holds_keys: users_rules.holds_keys,
        alarm,
    });
    let job = Job {
        rules: Rules {
            holds_keys: false,
            runs_users_code: false,
            batch_size: 1,
            ..users_rules.clone()
        },
        breaker: None,
        gates: Vec::new(),
        handler: erase(with_state(route, pass_on)),
        // The producer's own timeout bounds each publish.
        time_limit: Some(Duration::MAX),
        meters: Arc::new(Meters::new(&name)),
        name,
    };
    wiring.event_loop(&job, wiring.queue.clone(), control)
}

pub(super) fn tuning(paused: bool) -> Tuning {
    Tuning {
        concurrency: KEYS_AT_ONCE.into(),
        prefetch: Some(KEYS_AT_ONCE),
        prefetch_is_fixed: true,
        limiter: None,
        paused,
    }
}

/// The way to the partitions of `queue`.
struct Route {
    producer: Producer,
    queue: Queue,
    holds_keys: bool,
    alarm: watch::Receiver<Alarm>,
}

impl Route {
    async fn until(&self, holds: fn(&Alarm) -> bool) {
        drop(self.alarm.clone().wait_for(holds).await);
    }

    /// The failure is fatal only if the message can never be published.
    async fn publish(&self, message: Message) -> Result<(), Failure> {
        let verdict = tokio::select! {
            biased;
            () = self.until(|alarm| *alarm == Alarm::On) => {
                return Err(Failure::unavailable("the broker has a memory or disk alarm"));
            }
            verdict = self.producer.publish(message) => verdict,
        };
        verdict.map_err(|error| {
            let reason = format!("cannot pass it on to its partition: {error}");
            match error {
                PublishError::Invalid(_) => Failure::fatal(reason),
                _ => Failure::unavailable(reason),
            }
        })
    }
}

async fn pass_on(route: Arc<Route>, delivery: Delivery<Raw>) -> Result<(), Failure> {
    // A copy that an alarm catches arrives when that ends, and by then it may be a duplicate.
    tokio::select! {
        biased;
        () = route.until(|alarm| *alarm != Alarm::Unknown) => {}
        () = delivery.shutdown_requested() => return Err(Failure::unavailable("it stops")),
    }
    let received = delivery.received();
    let Err(failure) = route.publish(for_partition(received, &route.queue)).await else {
        return Ok(());
    };
    if route.holds_keys
        && failure.kind() == FailureKind::Fatal
        && let Some(stand_in) = stand_in::for_message(received, &failure.to_string())
    {
        let partition = route.queue.partition_for(received.message.ordering_key.as_deref());
        route.publish(stand_in.to_queue(partition)).await?;
    }
    Err(failure)
}

/// The copy keeps what the message has been through, which now counts in its partition.
fn for_partition(received: &Received, queue: &Queue) -> Message {
    let mut copy = received.with_origin();
    if let Some(letter) = &received.dead_letter {
        letter.write(&mut copy.headers);
    }
    Attempt::write_all(&received.attempts, &mut copy.headers);
    copy.mandatory = true;
    // The partition would let it overtake its key.
    copy.properties.priority.take_if(|_| received.message.ordering_key.is_some());
    if let (Some(expiration), Some(at)) = (&mut copy.properties.expiration, received.expires_at) {
        let left = at.saturating_sub(simulation::now().timestamp_millis()).max(0);
        *expiration = Duration::from_millis(left.unsigned_abs()).min(*expiration);
    }
    let partition = queue.partition_for(received.message.ordering_key.as_deref());
    if received.retries > 0 || received.postponed_at.is_some() {
        copy.headers.insert(header::RETRY_QUEUE, &*partition);
        copy.headers.insert(header::RETRY_COUNT, i64::from(received.retries));
    }
    if let Some(first) = received.postponed_at {
        copy.headers.insert(header::POSTPONED_AT, first.timestamp_millis());
    }
    copy.to_queue(partition)
}
