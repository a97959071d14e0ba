//! Publishes the retry or dead letter. The original is acked only after that is confirmed and
//! routed, so the message is always in at least one queue.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::Utc;
use surehop_core::internal::{Blame, header};
use surehop_core::{Backoff, Due, Message};
use surehop_producer::PublishError;
use tokio::time::{sleep, timeout};
use tracing::{error, warn};

use super::settle::Settled;
use super::{Context, Job, Session};
use crate::handler::catching;
use crate::slim;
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
    match publish(context, job, &copy.to_queue(queue).delay(wait.min(Due::MAX_DELAY))).await {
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
    let settled = match park(context, job, copy).await {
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

/// A dead letter that cannot be published as it is goes with less.
async fn park(context: &Context, job: &Job, mut copy: Message) -> Result<Settled, PublishError> {
    // A reject keeps the message intact, which is better where it is sure to arrive.
    if !job.session.can_reject {
        slim::make_sendable(&mut copy);
    }
    loop {
        match publish(context, job, &copy).await {
            Err(PublishError::Invalid(error))
                if error.field == "headers" && slim::slim(&mut copy) => {}
            result => return result,
        }
    }
}

/// Tries until it works or the subscription ends. `Err` means that it can never work.
async fn publish(context: &Context, job: &Job, copy: &Message) -> Result<Settled, PublishError> {
    let (consumer, session) = (&context.consumer, &job.session);
    let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5));
    let (mut failures, mut place, mut waiting) = (0, None, None);
    // After the channel is lost, the broker delivers the original again, and a copy would be a duplicate.
    while let Some(verdict) =
        session.lost.run_until_cancelled(context.producer.publish(copy.clone())).await
    {
        let Err(error) = verdict else { return Ok(Settled::Ack) };
        // The destination is the consumer's choice, so its absence is not the message's fault.
        let missing = matches!(
            error,
            PublishError::Unroutable { .. } | PublishError::ExchangeNotFound { .. }
        );
        if error.blame() == Blame::Message && !missing {
            return Err(error);
        }
        if matches!(error, PublishError::Refused) && copy.due.is_none() && place.is_none() {
            place = Place::take(session);
            if place.is_none() && hold_in_the_broker(context, copy).await {
                return Ok(Settled::Ack);
            }
        }
        warn!(%error, id = copy.id, "holding a failed message until its copy is confirmed");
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
        waiting.get_or_insert_with(|| context.waits.begin());
        if session.draining.run_until_cancelled(sleep(backoff.wait(failures))).await.is_none() {
            break;
        }
        failures = failures.saturating_add(1);
    }
    Ok(Settled::GiveBack)
}

/// A place in the prefetch, for a dead letter that waits for room in its queue.
struct Place<'a>(&'a Session);

impl<'a> Place<'a> {
    fn take(session: &'a Session) -> Option<Self> {
        let taken = session.room_to_hold.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1));
        taken.is_ok().then(|| Self(session))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.room_to_hold.fetch_add(1, Relaxed);
    }
}

/// So that dead letters never fill the prefetch, further ones wait in the ladder's exit.
async fn hold_in_the_broker(context: &Context, copy: &Message) -> bool {
    context.producer.publish(copy.clone().delay(Duration::ZERO)).await.is_ok()
}
