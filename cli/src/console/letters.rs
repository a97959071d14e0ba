//! The lists of dead letters. They show a sample with its age, beside the queue's depth of this moment.

use std::sync::{Arc, Mutex};

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use surehop_consumer::QueueStats;

use super::button::Button;
use super::figures::{Figures, Warning};
use super::format::with_field;
use super::frame::Frame;
use super::intent::Intent;
use super::job::Outcome;
use super::letter::link_to_message;
use super::link::{Field, Link, Verb, misfit};
use super::lock::lock;
use super::page::{Page, render};
use super::params::Params;
use super::refusal::Refusal;
use super::runner::{Order, Runner};
use super::samples::{Letter, Sample, is_fresh};
use super::task::Task;
use super::view::{PAGE_SIZE, View};
use crate::QueueSummary;
use crate::internal::{Groups, number, relative};

#[derive(Template)]
#[template(path = "dead_letter_queues.html")]
struct Queues {
    frame: Frame,
    queues: Option<Vec<QueueSummary>>,
    warning: Option<Warning>,
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct Letters {
    frame: Frame,
    view: View,
    queue: String,
    /// Whether the console knows it as one that consumers work from.
    is_work_queue: bool,
    now: Now,
    sample: Option<Arc<Sample>>,
    groups: Groups,
    /// `None` if the sample does not have this page.
    letters: Option<Vec<Arc<Letter>>>,
    matches: usize,
}

/// What the broker says of the queue at this moment.
enum Now {
    Empty,
    Waiting(u32),
    /// A job or a consumer holds messages, and the broker does not count those.
    AtLeast(u32),
    Unknown(String),
}

/// Lists the queue that `view` names, or else the dead-letter queues.
pub(super) async fn list(
    mut frame: Frame,
    State(figures): State<Arc<Mutex<Figures>>>,
    State(runner): State<Arc<Runner>>,
    Params(view): Params<View>,
) -> Result<Response, Refusal> {
    let Some(queue) = view.queue.clone() else {
        return Ok(queues(frame, &runner, &lock(&figures))?.into_response());
    };
    runner.servers.queues()?;
    let link = Link::to(Verb::Look).within(&view).with(Field::Back, &frame.here);
    let Intent::Look(look) = runner.intent_of(&link)? else { return Err(misfit()) };
    if wants_a_look(&runner, &frame, &view, &queue) {
        let who = frame.visitor.who.clone();
        let id = runner.start(Order { task: Task::Look(look), link, who, pace: None }).await?;
        let outcome = runner.jobs.get(id).and_then(|job| job.outcome);
        if !matches!(outcome, Some(Outcome::Done(_))) {
            return Ok(Redirect::to(&with_field(&frame.here, "job", id)).into_response());
        }
    }
    let running = runner.jobs.running_on(&queue);
    let now = match runner.servers.depth(&queue).await {
        Ok(QueueStats { messages, consumers, .. }) if consumers > 0 || running.is_some() => {
            Now::AtLeast(messages)
        }
        Ok(QueueStats { messages: 0, .. }) => Now::Empty,
        Ok(stats) => Now::Waiting(stats.messages),
        Err(error) => Now::Unknown(error.to_string()),
    };
    frame.job = frame.job.or(running);
    let sample = runner.samples.get(&queue, &view.search()).filter(|_| !matches!(now, Now::Empty));
    let is_for_work = |known: &QueueSummary| known.name == queue && !known.holds_dead_letters;
    let is_work_queue =
        lock(&figures).queues.value().is_some_and(|known| known.iter().any(is_for_work));
    let page = Letters {
        is_work_queue,
        frame: frame.titled(&queue, "/dead-letters"),
        groups: sample.as_ref().map(|sample| sample.groups.clone()).unwrap_or_default(),
        letters: sample.as_ref().and_then(|sample| page_of(sample, &view)),
        matches: sample.as_ref().map_or(0, |sample| sample.in_group(view.group.as_deref()).count()),
        view,
        queue,
        now,
        sample,
    };
    Ok(render(&page)?.into_response())
}

fn queues(frame: Frame, runner: &Runner, figures: &Figures) -> Page {
    if !runner.servers.has_queues() {
        return Err(Refusal::no_broker());
    }
    let dead = |all: &Vec<QueueSummary>| {
        all.iter().filter(|queue| queue.holds_dead_letters).cloned().collect()
    };
    let queues = figures.queues.value().map(dead);
    let warning = figures.queues.warning("The queues");
    render(&Queues { frame: frame.titled("Dead letters", "/dead-letters"), queues, warning })
}

/// The link of a search, a group or a page asks for a look. A queue's plain link does not, and
/// neither does one that shows how a job goes.
fn wants_a_look(runner: &Runner, frame: &Frame, view: &View, queue: &str) -> bool {
    let sample =
        runner.samples.get(queue, &view.search()).filter(|sample| page_of(sample, view).is_some());
    // Where a look does harm, a sample of any age will do.
    let has_answer = sample.is_some_and(|sample| is_fresh(sample.taken_at) || sample.despite_limit);
    let shows_a_job = frame.job.as_ref().is_some_and(|job| job.ended_at.is_none_or(is_fresh));
    let is_asked_for = view.is_filtered() || view.page.is_some() || view.search.is_some();
    is_asked_for && !has_answer && !shows_a_job
}

fn page_of(sample: &Sample, view: &View) -> Option<Vec<Arc<Letter>>> {
    let on_page = sample.in_group(view.group.as_deref()).skip(view.places().start).take(PAGE_SIZE);
    on_page.map(|found| found.letter.clone()).collect()
}
