//! The pages that confirm an action, start it, stop it, and show how it went.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use surehop_consumer::Rate;
use tracing::info;

use super::button::label;
use super::format::with_field;
use super::frame::Frame;
use super::intent::Intent;
use super::job::{Job, Outcome};
use super::jobs::CHANGES_KEPT;
use super::link::{Field, Link, misfit};
use super::page::{Page, render};
use super::params::{Number, Params};
use super::refusal::Refusal;
use super::runner::{Order, Runner};
use super::samples::MOST_MATCHES;
use super::task::Task;
use super::view::{PAGE_SIZE, View};
use crate::action::Reach;
use crate::internal::{number, relative};
use crate::{Action, Question};

const FASTEST_PACE: u32 = 100_000;

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    link: Link,
    action: Action,
    question: String,
    matches_nothing: bool,
    /// The job that this question has started already.
    started: Option<Job>,
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity {
    frame: Frame,
    view: View,
    jobs: Vec<Job>,
    matches: usize,
    record_problem: Option<String>,
}

pub(super) async fn confirm(frame: Frame, State(runner): State<Arc<Runner>>, link: Link) -> Page {
    let Intent::Act(action) = runner.intent_of(&link)? else { return Err(misfit()) };
    let link = link.or_with(Field::Once, &frame.once);
    let started = runner.jobs.started_by(link.identity());
    // To count messages that the link names one by one would take a look, and tell nothing new.
    let names_messages =
        matches!(action, Action::Messages(..)) && action.reach() != Reach::Matching;
    let asked = match runner.tickets.get(&link) {
        Some(question) => Some(question),
        None if started.is_some() || names_messages => None,
        None => {
            let question = ask(&runner, &link, action.clone()).await;
            let question = question.map_err(|refusal| refusal.with_way_back(link.home()))?;
            Some(runner.tickets.keep(&link, question))
        }
    };
    render(&Confirm {
        frame: frame.titled("Are you sure?", ""),
        question: asked.as_ref().map_or_else(|| action.to_string(), ToString::to_string),
        matches_nothing: asked.is_some_and(|question| question.count() == 0),
        link,
        action,
        started,
    })
}

/// A question about messages is about those that their list showed, if its sample is still kept.
async fn ask(runner: &Runner, link: &Link, action: Action) -> Result<Question, Refusal> {
    let deployment = runner.servers.deployment.clone();
    let controls = runner.page_controls(link);
    let Action::Messages(messages, change) = action else {
        return Ok(action.ask(&deployment, &controls).await?);
    };
    let sample = runner.samples.get(messages.queue(), &link.search());
    let action = Action::Messages(messages.count(MOST_MATCHES), change);
    match sample {
        Some(sample) => {
            let shown = sample.in_group(link.get(Field::Group)).map(|found| found.hash);
            Ok(action.question_about(shown.collect()))
        }
        None => runner.read(async move { Ok(action.ask(&deployment, &controls).await?) }).await,
    }
}

fn takes_a_pace(action: &Action) -> bool {
    action.reach() != Reach::One && !action.destroys()
}

pub(super) async fn start(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    link: Link,
    form: Bytes,
) -> Result<Redirect, Refusal> {
    let pace = read_pace(&form)?;
    let intent = runner.intent_of(&link)?;
    if let Some(job) = runner.jobs.started_by(link.identity()) {
        return Ok(to_list(&link, job.id));
    }
    let task = match intent {
        Intent::Look(look) => Task::Look(look),
        Intent::Act(action) => as_agreed(&runner, &link, action)?,
        Intent::Download(_) | Intent::Edit(_) => {
            let text = "A download is a link, and an edit has a form of its own.";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, text));
        }
    };
    let pace = pace.filter(|_| task.action().is_some_and(takes_a_pace));
    order(&runner, Order { task, link, who: frame.visitor.who, pace }).await
}

/// An action that was asked about takes what its question counted. A script's link has no `once`,
/// and takes whatever matches.
fn as_agreed(runner: &Runner, link: &Link, action: Action) -> Result<Task, Refusal> {
    match runner.tickets.get(link) {
        Some(question) => Ok(Task::Answer(question)),
        None if action.reach() == Reach::Matching && link.has(Field::Once) => {
            let text = "The console no longer knows what that question counted, so nothing was \
                        done. Ask again.";
            Err(Refusal::new(StatusCode::CONFLICT, text).with_way_back(link.home()))
        }
        None => Ok(Task::Act(action)),
    }
}

/// Starts a job, and leads to its list.
pub(super) async fn order(runner: &Arc<Runner>, order: Order) -> Result<Redirect, Refusal> {
    let link = order.link.clone();
    Ok(to_list(&link, runner.start(order).await?))
}

pub(super) fn to_list(link: &Link, job: i64) -> Redirect {
    Redirect::to(&with_field(&link.home(), "job", job))
}

fn read_pace(form: &[u8]) -> Result<Option<Rate>, Refusal> {
    let given = url::form_urlencoded::parse(form)
        .find(|(name, text)| name == "pace" && !text.trim().is_empty());
    let Some((_, text)) = given else { return Ok(None) };
    let count = text.trim().parse().ok().filter(|count| (1..=FASTEST_PACE).contains(count));
    match count.and_then(|count| Rate::new(count, Duration::from_secs(1)).ok()) {
        Some(rate) => Ok(Some(rate)),
        None => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "A pace is a whole number from 1 to 100,000. Nothing was done.",
        )),
    }
}

pub(super) async fn stop(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    Number(id): Number,
) -> Result<Redirect, Refusal> {
    let job = job(&runner, id)?;
    info!(job = id, by = frame.visitor.who, "told to stop");
    job.stop.cancel();
    Ok(Redirect::to(&job.link()))
}

pub(super) async fn banner(State(runner): State<Arc<Runner>>, Number(id): Number) -> Page {
    render(&job(&runner, id)?)
}

fn job(runner: &Runner, id: i64) -> Result<Job, Refusal> {
    runner.jobs.get(id).ok_or_else(|| Refusal::missing("There is no such action."))
}

pub(super) async fn list(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    Params(view): Params<View>,
) -> Page {
    let jobs = runner.jobs.newest_first();
    render(&Activity {
        frame: frame.titled("Activity", "/activity"),
        matches: jobs.len(),
        jobs: jobs.into_iter().skip(view.places().start).take(PAGE_SIZE).collect(),
        view,
        record_problem: runner.jobs.record_problem(),
    })
}
