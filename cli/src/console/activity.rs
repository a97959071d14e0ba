//! The pages that confirm an order, start it, and show how it went.

use std::net::SocketAddr;
use std::sync::Arc;

use askama::Template;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::response::Redirect;

use super::format::number;
use super::jobs::{Job, Jobs};
use super::order::Order;
use super::page::{Frame, Layout, Page, Refusal, render};
use super::runner::Runner;
use crate::internal::relative;

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    order: Order,
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity {
    frame: Frame,
    jobs: Vec<Job>,
}

pub(super) async fn confirm(
    State(layout): State<Layout>,
    State(runner): State<Arc<Runner>>,
    Query(order): Query<Order>,
) -> Page {
    runner.check(&order)?;
    render(&Confirm { frame: layout.frame("Are you sure?", "", None), order })
}

/// The body is extracted only so that axum enforces its size limit.
pub(super) async fn start(
    State(runner): State<Arc<Runner>>,
    ConnectInfo(by): ConnectInfo<SocketAddr>,
    Query(order): Query<Order>,
    _body: Bytes,
) -> Result<Redirect, Refusal> {
    let id = runner.start(order.clone(), by).await?;
    Ok(Redirect::to(&order.home(Some(id))))
}

pub(super) async fn banner(State(jobs): State<Arc<Jobs>>, Path(id): Path<u64>) -> Page {
    let job = jobs.get(id).ok_or_else(|| Refusal::missing("There is no such action."))?;
    render(&job)
}

pub(super) async fn list(State(layout): State<Layout>, State(jobs): State<Arc<Jobs>>) -> Page {
    let frame = layout.frame("Activity", "/activity", None);
    render(&Activity { frame, jobs: jobs.newest_first() })
}
