//! Carries out orders in the background, one at a time. Every change is made here.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use chrono::Utc;
use surehop_consumer::{AdminError, Filter, Pass, Queued};
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{OutboxRow, RowFilter};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::format::number;
use super::jobs::{Jobs, TooManyJobs};
use super::order::{Action, Order};
use super::page::Refusal;
use super::samples::{Letter, SAMPLE_SIZE, Sample, Samples};
use super::servers::Servers;
use crate::internal::RowAction;

/// A job that ends this soon needs no progress bar.
const QUICK: Duration = Duration::from_millis(1500);

pub(super) struct Runner {
    servers: Arc<Servers>,
    jobs: Arc<Jobs>,
    samples: Arc<Samples>,
    read_only: bool,
    /// The running job holds this, because two passes over one queue would each see a part of it.
    turn: tokio::sync::Mutex<()>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Runner {
    pub fn new(
        servers: Arc<Servers>,
        jobs: Arc<Jobs>,
        samples: Arc<Samples>,
        read_only: bool,
    ) -> Self {
        Self {
            servers,
            jobs,
            samples,
            read_only,
            turn: tokio::sync::Mutex::default(),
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
        Ok(())
    }

    /// Starts a job, waits briefly for it to end, and returns its id.
    pub async fn start(self: Arc<Self>, order: Order, by: SocketAddr) -> Result<u64, Refusal> {
        self.check(&order)?;
        let id = self.jobs.add(order.clone(), by).map_err(|TooManyJobs| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Too many actions wait. See Activity.")
        })?;
        info!(job = id, %by, order = order.describe(), "an action was ordered");
        let job = self.clone().run(id, order);
        let task = self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(job));
        let _ = tokio::time::timeout(QUICK, task).await;
        Ok(id)
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn run(self: Arc<Self>, id: u64, order: Order) {
        let _turn = self.turn.lock().await;
        let outcome = match (order.held, order.action.on_rows()) {
            _ if order.schedule.is_some() => self.change_schedule(&order).await,
            (Some(row), _) => self.change_held_key(row, order.action).await,
            (None, Some(action)) => self.change_rows(id, &order, action).await,
            (None, None) if order.is_look() => self.take_sample(id, &order).await,
            (None, None) => self.change_queue(id, &order).await,
        };
        match &outcome {
            Ok(result) => info!(job = id, result, "the action is done"),
            Err(error) => warn!(job = id, error = error.to_string(), "the action failed"),
        }
        let may_insist = !self.read_only && outcome.as_ref().is_err_and(is_delivery_limit);
        let insist = may_insist.then_some(Order { despite_limit: Some(true), ..order });
        self.jobs.finish(id, outcome.map_err(|error| error.to_string()), insist);
    }

    async fn change_schedule(&self, order: &Order) -> anyhow::Result<String> {
        let (admin, name) = (self.servers.outbox()?, order.schedule.as_deref().unwrap_or_default());
        match (&order.definition, order.action.on_schedule()) {
            (Some(schedule), _) => _ = admin.set_schedule(schedule).await?,
            (None, Some(change)) => {
                anyhow::ensure!(
                    admin.change_schedule(name, change).await?,
                    "it is no longer there"
                );
            }
            (None, None) => anyhow::bail!("a schedule is set in its form"),
        }
        Ok("1 done".into())
    }

    async fn change_held_key(&self, row: i64, action: Action) -> anyhow::Result<String> {
        let held = self.servers.held_keys()?;
        let done = if action == Action::Replay {
            held.replay(row).await?
        } else {
            held.discard(row).await?
        };
        anyhow::ensure!(done, "it is no longer parked");
        Ok("1 done".into())
    }

    async fn change_rows(
        &self,
        id: u64,
        order: &Order,
        action: RowAction,
    ) -> anyhow::Result<String> {
        let admin = self.servers.outbox()?;
        let mut filter = RowFilter::default();
        filter.timer_key = order.timer_key.clone();
        let in_group = |row: &OutboxRow| {
            order.group.as_ref().is_none_or(|group| *group == reason_group(&row.reason))
        };
        let rows = match order.row {
            Some(row) => vec![row],
            None => action.find(admin, &filter, in_group).await?,
        };
        let total = rows.len() as u64;
        let changed =
            action.apply(admin, &rows, |tried| self.jobs.set_progress(id, tried, total)).await?;
        anyhow::ensure!(
            changed == total,
            "{changed} of {total} done; the rest are no longer {}, or have an unreadable time",
            action.state()
        );
        Ok(format!("{} done", number(changed)))
    }

    async fn take_sample(&self, id: u64, order: &Order) -> anyhow::Result<String> {
        let queue = order.queue.clone().unwrap_or_default();
        let despite_limit = order.despite_limit == Some(true);
        let pass = self.pass(id, &queue, despite_limit)?;
        let mut letters = Vec::new();
        let keep = |queued: Queued| {
            letters.push(Arc::new(Letter::new(&queued)));
            Ok(())
        };
        let tally = pass.first(SAMPLE_SIZE).look(keep).await?;
        self.samples.keep(Sample {
            queue,
            depth: tally.depth,
            taken_at: Utc::now(),
            letters,
            despite_limit,
        });
        Ok(format!("saw {} of {}", number(tally.seen), number(tally.depth)))
    }

    /// Replays or drops dead letters.
    async fn change_queue(&self, id: u64, order: &Order) -> anyhow::Result<String> {
        let queue = order.queue.clone().unwrap_or_default();
        // An operator who accepted the risk for the sample is not asked again.
        let despite_limit =
            order.despite_limit == Some(true) || self.samples.was_taken_despite_limit(&queue);
        let mut pass = self.pass(id, &queue, despite_limit)?;
        let mut filter = Filter::new();
        if let Some(group) = &order.group {
            filter = filter.group(group);
        }
        if let Some(fingerprint) = &order.message {
            filter = filter.id(fingerprint);
            pass = pass.count(1);
        }
        let pass = pass.filter(filter);
        let tally =
            if order.action == Action::Drop { pass.remove().await? } else { pass.replay().await? };
        if let Some(failure) = tally.failure {
            self.samples.forget(&queue);
            anyhow::bail!(
                "{} done; {} failed and stay in the queue. The first: {failure}",
                tally.done,
                tally.failed
            );
        }
        self.samples.remove_letters(order, tally.done);
        anyhow::ensure!(tally.done > 0 || !order.is_single(), "it is no longer in the queue");
        Ok(format!("{} done", number(tally.done)))
    }

    /// A pass that reports its progress to the job `id`.
    fn pass(&self, id: u64, queue: &str, despite_limit: bool) -> Result<Pass, Refusal> {
        let jobs = self.jobs.clone();
        let pass = self.servers.queues()?.pass(queue).on_progress(move |tally| {
            jobs.set_progress(id, tally.seen.into(), tally.depth.into());
        });
        Ok(if despite_limit { pass.despite_delivery_limit() } else { pass })
    }
}

fn is_delivery_limit(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(AdminError::DeliveryLimit { .. }))
}
