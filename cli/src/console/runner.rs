//! Carries out orders in the background. Every change starts here.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use surehop_consumer::{AdminError, Rate};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::jobs::{Job, Jobs, NotAdded, Outcome};
use super::order::{Action, Order};
use super::page::Refusal;
use super::samples::Samples;
use super::servers::Servers;
use super::tickets::{Agreed, Tickets};
use super::{queue_work, table_work};

/// A job that ends this soon needs no progress bar.
const QUICK: Duration = Duration::from_millis(1500);
const READS_AT_ONCE: usize = 4;

pub(super) struct Runner {
    pub servers: Arc<Servers>,
    pub jobs: Arc<Jobs>,
    pub samples: Samples,
    pub tickets: Tickets,
    pub read_only: bool,
    reads: Arc<Semaphore>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// A job, as the code that does it sees it.
pub(super) struct Task {
    pub id: i64,
    pub order: Order,
    /// `None` for an order that names one thing, or that was given without a question.
    pub agreed: Option<Agreed>,
    pub stop: CancellationToken,
}

impl Runner {
    pub fn new(servers: Arc<Servers>, jobs: Jobs, read_only: bool) -> Self {
        Self {
            servers,
            jobs: Arc::new(jobs),
            samples: Samples::default(),
            tickets: Tickets::default(),
            read_only,
            reads: Arc::new(Semaphore::new(READS_AT_ONCE)),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn check(&self, order: &Order) -> Result<(), Refusal> {
        if self.read_only && !order.is_read_only() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "This console is read-only."));
        }
        if !order.is_well_formed() {
            let text = "The action does not fit what it names.";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, text));
        }
        if order.picks().is_some_and(|picks| picks.is_empty()) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "Nothing is ticked.")
                .with_way_back(order.home()));
        }
        order.search().filter().map(drop)
    }

    /// Starts a job unless the order has done so before, waits briefly for it to end, and returns its id.
    pub async fn start(self: &Arc<Self>, order: Order, who: String) -> Result<i64, Refusal> {
        self.check(&order)?;
        if order.action == Action::Download {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "A download is a link, and no action.",
            ));
        }
        if let Some(job) = self.jobs.started_by(&order) {
            return Ok(job.id);
        }
        let agreed = self.agreed_to(&order)?;
        let count = agreed.as_deref().map(|agreed| agreed.len() as u64);
        let job = match self.jobs.add(Job::new(&order, count, who, self.stopping.child_token())) {
            Ok(job) => job,
            Err(NotAdded::Repeated(id)) => return Ok(id),
            Err(NotAdded::TooMany) => {
                return Err(Refusal::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Too many actions run. See Activity.",
                ));
            }
        };
        info!(job = job.id, by = job.who, order = job.what, "an action was ordered");
        let task =
            self.tasks.spawn(self.clone().run(Task { id: job.id, order, agreed, stop: job.stop }));
        let _ = tokio::time::timeout(QUICK, task).await;
        Ok(job.id)
    }

    /// Runs a pass for a page. It goes on if the browser leaves, so that its messages go back in order.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        let busy = |_| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Too many searches run. Try again shortly.")
        };
        let permit = self.reads.clone().try_acquire_owned().map_err(busy)?;
        let task = self.tasks.spawn(async move {
            let _permit = permit;
            read.await
        });
        task.await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }

    /// Ends each job at its next step.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn agreed_to(&self, order: &Order) -> Result<Option<Agreed>, Refusal> {
        if !order.is_open_ended() || order.once.is_none() {
            return Ok(order.picks().map(Agreed::from));
        }
        let text = "The console no longer knows what that question counted, so nothing was done. Ask again.";
        let expired = || Refusal::new(StatusCode::CONFLICT, text).with_way_back(order.home());
        self.tickets.get(order).map(Some).ok_or_else(expired)
    }

    async fn run(self: Arc<Self>, task: Task) {
        let result = match &task.order.queue {
            Some(queue) => queue_work::run(&self, &task, queue).await,
            None => table_work::run(&self, &task).await,
        };
        let may_insist = !self.read_only
            && task.order.action != Action::Edit
            && result.as_ref().is_err_and(is_delivery_limit);
        let outcome = result.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
        match &outcome {
            Outcome::Done(result) => info!(job = task.id, result, "the action is done"),
            Outcome::Stopped(result) => info!(job = task.id, result, "the action was stopped"),
            Outcome::Failed(error) => warn!(job = task.id, error, "the action failed"),
        }
        let insist = may_insist.then_some(Order { despite_limit: Some(true), ..task.order });
        self.jobs.finish(task.id, outcome, insist);
    }
}

impl Task {
    pub fn rate(&self) -> anyhow::Result<Option<Rate>> {
        Ok(self.order.pace.map(|pace| Rate::new(pace, Duration::from_secs(1))).transpose()?)
    }
}

fn is_delivery_limit(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(AdminError::DeliveryLimit { .. }))
}
