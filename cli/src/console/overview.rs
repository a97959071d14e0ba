//! The first page, and the part of it that a script reloads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use askama::Template;
use axum::extract::State;

use super::chart::Chart;
use super::figures::{Figures, OutboxFigures, Warning};
use super::frame::Frame;
use super::lock::lock;
use super::page::{Page, render};
use super::servers::Servers;
use crate::QueueSummary;
use crate::internal::{address, number, relative, span};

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
    has_broker_trouble: bool,
    has_queues: bool,
    has_alarm: bool,
    capture_stop: Option<String>,
    outbox: Option<OutboxFigures>,
    outbox_warning: Option<Warning>,
    queues: Option<Vec<QueueSummary>>,
    queues_warning: Option<Warning>,
}

impl Live {
    fn new(servers: &Servers, figures: &Figures) -> Self {
        let Figures { outbox, queues, has_alarm } = figures;
        Self {
            charts: [
                Chart::new(
                    ("Outbox backlog", "/rows?state=ready"),
                    outbox,
                    |point| point.backlog,
                    None,
                    number,
                ),
                Chart::new(
                    ("Backlog age", "/rows?state=ready"),
                    outbox,
                    |point| point.backlog_age_seconds,
                    Some(OLD_BACKLOG_SECONDS),
                    |seconds| span(Duration::from_secs(seconds)),
                ),
                Chart::new(
                    ("Waiting in queues", "#queues"),
                    queues,
                    |point| point.waiting,
                    None,
                    number,
                ),
                Chart::new(
                    ("Dead letters", "/dead-letters"),
                    queues,
                    |point| point.dead_letters,
                    Some(1),
                    number,
                ),
            ],
            has_database: servers.outbox().is_ok(),
            has_broker: servers.queues().is_ok(),
            has_broker_trouble: queues.warning("").is_some_and(|warning| warning.is_trouble)
                && servers.queues().is_ok(),
            has_queues: servers.has_queues(),
            has_alarm: *has_alarm,
            capture_stop: outbox.value().and_then(|outbox| outbox.capture_stop.clone()),
            outbox: outbox.value().cloned(),
            outbox_warning: outbox.warning("The outbox").filter(|_| servers.outbox().is_ok()),
            queues: queues.value().cloned(),
            queues_warning: queues.warning("The queues").filter(|_| servers.has_queues()),
        }
    }
}

pub(super) async fn page(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    State(figures): State<Arc<Mutex<Figures>>>,
) -> Page {
    let live = Live::new(&servers, &lock(&figures));
    render(&Overview { frame: frame.titled("Overview", "/"), live })
}

pub(super) async fn live(
    State(servers): State<Arc<Servers>>,
    State(figures): State<Arc<Mutex<Figures>>>,
) -> Page {
    let live = Live::new(&servers, &lock(&figures));
    render(&live)
}
