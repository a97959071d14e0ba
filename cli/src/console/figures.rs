//! The figures of the overview. Counting is all that the console does on a timer.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use askama::Template;
use surehop_outbox_relay::{Counts, DatabaseError, OutboxAdmin, OutboxRow, RowFilter, RowState};
use tokio::time::{Instant, sleep};

use super::lock::lock;
use super::servers::Servers;
use crate::QueueSummary;
use crate::internal::span;

pub(super) const HISTORY: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const QUEUES_TIMEOUT: Duration = Duration::from_secs(15);
const STALE_AFTER: Duration = Duration::from_secs(6);
const TIMERS_SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Figures {
    pub outbox: Reading<OutboxFigures, OutboxPoint>,
    pub queues: Reading<Vec<QueueSummary>, QueuesPoint>,
    pub has_alarm: bool,
}

#[derive(Clone)]
pub(super) struct OutboxFigures {
    pub counts: Counts,
    pub timers: Vec<OutboxRow>,
    pub capture_stop: Option<String>,
}

pub(super) struct OutboxPoint {
    pub backlog: u64,
    pub backlog_age_seconds: u64,
}

pub(super) struct QueuesPoint {
    pub waiting: u64,
    pub dead_letters: u64,
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<p class="notice{% if is_trouble %} bad{% endif %}">{{ text }}</p>"#
)]
pub(super) struct Warning {
    text: String,
    pub is_trouble: bool,
}

/// A server's latest answer `T`, and a point `P` to chart for each recent one.
pub(super) struct Reading<T, P> {
    /// `None` before the first answer.
    latest: Option<Result<T, String>>,
    /// When it came, or when the console started.
    answered_at: Instant,
    /// When a later question was asked, while it has no answer.
    waiting_since: Option<Instant>,
    /// Oldest first. A failed count has no point.
    pub history: VecDeque<(Instant, Option<P>)>,
}

impl<T, P> Default for Reading<T, P> {
    fn default() -> Self {
        Self {
            latest: None,
            answered_at: Instant::now(),
            waiting_since: None,
            history: VecDeque::new(),
        }
    }
}

impl<T, P> Reading<T, P> {
    pub fn value(&self) -> Option<&T> {
        self.latest.as_ref()?.as_ref().ok()
    }

    pub fn error(&self) -> Option<&String> {
        self.latest.as_ref()?.as_ref().err()
    }

    /// How old the figures are, once that matters.
    pub fn stale_for(&self) -> Option<Duration> {
        Some(self.answered_at.elapsed()).filter(|age| *age > STALE_AFTER)
    }

    /// Why the figures of `what` are missing or old.
    pub fn warning(&self, what: &str) -> Option<Warning> {
        if let Some(error) = self.error() {
            return Some(Warning {
                text: format!("{what} cannot be read. {error}"),
                is_trouble: true,
            });
        }
        let age = span(self.stale_for()?);
        let is_trouble = self.waiting_since.is_some_and(|since| since.elapsed() > SHORTEST_PAUSE);
        let cause = if is_trouble {
            "The server has not answered since."
        } else {
            "Counting is slow, so it is done less often."
        };
        Some(Warning {
            text: format!("{what}: the last figures are {age} old. {cause}"),
            is_trouble,
        })
    }

    fn record(&mut self, latest: Result<T, String>, point_of: fn(&T) -> P) {
        self.history.retain(|(at, _)| at.elapsed() < HISTORY);
        self.history.push_back((Instant::now(), latest.as_ref().ok().map(point_of)));
        self.latest = Some(latest);
        self.answered_at = Instant::now();
        self.waiting_since = None;
    }
}

/// Never returns.
pub(super) async fn keep_up_to_date(servers: &Servers, figures: &Mutex<Figures>) {
    // A page that waits for the database must not hold up the figures, nor they it.
    let admin = servers.own_outbox().ok();
    tokio::join!(
        repeat(|| count_outbox(servers, admin.as_ref(), figures)),
        repeat(|| count_queues(servers, figures)),
        repeat(|| async {
            let has_alarm = servers.deployment.has_alarm().await == Some(true);
            lock(figures).has_alarm = has_alarm;
        })
    );
}

/// Counting a large table is costly, so the pause after a count grows with the time that it took.
async fn repeat<F: Future<Output = ()>>(count: impl Fn() -> F) {
    loop {
        let started = Instant::now();
        count().await;
        sleep((started.elapsed() * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn count_outbox(servers: &Servers, admin: Option<&OutboxAdmin>, figures: &Mutex<Figures>) {
    let (Some((database, table)), Some(admin)) = (&servers.deployment.outbox, admin) else {
        return;
    };
    lock(figures).outbox.waiting_since = Some(Instant::now());
    let mut latest = read_outbox(admin).await.map_err(|error| error.to_string());
    // A missing or outdated table explains a failure better than the failed query does.
    if latest.is_err()
        && let Err(error) = surehop_migrations::check_schema(database, table).await
    {
        latest = Err(error.to_string());
    }
    lock(figures).outbox.record(latest, |outbox| OutboxPoint {
        backlog: outbox.counts.backlog(),
        backlog_age_seconds: outbox.counts.backlog_age.as_secs(),
    });
}

async fn read_outbox(admin: &OutboxAdmin) -> Result<OutboxFigures, DatabaseError> {
    let timers = admin.list(RowState::Scheduled, &RowFilter::default(), TIMERS_SHOWN).await?;
    // A login that may not read the log's table still gets the figures.
    let capture_stop = admin.why_log_stopped().await.unwrap_or_default();
    Ok(OutboxFigures { counts: admin.counts().await?, timers, capture_stop })
}

async fn count_queues(servers: &Servers, figures: &Mutex<Figures>) {
    let deployment = &servers.deployment;
    if !servers.has_queues() {
        return;
    }
    lock(figures).queues.waiting_since = Some(Instant::now());
    let latest = match tokio::time::timeout(QUEUES_TIMEOUT, deployment.queues()).await {
        Ok(queues) => queues.map_err(|error| error.to_string()),
        Err(_) => Err(match &deployment.broker {
            Some(broker) => broker.links().consuming().trouble(),
            None => "the management API does not answer".into(),
        }),
    };
    lock(figures).queues.record(latest, |queues| {
        let mut point = QueuesPoint { waiting: 0, dead_letters: 0 };
        for queue in queues {
            if queue.holds_dead_letters {
                point.dead_letters += u64::from(queue.messages);
            } else {
                point.waiting += u64::from(queue.messages);
            }
        }
        point
    });
}
