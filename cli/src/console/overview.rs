use std::time::Duration;

use askama::Template;
use axum::extract::State;

use super::chart::Chart;
use super::page::{Frame, Page, number, render};
use super::watch::OutboxFigures;
use super::{App, Shared, lock};
use crate::QueueSummary;
use crate::internal::{address, relative, span};

const OLD_BACKLOG_SECONDS: u64 = 60;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    live: Live,
}

#[derive(Template)]
#[template(path = "live.html")]
struct Live {
    charts: [Chart; 4],
    has_database: bool,
    has_broker: bool,
    outbox: Option<OutboxFigures>,
    outbox_error: Option<String>,
    queues: Option<Vec<QueueSummary>>,
    queues_error: Option<String>,
}

impl Live {
    fn new(shared: &Shared) -> Self {
        let figures = lock(&shared.figures);
        let (outbox, queues) = (&figures.outbox, &figures.queues);
        Self {
            charts: [
                Chart::new("Outbox backlog", outbox, 0, u64::MAX, number),
                Chart::new("Backlog age", outbox, 1, OLD_BACKLOG_SECONDS, |seconds| {
                    span(Duration::from_secs(seconds))
                }),
                Chart::new("Waiting in queues", queues, 0, u64::MAX, number),
                Chart::new("Dead letters", queues, 1, 1, number),
            ],
            has_database: shared.outbox.is_some(),
            has_broker: shared.queues().is_ok(),
            outbox: outbox.value().cloned(),
            outbox_error: outbox.error().cloned(),
            queues: queues.value().cloned(),
            queues_error: queues.error().cloned(),
        }
    }
}

pub(super) async fn page(State(shared): App) -> Page {
    render(&Overview { frame: shared.frame("Overview", "/", None), live: Live::new(&shared) })
}

pub(super) async fn live(State(shared): App) -> Page {
    render(&Live::new(&shared))
}
