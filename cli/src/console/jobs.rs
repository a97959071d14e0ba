//! Carries out orders in the background, one at a time, and keeps their record.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use chrono::{DateTime, Utc};
use surehop_consumer::{AdminError, Filter, Queued};
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{OutboxRow, RowFilter};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::letters::{Letter, SAMPLE_SIZE, Sample};
use super::order::{Action, Order};
use super::page::{Frame, Page, Refusal, number, render};
use super::{App, Shared, lock};
use crate::internal::RowAction;
use crate::internal::relative;

const JOBS_KEPT: usize = 100;
const MOST_WAITING: usize = 8;
/// A job that ends this soon needs no progress bar.
const QUICK: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Jobs {
    /// Newest first.
    record: Mutex<VecDeque<Job>>,
    /// Two passes over one queue would each see a part of it.
    turn: tokio::sync::Mutex<()>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

#[derive(Clone, Template)]
#[template(path = "job.html")]
pub(super) struct Job {
    id: u64,
    order: Order,
    by: SocketAddr,
    started_at: DateTime<Utc>,
    progress: u64,
    total: u64,
    outcome: Option<Result<String, String>>,
    /// The same order, for an operator who accepts the risk that stopped it.
    insist: Option<Order>,
}

impl Jobs {
    pub fn get(&self, id: u64) -> Option<Job> {
        lock(&self.record).iter().find(|job| job.id == id).cloned()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn add(&self, order: Order, by: SocketAddr) -> Result<u64, Refusal> {
        let mut record = lock(&self.record);
        if record.iter().filter(|job| job.outcome.is_none()).count() >= MOST_WAITING {
            return Err(Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many actions wait. See Activity.",
            ));
        }
        let id = record.front().map_or(1, |newest| newest.id + 1);
        record.push_front(Job {
            id,
            order,
            by,
            started_at: Utc::now(),
            progress: 0,
            total: 0,
            outcome: None,
            insist: None,
        });
        record.truncate(JOBS_KEPT);
        Ok(id)
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut Job)) {
        lock(&self.record).iter_mut().find(|job| job.id == id).map(change);
    }
}

/// The body is read only to hold it to its limit.
pub(super) async fn start(
    State(shared): App,
    ConnectInfo(by): ConnectInfo<SocketAddr>,
    Query(order): Query<Order>,
    _: Bytes,
) -> Result<Redirect, Refusal> {
    order.check(&shared)?;
    let id = shared.jobs.add(order.clone(), by)?;
    info!(job = id, %by, order = order.describe(), "an action was ordered");
    let (home, Jobs { tasks, stopping, .. }) = (order.home(Some(id)), &shared.jobs);
    let task =
        tasks.spawn(stopping.clone().run_until_cancelled_owned(run(shared.clone(), id, order)));
    let _ = tokio::time::timeout(QUICK, task).await;
    Ok(Redirect::to(&home))
}

async fn run(shared: Arc<Shared>, id: u64, order: Order) {
    let _turn = shared.jobs.turn.lock().await;
    let outcome = match order.action.on_rows() {
        Some(action) => change_rows(&shared, id, &order, action).await,
        None => pass(&shared, id, &order).await,
    };
    match &outcome {
        Ok(result) => info!(job = id, result, "the action is done"),
        Err(error) => warn!(job = id, error = error.to_string(), "the action failed"),
    }
    let is_risk = matches!(
        outcome.as_ref().map_err(anyhow::Error::downcast_ref),
        Err(Some(AdminError::DeliveryLimit { .. }))
    );
    shared.jobs.update(id, |job| {
        job.insist = (is_risk && !shared.console.read_only)
            .then_some(Order { despite_limit: Some(true), ..order });
        job.outcome = Some(outcome.map_err(|error| error.to_string()));
    });
}

async fn change_rows(
    shared: &Shared,
    id: u64,
    order: &Order,
    action: RowAction,
) -> anyhow::Result<String> {
    let (admin, mut filter) = (shared.outbox()?, RowFilter::default());
    filter.timer_key = order.timer_key.clone();
    let in_group = |row: &OutboxRow| {
        order.group.as_ref().is_none_or(|group| *group == reason_group(&row.reason))
    };
    let ids = match order.row {
        Some(row) => vec![row],
        None => action.find(admin, &filter, in_group).await?,
    };
    let total = ids.len() as u64;
    let changed = action
        .apply(admin, &ids, |tried| {
            shared.jobs.update(id, |job| (job.progress, job.total) = (tried, total))
        })
        .await?;
    anyhow::ensure!(
        changed == total,
        "{changed} of {total} done; the rest are no longer {}, or have an unreadable time",
        action.state()
    );
    Ok(format!("{} done", number(changed)))
}

async fn pass(shared: &Arc<Shared>, id: u64, order: &Order) -> anyhow::Result<String> {
    let (queue, reporter) = (order.queue.clone().unwrap_or_default(), shared.clone());
    let despite_limit = order.despite_limit == Some(true)
        || order.action != Action::Look
            && lock(&shared.samples).get(&queue).is_some_and(|sample| sample.despite_limit);
    let mut pass = shared.queues()?.pass(&queue).on_progress(move |tally| {
        reporter
            .jobs
            .update(id, |job| (job.progress, job.total) = (tally.seen.into(), tally.depth.into()));
    });
    if despite_limit {
        pass = pass.despite_delivery_limit();
    }
    if order.action == Action::Look {
        let mut letters = Vec::new();
        let keep = |queued: Queued| {
            letters.push(Arc::new(Letter::new(&queued)));
            Ok(())
        };
        let tally = pass.first(SAMPLE_SIZE).look(keep).await?;
        lock(&shared.samples).keep(Sample {
            queue,
            depth: tally.depth,
            taken_at: Utc::now(),
            letters,
            despite_limit,
        });
        return Ok(format!("saw {} of {}", number(tally.seen), number(tally.depth)));
    }
    let filter = order.group.iter().fold(Filter::new(), Filter::group);
    pass = match &order.message {
        Some(fingerprint) => pass.filter(filter.id(fingerprint)).count(1),
        None => pass.filter(filter),
    };
    let tally =
        if order.action == Action::Drop { pass.remove().await } else { pass.replay().await }?;
    if let Some(failure) = tally.failure {
        lock(&shared.samples).forget(&queue);
        anyhow::bail!(
            "{} done; {} failed and stay in the queue. The first: {failure}",
            tally.done,
            tally.failed
        );
    }
    lock(&shared.samples).apply(order, tally.done);
    anyhow::ensure!(tally.done > 0 || !order.is_single(), "it is no longer in the queue");
    Ok(format!("{} done", number(tally.done)))
}

pub(super) async fn banner(State(shared): App, Path(id): Path<u64>) -> Page {
    render(&shared.jobs.get(id).ok_or_else(|| Refusal::missing("There is no such action."))?)
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity {
    frame: Frame,
    jobs: Vec<Job>,
}

pub(super) async fn activity(State(shared): App) -> Page {
    let jobs = lock(&shared.jobs.record).iter().cloned().collect();
    render(&Activity { frame: shared.frame("Activity", "/activity", None), jobs })
}
