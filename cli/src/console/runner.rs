//! Runs jobs in the background. Every change starts here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use chrono::Utc;
use surehop_consumer::Rate;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::button::label;
use super::intent::Intent;
use super::job::{Insist, Job, Outcome};
use super::jobs::{Jobs, NotAdded};
use super::link::{Field, Link, Verb};
use super::refusal::Refusal;
use super::samples::Samples;
use super::servers::Servers;
use super::task::Task;
use super::tickets::Tickets;
use crate::{ActionError, Controls};

/// How long a pass may keep a page waiting.
pub(super) const PATIENCE: Duration = Duration::from_secs(45);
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

/// A task as an operator has ordered it.
pub(super) struct Order {
    pub task: Task,
    /// The button that was pressed.
    pub link: Link,
    pub who: String,
    /// So many a second.
    pub pace: Option<Rate>,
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

    /// What a link asks for, if this console may do that.
    pub fn intent_of(&self, link: &Link) -> Result<Intent, Refusal> {
        self.permit(link)?;
        let intent = Intent::of(link)?;
        if link.picks().is_some_and(|picks| picks.is_empty()) {
            let refusal = Refusal::new(StatusCode::BAD_REQUEST, "Nothing is ticked.");
            return Err(refusal.with_way_back(link.home()));
        }
        Ok(intent)
    }

    pub fn permit(&self, link: &Link) -> Result<(), Refusal> {
        if self.read_only && !link.is_read_only() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "This console is read-only."));
        }
        Ok(())
    }

    /// Starts a job unless the order's button has done so before, waits briefly for it to end, and
    /// returns its id.
    pub async fn start(self: &Arc<Self>, order: Order) -> Result<i64, Refusal> {
        self.permit(&order.link)?;
        let job = match self.jobs.add(self.job_for(&order)) {
            Ok(job) => job,
            Err(NotAdded::Repeated(id)) => return Ok(id),
            Err(NotAdded::TooMany) => {
                let text = "Too many actions run. See Activity.";
                return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, text));
            }
        };
        info!(job = job.id, by = job.who, order = job.what, "an action was ordered");
        let running = self.tasks.spawn(self.clone().run(job.id, job.stop, order));
        let _ = tokio::time::timeout(QUICK, running).await;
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

    /// For work that a page waits for, and that must end in time for it.
    pub fn page_controls(&self, link: &Link) -> Controls {
        let began = Instant::now();
        self.controls(link).wait_at_most(PATIENCE / 3).stop_when(move || began.elapsed() > PATIENCE)
    }

    /// Ends each job at its next step.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn controls(&self, link: &Link) -> Controls {
        // An operator who accepted the risk for a look is asked again only for another look.
        let was_accepted = link.verb != Verb::Look
            && link
                .get(Field::Queue)
                .is_some_and(|queue| self.samples.was_taken_despite_limit(queue));
        if link.is_despite_limit() || was_accepted {
            Controls::new().despite_delivery_limit()
        } else {
            Controls::new()
        }
    }

    fn job_for(&self, Order { task, link, who, pace }: &Order) -> Job {
        let mut what = task.in_words();
        if let Some(pace) = pace {
            what += &format!(", {} a second", pace.count());
        }
        Job {
            what,
            who: who.clone(),
            started_at: Utc::now(),
            queue: link.get(Field::Queue).map(str::to_owned),
            home: link.home(),
            identity: link.identity(),
            changes_nothing: link.is_read_only(),
            stop: self.stopping.child_token(),
            ..Job::default()
        }
    }

    async fn run(self: Arc<Self>, id: i64, stop: CancellationToken, order: Order) {
        let jobs = self.jobs.clone();
        let mut controls = self
            .controls(&order.link)
            .on_progress(move |progress| jobs.set_progress(id, progress))
            .stop_when(move || stop.is_cancelled());
        if let Some(rate) = order.pace {
            controls = controls.pace(rate);
        }
        let result = order.task.run(&self.servers.deployment, &controls, &self.samples).await;
        let may_insist =
            !self.read_only && result.as_ref().is_err_and(ActionError::is_delivery_limit);
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(ActionError::Stopped) => Outcome::Stopped("it had not begun".into()),
            Err(error) => Outcome::Failed(error.to_string()),
        };
        match &outcome {
            Outcome::Done(result) => info!(job = id, result, "the action is done"),
            Outcome::Stopped(result) => info!(job = id, result, "the action was stopped"),
            Outcome::Failed(error) => warn!(job = id, error, "the action failed"),
        }
        self.jobs.finish(id, outcome, if may_insist { insisting_on(order) } else { None });
    }
}

fn insisting_on(Order { task, link, pace, .. }: Order) -> Option<Insist> {
    Some(Insist {
        label: label(&link, task.verb_to_repeat()?),
        query: link.with(Field::DespiteLimit, true).query(),
        pace: pace.map(|pace| pace.count()),
    })
}
