//! The first page, and the part of it that a script reloads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use askama::Template;
use axum::extract::State;

use super::chart::Chart;
use super::figures::{Figures, OutboxFigures};
use super::format::number;
use super::lock::lock;
use super::page::{Frame, Layout, Page, render};
use super::servers::Servers;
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
    fn new(servers: &Servers, figures: &Figures) -> Self {
        let Figures { outbox, queues } = figures;
        Self {
            charts: [
                Chart::new("Outbox backlog", outbox, |point| point.backlog, None, number),
                Chart::new(
                    "Backlog age",
                    outbox,
                    |point| point.backlog_age_seconds,
                    Some(OLD_BACKLOG_SECONDS),
                    |seconds| span(Duration::from_secs(seconds)),
                ),
                Chart::new("Waiting in queues", queues, |point| point.waiting, None, number),
                Chart::new("Dead letters", queues, |point| point.dead_letters, Some(1), number),
            ],
            has_database: servers.outbox().is_ok(),
            has_broker: servers.queues().is_ok(),
            outbox: outbox.value().cloned(),
            outbox_error: outbox.error().cloned(),
            queues: queues.value().cloned(),
            queues_error: queues.error().cloned(),
        }
    }
}

pub(super) async fn page(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    State(figures): State<Arc<Mutex<Figures>>>,
) -> Page {
    let live = Live::new(&servers, &lock(&figures));
    render(&Overview { frame: layout.frame("Overview", "/", None), live })
}

pub(super) async fn live(
    State(servers): State<Arc<Servers>>,
    State(figures): State<Arc<Mutex<Figures>>>,
) -> Page {
    let live = Live::new(&servers, &lock(&figures));
    render(&live)
}
