//! The pages of dead letters. They show a sample, which only an operator's look renews.

use std::sync::{Arc, Mutex};

use askama::Template;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::figures::Figures;
use super::format::number;
use super::lock::lock;
use super::order::{Action, Order};
use super::page::{DetailPage, Frame, Layout, Page, Refusal, render};
use super::samples::{Letter, Sample, Samples};
use super::servers::Servers;
use super::view::View;
use crate::QueueSummary;
use crate::internal::{Group, Groups, relative};

#[derive(Template)]
#[template(path = "dead_letter_queues.html")]
struct Queues {
    frame: Frame,
    queues: Vec<QueueSummary>,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct Letters {
    frame: Frame,
    view: View,
    queue: String,
    waiting: Option<u32>,
    sample: Option<Sample>,
    groups: Vec<Group>,
    letters: Vec<Arc<Letter>>,
    matches: usize,
}

/// Lists the sample of the queue that `view` names, or else the dead-letter queues.
pub(super) async fn list(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    State(figures): State<Arc<Mutex<Figures>>>,
    State(samples): State<Arc<Samples>>,
    Query(view): Query<View>,
) -> Page {
    // Without a broker, the page is refused.
    servers.queues()?;
    let (mut queues, error) = {
        let reading = &lock(&figures).queues;
        (reading.value().cloned().unwrap_or_default(), reading.error().cloned())
    };
    let Some(queue) = view.queue.clone() else {
        queues.retain(|queue| queue.holds_dead_letters);
        let frame = layout.frame("Dead letters", "/dead-letters", None);
        return render(&Queues { frame, queues, error });
    };
    let summary = queues.iter().find(|summary| summary.name == queue);
    let sample = samples.get(&queue);
    let mut groups = Groups::default();
    let mut matching = Vec::new();
    for letter in sample.iter().flat_map(|sample| &sample.letters) {
        groups.add(letter.group.clone(), letter.since);
        if view.matches(&letter.group, letter.searchable_texts()) {
            matching.push(letter.clone());
        }
    }
    render(&Letters {
        frame: layout.frame(&queue, "/dead-letters", view.job),
        waiting: summary.map(|summary| summary.messages),
        groups: groups.largest_first(),
        matches: matching.len(),
        letters: view.page_of(matching),
        view,
        queue,
        sample,
    })
}

#[derive(Deserialize)]
pub(super) struct DetailQuery {
    queue: String,
    /// Its fingerprint.
    message: String,
}

pub(super) async fn detail(
    State(layout): State<Layout>,
    State(samples): State<Arc<Samples>>,
    Query(DetailQuery { queue, message }): Query<DetailQuery>,
) -> Page {
    let letter = samples.letter(&queue, &message).ok_or_else(|| {
        Refusal::missing("That message is not in the sample. Look into its queue again.")
    })?;
    let orders = [Action::Replay, Action::Drop]
        .map(|action| Order::new(action).queue(&queue).message(&message));
    render(&DetailPage {
        frame: layout.frame("Dead letter", "/dead-letters", None),
        back: orders[0].home(None),
        detail: letter.detail.clone(),
        orders: orders.into(),
    })
}
