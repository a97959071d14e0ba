//! One run of the handler, with what comes before it: the claim and the rate limit.

use std::pin::pin;
use std::time::Duration;

use surehop_core::internal::process_span;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, warn};

use super::{Context, Job};
#[cfg(feature = "redis")]
pub(super) use crate::dedupe::Claim;
use crate::handler::guarded;
use crate::{Delivery, Failure, Raw};

const AFTER_LIMITER_ERROR: Duration = Duration::from_secs(1);

pub(super) struct Attempt {
    pub end: End,
    pub claim: Option<Claim>,
}

pub(super) enum End {
    Done,
    Failed(Failure),
    /// It was handled before.
    #[cfg(feature = "redis")]
    Duplicate,
    /// A copy is being handled now, and may yet fail.
    #[cfg(feature = "redis")]
    Busy,
    /// The subscription is ending.
    GivenUp,
    /// It has ended one consumer after another, and was not run again.
    Killer,
    /// Its delay has yet to end.
    Early,
}

/// Without Redis there are no claims.
#[cfg(not(feature = "redis"))]
pub(super) enum Claim {}

#[cfg(not(feature = "redis"))]
impl Claim {
    async fn keep(&self) -> std::convert::Infallible {
        match *self {}
    }

    pub async fn mark_done(self) {}

    pub async fn release(self) {}
}

pub(super) async fn attempt(context: &Context, job: &Job, limited: bool) -> Attempt {
    if job.killer {
        return Attempt { end: End::Killer, claim: None };
    }
    if job.not_before.is_some() {
        return Attempt { end: End::Early, claim: None };
    }
    // That try could not be settled, as the broker had taken the message back.
    if let Some(ran) = job.overran {
        let reason =
            format!("the handler was stopped after {ran:.1?}, at the broker's ack timeout");
        return Attempt { end: End::Failed(Failure::requeue(reason)), claim: None };
    }
    let stopping = context.consumer.control.stopping().clone();
    let delivery = Delivery::raw(job.received.clone(), job.retries, stopping);
    let claim = match claim(context, job, &delivery).await {
        Ok(claim) => claim,
        Err(end) => return Attempt { end, claim: None },
    };
    let mut work = pin!(handle(context, job, delivery, limited));
    let end = match &claim {
        Some(claim) => tokio::select! {
            biased;
            end = &mut work => end,
            never = claim.keep() => match never {},
        },
        None => work.await,
    };
    Attempt { end, claim }
}

#[cfg(feature = "redis")]
async fn claim(
    context: &Context,
    job: &Job,
    delivery: &Delivery<Raw>,
) -> Result<Option<Claim>, End> {
    use crate::dedupe::Claimed;

    let Some(claims) = &context.claims else { return Ok(None) };
    // A claim that is given up on its way would keep the next consumer off for a whole lease.
    let give_up = async {
        job.session.draining.cancelled().await;
        sleep(Duration::from_millis(200)).await;
    };
    let claimed = tokio::select! {
        biased;
        claimed = crate::handler::catching(claims.claim(delivery, &context.waits)) => claimed.map_err(End::Failed)?,
        () = give_up => return Err(End::GivenUp),
    };
    match claimed {
        Claimed::Ours(claim) => Ok(Some(claim)),
        Claimed::Unchecked => Ok(None),
        Claimed::Busy => Err(End::Busy),
        Claimed::Done => Err(End::Duplicate),
    }
}

#[cfg(not(feature = "redis"))]
async fn claim(_: &Context, _: &Job, _: &Delivery<Raw>) -> Result<Option<Claim>, End> {
    Ok(None)
}

async fn handle(context: &Context, job: &Job, delivery: Delivery<Raw>, limited: bool) -> End {
    if limited {
        job.session.draining.run_until_cancelled(Box::pin(permit(context))).await;
    }
    if job.session.draining.is_cancelled() {
        return End::GivenUp;
    }
    // A batch is timed as a whole, from its own start.
    let limit =
        context.consumer.batch_size.map_or(context.consumer.time_for_handler(), |_| Duration::MAX);
    let span = process_span(&job.received.message, context.consumer.queue.name(), job.retries);
    let (handling, start) = ((context.handler)(delivery).instrument(span.clone()), Instant::now());
    let result = tokio::select! {
        biased;
        result = guarded(limit, handling) => result,
        () = job.session.timed_out.cancelled() => {
            // One that started late ran out of time through those before it.
            let ran = start.elapsed();
            if job.session.timeout.get().is_some_and(|timeout| ran > timeout.mul_f64(0.75)) {
                context.tries.remember(job, Some(ran));
            }
            return End::GivenUp;
        }
    };
    context.meters.handled(&span, start.elapsed(), result.as_ref().err());
    result.map_or_else(End::Failed, |()| End::Done)
}

/// Waits for the limiter that is in force, which may change meanwhile.
async fn permit(context: &Context) {
    let (mut tuning, mut waiting) = (context.consumer.control.tuning(), None);
    loop {
        let Some(limiter) = tuning.borrow_and_update().limiter.clone() else { return };
        tokio::select! {
            permit = limiter.acquire() => match permit {
                Ok(()) => return,
                Err(error) => {
                    warn!(%error, "handlers wait for their rate limit");
                    waiting.get_or_insert_with(|| context.waits.begin());
                    sleep(AFTER_LIMITER_ERROR).await;
                }
            },
            _ = tuning.changed() => {}
        }
    }
}
