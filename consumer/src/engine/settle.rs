//! What becomes of a message after an attempt.

use std::time::Duration;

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

/// With `spare_retries`, a transient failure is put down to an outage, and not to the message.
pub(super) async fn settle(
    context: &Context,
    job: &mut Job,
    attempt: Attempt,
    spare_retries: bool,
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
        End::Killer => {
            let reason = format!(
                "it came back unacked {} times, as when it kills the process",
                job.received.returns
            );
            Box::pin(forward::dead_letter(context, job, Cause::DeliveryLimit, reason)).await
        }
        End::Failed(failure) => Box::pin(after_failure(context, job, failure, spare_retries)).await,
    }
}

async fn after_failure(
    context: &Context,
    job: &mut Job,
    failure: Failure,
    spare_retries: bool,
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
    if !spare_retries && failure.kind() != FailureKind::NotStarted {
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
    again(context, job, wait).await
}

async fn again(context: &Context, job: &Job, wait: Duration) -> Settled {
    if context.consumer.retries_in_place() {
        Settled::Again(wait.min(context.consumer.longest_hold()))
    } else {
        forward::retry(context, job, wait).await
    }
}
