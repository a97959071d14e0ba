//! What becomes of a message after an attempt.

use std::time::Duration;

use surehop_core::internal::Blame;
use tokio::time::sleep;
use tracing::{info, warn};

use super::attempt::{Attempt, End};
use super::{Context, Job, forward};
use crate::{Cause, ConsumeError, Failure, FailureKind};

/// The wait of a message that did not get to run.
const PUT_OFF: Duration = Duration::from_secs(1);

pub(super) enum Settled {
    Ack,
    /// Leaves it to the broker to dead-letter.
    Reject,
    /// Keeps the delivery, to run it again after this long.
    Again(Duration),
    /// Leaves it unsettled, for the broker to deliver again when the channel closes.
    GiveBack,
    Stop(ConsumeError),
}

/// A transient failure uses a retry only if `blame` is the message's.
pub(super) async fn settle(
    context: &Context,
    job: &mut Job,
    attempt: Attempt,
    blame: Blame,
) -> Settled {
    match (attempt.claim, &attempt.end) {
        (Some(claim), End::Done) => claim.mark_done().await,
        (Some(claim), _) => claim.release().await,
        (None, _) => {}
    }
    match attempt.end {
        End::Done => Settled::Ack,
        #[cfg(feature = "redis")]
        End::Duplicate => {
            context.meters.count("duplicate");
            Settled::Ack
        }
        #[cfg(feature = "redis")]
        End::Busy => Box::pin(again(context, job, PUT_OFF)).await,
        End::GivenUp => Settled::GiveBack,
        End::Early => Box::pin(finish_delay(context, job)).await,
        End::Killer => {
            let reason = format!(
                "it came back unacked {} times, as when it kills the process",
                job.received.returns
            );
            Box::pin(forward::dead_letter(context, job, Cause::DeliveryLimit, reason)).await
        }
        End::Failed(failure) => Box::pin(after_failure(context, job, failure, blame)).await,
    }
}

async fn after_failure(
    context: &Context,
    job: &mut Job,
    failure: Failure,
    blame: Blame,
) -> Settled {
    let (consumer, id) = (&context.consumer, job.received.message.id.clone());
    let park =
        async |job: &Job, cause, reason| forward::dead_letter(context, job, cause, reason).await;
    let wait = match failure.kind() {
        FailureKind::Discard => {
            info!(id, reason = failure.to_string(), "the handler discarded a message");
            return Settled::Ack;
        }
        FailureKind::Fatal => return park(job, Cause::Fatal, failure.to_string()).await,
        FailureKind::Undecodable => {
            return park(job, Cause::Undecodable, failure.to_string()).await;
        }
        FailureKind::NotStarted => PUT_OFF,
        FailureKind::RetryAfter(wait) => wait,
        FailureKind::Transient => consumer.retry.backoff.wait(job.retries),
    };
    // The stop itself may be why it failed.
    if consumer.control.stopping().is_cancelled() {
        return Settled::GiveBack;
    }
    job.overran = None;
    if failure.kind() == FailureKind::NotStarted {
        return again(context, job, wait).await;
    }
    if blame == Blame::Message {
        job.time_on_retries += job.since.elapsed();
        if job.retries >= consumer.retry.max_retries {
            return park(job, Cause::RetriesExhausted, failure.to_string()).await;
        }
        // Past the ack timeout the count would start again, and the message would never be parked.
        if consumer.retries_in_place()
            && job.time_on_retries.saturating_add(wait) > consumer.longest_hold()
        {
            let reason = format!(
                "{failure}; a further retry would hold the message too near the ack timeout"
            );
            return park(job, Cause::RetriesExhausted, reason).await;
        }
        job.retries += 1;
        job.time_on_retries = job.time_on_retries.saturating_add(wait);
    }
    warn!(
        id,
        retries = job.retries,
        ?wait,
        reason = failure.to_string(),
        "a message failed, and will be tried again"
    );
    let settled = again(context, job, wait).await;
    if matches!(settled, Settled::Again(_)) {
        context.tries.remember(job, None);
        job.is_remembered = true;
    }
    settled
}

/// A policy's TTL or length can end a delay early. The first moment is waited out here, which is
/// all that two clocks differ by, and which keeps a very short TTL from making a busy loop.
async fn finish_delay(context: &Context, job: &mut Job) -> Settled {
    if job
        .session
        .draining
        .run_until_cancelled(sleep(job.delay_left().min(PUT_OFF)))
        .await
        .is_none()
    {
        return Settled::GiveBack;
    }
    if job.delay_left().is_zero() {
        job.not_before = None;
        return Settled::Again(Duration::ZERO);
    }
    context.meters.count("early");
    context.warned_of_early.call_once(|| {
        warn!(
            early_by = ?job.received.early_by,
            "a delay has ended early, and such messages are delayed again: a policy cuts the wait \
             queues short, or the sender's clock is ahead; `surehop doctor` tells which"
        );
    });
    // A delayed message has no place in its key's order yet, so a copy serves in ordered mode too.
    if context.consumer.queue.is_temporary() {
        Settled::Again(job.delay_left())
    } else {
        forward::retry(context, job, job.delay_left()).await
    }
}

async fn again(context: &Context, job: &Job, wait: Duration) -> Settled {
    if context.consumer.retries_in_place() {
        Settled::Again(wait.min(context.consumer.longest_hold()))
    } else {
        forward::retry(context, job, wait).await
    }
}
