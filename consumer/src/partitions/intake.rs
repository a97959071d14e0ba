//! Passes each message on from the queue that senders name to its key's partition.
//!
//! It is an ordered consumer whose handler publishes. So a key's next message is passed on only after
//! the confirm of the one before, and a crash can repeat a message but not reorder one.

use std::sync::Arc;

use surehop_core::internal::header;
use surehop_core::{Message, Queue};
use surehop_producer::{Producer, PublishError};

use crate::assembly::Assembly;
use crate::control::Tuning;
use crate::engine::{EventLoop, Meters, Runner};
use crate::handler::erase;
use crate::received::Received;
use crate::{Attempt, Control, Delivery, Failure, Raw, with_state};

const KEYS_AT_ONCE: usize = 256;

pub(super) fn event_loop(whole: &Assembly, control: Control) -> EventLoop {
    let name = format!("{}.intake", whole.queue.name());
    let mut intake = whole.clone();
    (intake.breaker, intake.rules.holds_keys, intake.rules.batch_size) = (None, false, 1);
    intake.runner = Runner {
        meters: Arc::new(Meters::new(&name)),
        queue: name,
        handler: erase(with_state(
            Arc::new((whole.producer.clone(), whole.queue.clone())),
            pass_on,
        )),
        time_limit: Some(std::time::Duration::MAX),
        holds: None,
        slots: None,
        #[cfg(feature = "redis")]
        claims: None,
        ..whole.runner.clone()
    };
    intake.event_loop(whole.queue.clone(), control)
}

pub(super) fn tuning(paused: bool) -> Tuning {
    let prefetch = Some(KEYS_AT_ONCE as u16);
    Tuning { concurrency: KEYS_AT_ONCE, prefetch, prefetch_is_fixed: true, limiter: None, paused }
}

/// The producer's own timeout bounds it.
async fn pass_on(to: Arc<(Producer, Queue)>, delivery: Delivery<Raw>) -> Result<(), Failure> {
    let (producer, queue) = &*to;
    producer.publish(for_partition(delivery.received(), queue)).await.map_err(|error| {
        let reason = format!("cannot pass it on to its partition: {error}");
        match error {
            PublishError::Invalid(_) => Failure::fatal(reason),
            _ => Failure::unavailable(reason),
        }
    })
}

fn for_partition(received: &Received, queue: &Queue) -> Message {
    let mut copy = received.with_origin();
    if let Some(letter) = &received.dead_letter {
        letter.write(&mut copy.headers);
    }
    Attempt::write_all(&received.attempts, &mut copy.headers);
    copy.mandatory = true;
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
