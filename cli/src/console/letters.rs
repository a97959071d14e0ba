//! The pages of dead letters. They show a sample, which only an operator's look renews.

use std::collections::VecDeque;
use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use surehop_consumer::Queued;

use super::order::{Action, Order};
use super::page::{DetailPage, Frame, Page, Refusal, View, number, render};
use super::{App, lock};
use crate::QueueSummary;
use crate::internal::{Detail, address, relative};
use crate::internal::{Group, Groups};

pub(super) const SAMPLE_SIZE: u32 = 1000;
const SAMPLES_KEPT: usize = 4;

#[derive(Default)]
pub(super) struct Samples(VecDeque<Sample>);

#[derive(Clone)]
pub(super) struct Sample {
    pub queue: String,
    pub depth: u32,
    pub taken_at: DateTime<Utc>,
    pub letters: Vec<Arc<Letter>>,
    /// Whether the operator has accepted that each pass counts towards a delivery limit.
    pub despite_limit: bool,
}

pub(super) struct Letter {
    fingerprint: String,
    id: String,
    address: String,
    group: String,
    since: Option<DateTime<Utc>>,
    detail: Detail,
}

impl Letter {
    pub fn new(queued: &Queued) -> Self {
        let (message, mut detail) = (queued.message(), Detail::of_message(queued));
        if detail.reason.is_empty() {
            detail.reason = queued.reason().to_owned();
        }
        Self {
            fingerprint: queued.fingerprint(),
            id: message.id.clone(),
            address: address(&message.exchange, &message.routing_key),
            group: queued.group(),
            since: queued.since(),
            detail,
        }
    }
}

impl Samples {
    pub fn get(&self, queue: &str) -> Option<&Sample> {
        self.0.iter().find(|sample| sample.queue == queue)
    }

    pub fn keep(&mut self, sample: Sample) {
        self.forget(&sample.queue);
        self.0.push_front(sample);
        self.0.truncate(SAMPLES_KEPT);
    }

    pub fn forget(&mut self, queue: &str) {
        self.0.retain(|sample| sample.queue != queue);
    }

    /// Takes out the `count` messages that `order` took out of the queue.
    pub fn apply(&mut self, order: &Order, count: u32) {
        let Some(sample) =
            self.0.iter_mut().find(|sample| Some(&sample.queue) == order.queue.as_ref())
        else {
            return;
        };
        let picked = |letter: &mut Arc<Letter>| {
            order.message.as_ref().is_none_or(|own| *own == letter.fingerprint)
                && order.group.as_ref().is_none_or(|own| *own == letter.group)
        };
        sample.letters.extract_if(.., picked).take(count as usize).for_each(drop);
        sample.depth = sample.depth.saturating_sub(count);
    }
}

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

pub(super) async fn list(State(shared): App, Query(view): Query<View>) -> Page {
    shared.queues()?;
    let (mut queues, error) = {
        let reading = &lock(&shared.figures).queues;
        (reading.value().cloned().unwrap_or_default(), reading.error().cloned())
    };
    let Some(queue) = view.queue.clone() else {
        queues.retain(|queue| queue.holds_dead_letters);
        return render(&Queues {
            frame: shared.frame("Dead letters", "/dead-letters", None),
            queues,
            error,
        });
    };
    let (sample, mut groups) = (lock(&shared.samples).get(&queue).cloned(), Groups::default());
    let mut letters = sample.as_ref().map(|sample| sample.letters.clone()).unwrap_or_default();
    letters.iter().for_each(|letter| groups.add(letter.group.clone(), letter.since));
    letters.retain(|letter| {
        let Detail { reason, headers, body, .. } = &letter.detail;
        let texts = [&letter.id, &letter.address, reason, body]
            .into_iter()
            .chain(headers.iter().map(|(_, value)| value));
        view.matches(&letter.group, texts.map(String::as_str))
    });
    render(&Letters {
        frame: shared.frame(&queue, "/dead-letters", view.job),
        waiting: queues
            .iter()
            .find(|summary| summary.name == queue)
            .map(|summary| summary.messages),
        groups: groups.largest_first(),
        matches: letters.len(),
        letters: letters.into_iter().take(view.places().end).skip(view.places().start).collect(),
        view,
        queue,
        sample,
    })
}

#[derive(Deserialize)]
pub(super) struct Which {
    queue: String,
    message: String,
}

pub(super) async fn detail(
    State(shared): App,
    Query(Which { queue, message }): Query<Which>,
) -> Page {
    let find = |sample: &Sample| {
        sample.letters.iter().find(|letter| letter.fingerprint == message).cloned()
    };
    let letter = lock(&shared.samples).get(&queue).and_then(find);
    let letter = letter.ok_or_else(|| {
        Refusal::missing("That message is not in the sample. Look into its queue again.")
    })?;
    let orders = [Action::Replay, Action::Drop]
        .map(|action| Order::new(action).queue(&queue).message(&message));
    render(&DetailPage {
        frame: shared.frame("Dead letter", "/dead-letters", None),
        back: orders[0].home(None),
        detail: letter.detail.clone(),
        orders: orders.into(),
    })
}
