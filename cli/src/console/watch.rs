//! The figures of the overview. Counting is all that the console does on a timer.

use std::collections::VecDeque;
use std::time::Duration;

use axum::extract::State;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusBuilder;
use surehop_outbox_relay::{Counts, OutboxAdmin, OutboxRow, RowFilter, RowState};
use tokio::time::{Instant, sleep};

use super::{App, Shared, lock};
use crate::QueueSummary;

pub(super) const HISTORY: Duration = Duration::from_secs(600);
const EVERY: Duration = Duration::from_secs(2);
const SLOWEST: Duration = Duration::from_secs(30);
const QUEUES_TIMEOUT: Duration = Duration::from_secs(15);
const TIMERS_SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Figures {
    pub outbox: Reading<OutboxFigures>,
    pub queues: Reading<Vec<QueueSummary>>,
}

#[derive(Clone)]
pub(super) struct OutboxFigures {
    pub counts: Counts,
    pub timers: Vec<OutboxRow>,
}

pub(super) struct Reading<T> {
    /// `None` before the first answer.
    pub latest: Option<Result<T, String>>,
    /// The two figures that are charted.
    pub history: VecDeque<(Instant, [u64; 2])>,
}

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self { latest: None, history: VecDeque::new() }
    }
}

impl<T> Reading<T> {
    pub fn value(&self) -> Option<&T> {
        self.latest.as_ref()?.as_ref().ok()
    }

    pub fn error(&self) -> Option<&String> {
        self.latest.as_ref()?.as_ref().err()
    }

    fn record(&mut self, latest: Result<T, String>, charted: fn(&T) -> [u64; 2]) {
        self.history.retain(|(at, _)| at.elapsed() < HISTORY);
        self.history.extend(latest.as_ref().ok().map(|value| (Instant::now(), charted(value))));
        self.latest = Some(latest);
    }
}

pub(super) async fn keep_figures(shared: &Shared) {
    tokio::join!(repeat(|| count_outbox(shared)), repeat(|| count_queues(shared)));
}

/// Counting a large table is costly, so it takes no more than a tenth of the time.
async fn repeat<F: Future<Output = ()>>(count: impl Fn() -> F) {
    loop {
        let started = Instant::now();
        count().await;
        sleep((started.elapsed() * 10).clamp(EVERY, SLOWEST)).await;
    }
}

async fn count_outbox(shared: &Shared) {
    let Some((database, table)) = &shared.console.deployment.outbox else { return };
    let Some(admin) = &shared.outbox else { return };
    let mut latest = read_outbox(admin).await.map_err(|error| error.to_string());
    if latest.is_err()
        && let Err(error) = surehop_migrations::check_schema(database, table).await
    {
        latest = Err(error.to_string());
    }
    lock(&shared.figures)
        .outbox
        .record(latest, |outbox| [outbox.counts.backlog(), outbox.counts.backlog_age.as_secs()]);
}

async fn read_outbox(
    admin: &OutboxAdmin,
) -> Result<OutboxFigures, surehop_outbox_relay::DatabaseError> {
    let timers = admin.list(RowState::Scheduled, &RowFilter::default(), TIMERS_SHOWN).await?;
    Ok(OutboxFigures { counts: admin.counts().await?, timers })
}

async fn count_queues(shared: &Shared) {
    let deployment = &shared.console.deployment;
    let Some(broker) = &deployment.broker else { return };
    let latest = match tokio::time::timeout(QUEUES_TIMEOUT, deployment.queues()).await {
        Ok(queues) => queues.map_err(|error| error.to_string()),
        Err(_) => Err(broker.consuming().trouble()),
    };
    lock(&shared.figures).queues.record(latest, |queues| {
        [false, true].map(|dead| {
            queues
                .iter()
                .filter(|queue| queue.holds_dead_letters == dead)
                .map(|queue| u64::from(queue.messages))
                .sum()
        })
    });
}

/// Made afresh for each scrape, so that a deleted queue leaves no stale figure.
pub(super) async fn metrics(State(shared): App) -> String {
    let (recorder, figures) = (PrometheusBuilder::new().build_recorder(), lock(&shared.figures));
    metrics::with_local_recorder(&recorder, || {
        gauge!("surehop_queues_readable").set(u8::from(figures.queues.error().is_none()));
        for queue in figures.queues.value().into_iter().flatten().filter(|queue| queue.exists) {
            let label = [("queue", queue.name.clone())];
            if queue.holds_dead_letters {
                gauge!("surehop_queue_dead_letters", &label).set(queue.messages);
            } else {
                gauge!("surehop_queue_messages", &label).set(queue.messages);
                gauge!("surehop_queue_consumers", &label).set(queue.consumers);
            }
        }
    });
    recorder.handle().render()
}
