//! The pages that confirm an order, start it, stop it, and show how it went.

use std::sync::Arc;

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use tracing::info;

use super::format::{number, with_field};
use super::jobs::{CHANGES_KEPT, Job, Outcome};
use super::order::{Action, Order};
use super::page::{Frame, Page, Refusal, render};
use super::params::{Number, Params};
use super::queue_work::hashes;
use super::runner::Runner;
use super::table_work::row_search;
use super::view::{PAGE_SIZE, View};
use crate::internal::relative;

const FASTEST_PACE: u32 = 100_000;

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    order: Order,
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

pub(super) async fn confirm(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    mut order: Order,
) -> Page {
    runner.check(&order)?;
    order.once.get_or_insert_with(|| frame.once.clone());
    let started = runner.jobs.started_by(&order);
    let count = match runner.tickets.get(&order) {
        Some(agreed) => Some(agreed.len() as u64),
        None if started.is_some() || !order.is_open_ended() => None,
        None => Some(runner.tickets.keep(&order, count(&runner, &order).await?).len() as u64),
    };
    let question = order.describe_with(count) + &keys_of_timers(&runner, &order).await?;
    let frame = frame.titled("Are you sure?", "");
    render(&Confirm { frame, order, question, matches_nothing: count == Some(0), started })
}

/// What an open-ended order applies to: the rows that match now, or the messages that its list showed.
async fn count(runner: &Arc<Runner>, order: &Order) -> Result<Vec<i64>, Refusal> {
    if let Some(action) = order.action.on_rows() {
        return Ok(action.find(&runner.servers.own_outbox()?, &row_search(order)).await?);
    }
    let (queue, search) = (order.queue.as_deref().unwrap_or_default(), order.search());
    match runner.samples.get(queue, &search) {
        Some(sample) => {
            Ok(sample.in_group(order.group.as_deref()).map(|found| found.hash).collect())
        }
        None => hashes(runner, order).await,
    }
}

/// A row's number tells an operator nothing.
async fn keys_of_timers(runner: &Runner, order: &Order) -> Result<String, Refusal> {
    if order.action != Action::Cancel || order.timer_key.is_some() {
        return Ok(String::new());
    }
    let rows = order.row.into_iter().chain(order.picks().unwrap_or_default()).take(PAGE_SIZE);
    let timers = runner.servers.outbox()?.describe(&Vec::from_iter(rows)).await?;
    let keys = Vec::from_iter(timers.into_iter().filter_map(|timer| timer.timer_key));
    Ok(if keys.is_empty() {
        String::new()
    } else {
        format!(" with the key “{}”", keys.join("”, “"))
    })
}

pub(super) async fn start(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    order: Order,
    form: Bytes,
) -> Result<Redirect, Refusal> {
    let pace = url::form_urlencoded::parse(&form)
        .find(|(name, pace)| name == "pace" && !pace.trim().is_empty());
    let pace = pace.map(|(_, pace)| read_pace(&pace)).transpose()?.filter(|_| order.takes_a_pace());
    started(&runner, Order { pace, ..order }, frame).await
}

/// Starts an order, and leads to its list.
pub(super) async fn started(
    runner: &Arc<Runner>,
    order: Order,
    frame: Frame,
) -> Result<Redirect, Refusal> {
    let home = order.home();
    Ok(Redirect::to(&with_field(&home, "job", runner.start(order, frame.visitor.who).await?)))
}

fn read_pace(text: &str) -> Result<u32, Refusal> {
    let pace = text.trim().parse().ok().filter(|pace| (1..=FASTEST_PACE).contains(pace));
    pace.ok_or_else(|| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            "A pace is a whole number from 1 to 100,000. Nothing was done.",
        )
    })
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
