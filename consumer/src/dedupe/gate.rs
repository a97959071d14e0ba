//! The gate that runs a message only under its claim.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::Dedupe;
use super::claim::{Claim, Claimed, Claims};
use crate::dispatch::RunEnd;
use crate::engine::{Ended, Gate, Run};
use crate::handler::catching;

/// How long Redis still gets to answer once a drain has begun. A claim that it grants unheard would
/// keep the next consumer off the message for a whole lease.
const TIME_FOR_LAST_ANSWER: Duration = Duration::from_millis(200);

pub(crate) struct DedupeGate(Arc<Claims>);

impl DedupeGate {
    pub fn new(settings: Dedupe, vhost: &str, queue: &str) -> Self {
        Self(Claims::new(settings, vhost, queue))
    }
}

impl Gate for DedupeGate {
    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let delivery = run.delivery();
            let give_up = async {
                run.session.draining.cancelled().await;
                sleep(TIME_FOR_LAST_ANSWER).await;
            };
            let claimed = tokio::select! {
                biased;
                claimed = catching(self.0.claim(&delivery, &run.runner.waits)) => claimed,
                () = give_up => return RunEnd::NotRun.into(),
            };
            match claimed {
                Ok(Claimed::Ours(claim)) => proceed_under(claim, run).await,
                Ok(Claimed::Unchecked) => run.proceed().await,
                Ok(Claimed::Busy) => RunEnd::Busy.into(),
                Ok(Claimed::Done) => RunEnd::Duplicate.into(),
                Err(failure) => RunEnd::Failed(failure).into(),
            }
        })
    }
}

/// A run has room for one claim, so no later gate may make another.
async fn proceed_under(claim: Claim, run: Run<'_>) -> Ended {
    let Ended { end, .. } = tokio::select! {
        biased;
        ended = run.proceed() => ended,
        never = claim.keep() => match never {},
    };
    let end_claim = match end {
        RunEnd::Done | RunEnd::Duplicate => claim.mark_done().boxed(),
        _ => claim.release().boxed(),
    };
    Ended { end, end_claim: Some(end_claim) }
}
