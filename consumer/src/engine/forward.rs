//! Publishes the retry or dead letter. The original is acked only after that is confirmed and
//! routed, so the message is always in at least one queue.

use std::time::Duration;

use chrono::Utc;
use surehop_core::internal::header;
use surehop_core::{Backoff, Due, Message};
use surehop_producer::PublishError;
use tokio::time::{sleep, timeout};
use tracing::{error, warn};

use super::settle::Settled;
use super::{Context, Job};
use crate::handler::catching;
use crate::{Cause, ConsumeError, DeadLetter};

const MAX_REASON_BYTES: usize = 4096;
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// The copy goes to its own queue only, and through that queue's exit even with no wait, as the
/// queue may be full.
pub(super) async fn retry(context: &Context, job: &Job, wait: Duration) -> Settled {
    let queue = context.consumer.queue.name();
    let mut copy = job.received.copy(job.retries).header(header::RETRY_QUEUE, queue);
    // A consumer of dead letters still needs to know why they are that.
    if let Some(letter) = &job.received.dead_letter {
        letter.write(&mut copy.headers);
    }
    match publish(context, job, copy.to_queue(queue).delay(wait.min(Due::MAX_DELAY))).await {
        Ok(settled) => settled,
        Err(error) => {
            warn!(%error, "cannot publish a retry, so the message waits in this process");
            Settled::Again(wait.min(context.consumer.longest_hold()))
        }
    }
}

pub(super) async fn dead_letter(
    context: &Context,
    job: &Job,
    cause: Cause,
    mut reason: String,
) -> Settled {
    let (consumer, message) = (&context.consumer, &job.received.message);
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    let letter = DeadLetter {
        cause,
        reason,
        queue: consumer.queue.name().to_owned(),
        exchange: message.exchange.clone(),
        routing_key: message.routing_key.clone(),
        retries: job.retries,
        at: Some(Utc::now()),
    };
    let (exchange, routing_key) = consumer.queue.dead_letter_route();
    let mut copy = job.received.copy(job.retries).to(exchange, routing_key);
    letter.write(&mut copy.headers);
    let settled = match publish(context, job, copy).await {
        Ok(Settled::Ack) => Settled::Ack,
        Ok(unparked) => return unparked,
        Err(error) if job.session.can_reject => {
            warn!(%error, "cannot publish a dead letter, so the broker parks it, without the reason");
            Settled::Reject
        }
        Err(error) => {
            return Settled::Stop(ConsumeError::CannotPark {
                id: message.id.clone(),
                reason: error.to_string(),
            });
        }
    };
    context.meters.dead_lettered(cause);
    error!(id = message.id, %cause, reason = letter.reason, "dead-lettered a message");
    if let Some(hook) = &consumer.on_dead_letter {
        let alert =
            catching(async { Ok(timeout(HOOK_TIMEOUT, hook(letter, message.clone())).await?) });
        if let Err(failure) = alert.await {
            warn!(%failure, "the dead-letter hook did not finish");
        }
    }
    settled
}

/// Tries until it works or the subscription ends. `Err` means that it can never work.
async fn publish(context: &Context, job: &Job, copy: Message) -> Result<Settled, PublishError> {
    let (consumer, session) = (&context.consumer, &job.session);
    let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5));
    let mut failures = 0;
    // After the channel is lost, the broker delivers the original again, and a copy would be a duplicate.
    while let Some(verdict) =
        session.lost.run_until_cancelled(context.producer.publish(copy.clone())).await
    {
        let error = match verdict {
            Ok(()) => return Ok(Settled::Ack),
            Err(
                error @ (PublishError::Invalid(_)
                | PublishError::Forbidden { .. }
                | PublishError::Delay(_)),
            ) => {
                return Err(error);
            }
            Err(error) => error,
        };
        warn!(%error, id = copy.id, "holding a failed message until its copy is confirmed");
        let missing = matches!(
            error,
            PublishError::Unroutable { .. } | PublishError::ExchangeNotFound { .. }
        );
        if missing && copy.due.is_none() {
            match consumer.broker.declare_once(&consumer.queue.dead_letter_topology()).await {
                Ok(_) if failures == 0 => {
                    failures += 1;
                    continue;
                }
                Ok(_) => {}
                Err(error) => warn!(%error, "cannot declare the dead-letter queue"),
            }
        }
        if session.draining.run_until_cancelled(sleep(backoff.wait(failures))).await.is_none() {
            break;
        }
        failures = failures.saturating_add(1);
    }
    Ok(Settled::GiveBack)
}
