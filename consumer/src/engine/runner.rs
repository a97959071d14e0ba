//! One run of the handler, with what comes before it: a look for a held key, the tenant's limits,
//! the claim in Redis, and the rate limit.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::process_span;
use surehop_core::internal::simulation::{self, Run};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, warn};

use super::session::Session;
use super::{Holds, Meters, Slots};
#[cfg(feature = "redis")]
pub(super) use crate::dedupe::Claim;
use crate::dispatch::{RunEnd, Work};
use crate::handler::{AnyHandler, guarded};
use crate::tenants::{Gate, Place};
use crate::waits::Waits;
use crate::{Control, Delivery, Raw};

const AFTER_LIMITER_ERROR: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Runner {
    pub queue: String,
    pub handler: AnyHandler,
    /// How long the handler may take. `None` if it only waits for a batch, which is timed as a whole.
    pub time_limit: Option<Duration>,
    pub max_retries: u32,
    pub control: Control,
    pub holds: Option<Arc<dyn Holds>>,
    pub slots: Option<Arc<Slots>>,
    pub tenants: Option<Arc<Gate>>,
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

pub(super) async fn end_claim(claim: Claim, succeeded: bool) {
    if succeeded { claim.mark_done().await } else { claim.release().await }
}

impl Runner {
    /// Also gives the claim that the run holds, which the caller must end.
    pub(super) async fn run(
        &self,
        work: &Work,
        session: &Session,
        is_limited: bool,
    ) -> (RunEnd, Option<Claim>) {
        if let Some((holds, key)) =
            self.holds.as_ref().zip(work.received.message.ordering_key.as_ref())
        {
            match session.draining.run_until_cancelled(holds.is_held(key, &self.waits)).await {
                None => return (RunEnd::NotRun, None),
                Some(true) => return (RunEnd::KeyIsHeld, None),
                Some(false) => {}
            }
        }
        self.run_in_turn(work, session, is_limited).await
    }

    /// For the first message of a held key.
    #[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
    pub async fn run_held(&self, work: &Work, session: &Session) -> RunEnd {
        let (end, claim) = self.run_in_turn(work, session, true).await;
        if let Some(claim) = claim {
            end_claim(claim, matches!(end, RunEnd::Done)).await;
        }
        end
    }

    async fn run_in_turn(
        &self,
        work: &Work,
        session: &Session,
        is_limited: bool,
    ) -> (RunEnd, Option<Claim>) {
        let place = match &self.tenants {
            Some(tenants) => match Box::pin(tenants.enter(work)).await {
                Ok(place) => Some(Box::new(place)),
                Err(end) => return (self.reported(work, end), None),
            },
            None => None,
        };
        let _slot = match &self.slots {
            Some(slots) => {
                let slot = Box::pin(slots.take(work.received.is_suspect()));
                session.draining.run_until_cancelled(slot).await
            }
            None => None,
        };
        let stopping = self.control.stopping().clone();
        let delivery = Delivery::raw(work.received.clone(), work.retries, stopping)
            .with_last_attempt(work.retries >= self.max_retries);
        let claim = match self.claim(&delivery, session).await {
            Ok(claim) => claim,
            Err(end) => return (self.reported(work, end), None),
        };
        let mut handling = pin!(self.handle(delivery, place, session, is_limited));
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
            _ => {}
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

    async fn handle(
        &self,
        delivery: Delivery<Raw>,
        mut place: Option<Box<Place<'_>>>,
        session: &Session,
        is_limited: bool,
    ) -> RunEnd {
        if is_limited {
            session.draining.run_until_cancelled(Box::pin(self.permit())).await;
        }
        if session.draining.is_cancelled() {
            return RunEnd::NotRun;
        }
        if let Some(place) = &mut place
            && let Err(end) = Box::pin(place.start()).await
        {
            return end;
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
        if let Some(place) = place {
            Box::pin(place.leave()).await;
        }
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
