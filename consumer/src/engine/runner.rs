//! One run of the handler, and the gates that it passes on its way there.
//!
//! A gate wraps the rest of the run, as a middleware does. So it can wait before the handler, keep
//! something while that runs, or end the run itself. `assembly` lists a consumer's gates.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::internal::{process_span, simulation};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info};

use super::meters::Meters;
use super::session::Session;
use crate::dispatch::{RunEnd, Work};
use crate::handler::{AnyHandler, guarded};
use crate::waits::Waits;
use crate::{Delivery, Raw};

/// Something that a message must pass before its handler starts.
pub(crate) trait Gate: Send + Sync {
    /// Lets the run [proceed](Run::proceed), or says how it ends instead. A wait that may be long
    /// must end when the session drains.
    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended>;

    /// If not, the run goes round it, which saves the allocation of `pass`.
    fn applies_to(&self, _work: &Work) -> bool {
        true
    }
}

/// How a run has ended.
pub(crate) struct Ended {
    pub end: RunEnd,
    /// Ends what a gate has claimed for the message. It must be awaited before the message is
    /// settled, but takes no handler's place meanwhile.
    pub end_claim: Option<BoxFuture<'static, ()>>,
}

impl From<RunEnd> for Ended {
    fn from(end: RunEnd) -> Self {
        Self { end, end_claim: None }
    }
}

pub(crate) struct Runner {
    /// The queue's name in traces.
    pub queue: String,
    /// In the order in which a run passes them.
    pub gates: Vec<Arc<dyn Gate>>,
    pub handler: AnyHandler,
    /// How long the handler may take. `None` if it only waits for a batch, which is timed as a whole.
    pub time_limit: Option<Duration>,
    pub max_retries: u32,
    pub stopping: Arc<CancellationToken>,
    pub meters: Arc<Meters>,
    pub waits: Waits,
}

/// A message on its way to the handler.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub work: &'a Work,
    pub session: &'a Session,
    pub runner: &'a Runner,
    gates_ahead: &'a [Arc<dyn Gate>],
}

impl Runner {
    pub async fn run(&self, work: &Work, session: &Session) -> Ended {
        let ended = Run { work, session, runner: self, gates_ahead: &self.gates }.proceed().await;
        if let RunEnd::Duplicate = ended.end {
            self.meters.count("duplicate");
            let id = &work.received.message.id;
            info!(target: "surehop::duplicates", id, "skipped a duplicate");
        }
        self.tell_simulation(work, &ended.end);
        ended
    }

    /// Tells a test in virtual time how a run has ended.
    fn tell_simulation(&self, work: &Work, end: &RunEnd) {
        let Some(simulation) = simulation::current() else { return };
        let message = &work.received.message;
        let failure = match end {
            RunEnd::Done => None,
            RunEnd::Failed(failure) => Some(failure as _),
            RunEnd::Duplicate => {
                simulation.found_duplicate(message);
                None
            }
            _ => return,
        };
        let retry_count = work.history.retries;
        simulation.run_ended(simulation::Run { queue: &self.queue, message, retry_count, failure });
    }
}

impl Run<'_> {
    /// Goes on through the gates that are ahead, and then runs the handler.
    pub async fn proceed(mut self) -> Ended {
        while let Some(gate) = self.gates_ahead.split_off_first() {
            if gate.applies_to(self.work) {
                return gate.pass(self).await;
            }
        }
        self.handle().await.into()
    }

    /// The message as the handler gets it.
    pub fn delivery(&self) -> Delivery<Raw> {
        let retries = self.work.history.retries;
        Delivery::raw(self.work.received.clone(), retries, self.runner.stopping.clone())
            .limited_to(self.runner.time_limit.unwrap_or(Duration::MAX))
            .with_last_attempt(retries >= self.runner.max_retries)
    }

    async fn handle(&self) -> RunEnd {
        let Self { session, runner, .. } = self;
        if session.draining.is_cancelled() {
            return RunEnd::NotRun;
        }
        let delivery = self.delivery();
        let span = process_span(delivery.message(), &runner.queue, delivery.retry_count());
        let handling = (runner.handler)(delivery);
        let start = Instant::now();
        let (time_limit, handling) = match runner.time_limit {
            Some(limit) => (limit, simulation::users_code(handling)),
            None => (Duration::MAX, handling),
        };
        let result = tokio::select! {
            biased;
            result = guarded(time_limit, handling.instrument(span.clone())) => result,
            () = session.timed_out.cancelled() => return RunEnd::Stopped { ran: start.elapsed() },
        };
        if self.work.received.is_duplicate.swap(false, Relaxed) && result.is_ok() {
            return RunEnd::Duplicate;
        }
        runner.meters.handled(&span, start.elapsed(), result.as_ref().err());
        result.map_or_else(RunEnd::Failed, |()| RunEnd::Done)
    }
}
