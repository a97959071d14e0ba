//! One run of the handler, with what comes before it: the claim in Redis, and the rate limit.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::process_span;
use surehop_core::internal::simulation::{self, Run};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, warn};

use super::meters::Meters;
use super::session::Session;
#[cfg(feature = "redis")]
pub(super) use crate::dedupe::Claim;
use crate::dispatch::{RunEnd, Work};
use crate::handler::{AnyHandler, guarded};
use crate::waits::Waits;
use crate::{Control, Delivery, Raw};

const AFTER_LIMITER_ERROR: Duration = Duration::from_secs(1);

pub(crate) struct Runner {
    pub queue: String,
    pub handler: AnyHandler,
    /// How long the handler may take. `None` if it only waits for a batch, which is timed as a whole.
    pub time_limit: Option<Duration>,
    pub control: Control,
    pub meters: Arc<Meters>,
    pub waits: Waits,
    #[cfg(feature = "redis")]
    pub claims: Option<Arc<crate::dedupe::Claims>>,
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

impl Runner {
    /// Also gives the claim that the run holds, which the caller must end.
    pub(super) async fn run(
        &self,
        work: &Work,
        session: &Session,
        is_limited: bool,
    ) -> (RunEnd, Option<Claim>) {
        let stopping = self.control.stopping().clone();
        let delivery = Delivery::raw(work.received.clone(), work.retries, stopping);
        let claim = match self.claim(&delivery, session).await {
            Ok(claim) => claim,
            Err(end) => return (self.reported(work, end), None),
        };
        let mut handling = pin!(self.handle(delivery, session, is_limited));
        let end = match &claim {
            Some(claim) => tokio::select! {
                biased;
                end = &mut handling => end,
                never = claim.keep() => match never {},
            },
            None => handling.await,
        };
        (self.reported(work, end), claim)
    }

    /// Tells a test in virtual time how a run has ended.
    fn reported(&self, work: &Work, end: RunEnd) -> RunEnd {
        let Some(simulation) = simulation::current() else { return end };
        let (queue, message) = (&self.queue, &work.received.message);
        let run = Run { queue, message, retry_count: work.retries, failure: None };
        match &end {
            RunEnd::Done => simulation.run_ended(run),
            RunEnd::Failed(failure) => simulation.run_ended(Run { failure: Some(failure), ..run }),
            RunEnd::Duplicate => {
                simulation.found_duplicate(message);
                simulation.run_ended(run);
            }
            RunEnd::Busy | RunEnd::NotRun | RunEnd::Stopped { .. } => {}
        }
        end
    }

    /// An error means that the handler must not run.
    #[cfg(feature = "redis")]
    async fn claim(
        &self,
        delivery: &Delivery<Raw>,
        session: &Session,
    ) -> Result<Option<Claim>, RunEnd> {
        use crate::dedupe::Claimed;
        use crate::handler::catching;

        let Some(claims) = &self.claims else { return Ok(None) };
        // Redis gets a moment to answer. A claim that it grants unheard would keep the next
        // consumer off the message for a whole lease.
        let give_up = async {
            session.draining.cancelled().await;
            sleep(Duration::from_millis(200)).await;
        };
        let claimed = tokio::select! {
            biased;
            claimed = catching(claims.claim(delivery, &self.waits)) => claimed,
            () = give_up => return Err(RunEnd::NotRun),
        };
        match claimed.map_err(RunEnd::Failed)? {
            Claimed::Ours(claim) => Ok(Some(claim)),
            Claimed::Unchecked => Ok(None),
            Claimed::Busy => Err(RunEnd::Busy),
            Claimed::Done => {
                self.meters.count("duplicate");
                Err(RunEnd::Duplicate)
            }
        }
    }

    #[cfg(not(feature = "redis"))]
    async fn claim(&self, _: &Delivery<Raw>, _: &Session) -> Result<Option<Claim>, RunEnd> {
        Ok(None)
    }

    async fn handle(&self, delivery: Delivery<Raw>, session: &Session, is_limited: bool) -> RunEnd {
        if is_limited {
            session.draining.run_until_cancelled(Box::pin(self.permit())).await;
        }
        if session.draining.is_cancelled() {
            return RunEnd::NotRun;
        }
        let span = process_span(delivery.message(), &self.queue, delivery.retry_count());
        let (handling, start) = ((self.handler)(delivery), Instant::now());
        let (time_limit, handling) = match self.time_limit {
            Some(limit) => (limit, simulation::users_code(handling)),
            None => (Duration::MAX, handling),
        };
        let result = tokio::select! {
            biased;
            result = guarded(time_limit, handling.instrument(span.clone())) => result,
            () = session.timed_out.cancelled() => return RunEnd::Stopped { ran: start.elapsed() },
        };
        self.meters.handled(&span, start.elapsed(), result.as_ref().err());
        result.map_or_else(RunEnd::Failed, |()| RunEnd::Done)
    }

    /// Waits for the limiter that is in force, which may change meanwhile.
    async fn permit(&self) {
        let (mut tuning, mut waiting) = (self.control.tuning(), None);
        loop {
            let Some(limiter) = tuning.borrow_and_update().limiter.clone() else { return };
            tokio::select! {
                permit = limiter.acquire() => match permit {
                    Ok(()) => return,
                    Err(error) => {
                        warn!(%error, "handlers wait for their rate limit");
                        waiting.get_or_insert_with(|| self.waits.begin());
                        sleep(AFTER_LIMITER_ERROR).await;
                    }
                },
                _ = tuning.changed() => {}
            }
        }
    }
}
