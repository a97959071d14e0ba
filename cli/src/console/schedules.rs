//! The pages of schedules.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use surehop_outbox_relay::{Message, OutboxAdmin, Schedule, ScheduleStatus, Timing};

use super::activity::{order, to_list};
use super::button::Button;
use super::format::query;
use super::frame::Frame;
use super::link::{Field, Link, Verb};
use super::page::{Page, render};
use super::params::Params;
use super::refusal::Refusal;
use super::runner::{Order, Runner};
use super::servers::Servers;
use super::task::Task;
use super::view::{PAGE_SIZE, View};
use crate::Action;
use crate::internal::{address, last_run, next_run, timing};

#[derive(Template)]
#[template(path = "schedules.html")]
struct Schedules {
    frame: Frame,
    view: View,
    schedules: Vec<ScheduleStatus>,
    next_page: Option<String>,
}

#[derive(Template)]
#[template(path = "schedule_form.html")]
struct FormPage {
    frame: Frame,
    form: Form,
    problem: Option<String>,
}

/// A change keeps the message as it is, as a form cannot show every body and header.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Form {
    is_change: bool,
    once: Option<String>,
    name: String,
    cron: String,
    zone: String,
    every: String,
    catch_up: String,
    exchange: String,
    routing_key: String,
    body: String,
}

pub(super) async fn list(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(view): Params<View>,
) -> Page {
    let mut schedules = servers.outbox()?.schedules(view.text(), PAGE_SIZE + 1).await?;
    let next_page = schedules.get(PAGE_SIZE).map(|next| query(&[("search", &next.name)]));
    schedules.truncate(PAGE_SIZE);
    render(&Schedules {
        frame: frame.titled("Schedules", "/schedules"),
        view,
        schedules,
        next_page,
    })
}

fn link_to_form(name: &str) -> String {
    format!("/schedule{}", query(&[("name", name)]))
}

pub(super) async fn form(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(Form { name, .. }): Params<Form>,
) -> Page {
    let mut form = Form { zone: "UTC".into(), catch_up: "last".into(), ..Form::default() };
    if !name.is_empty() {
        let found =
            servers.outbox()?.schedules(&name, 1).await?.pop().filter(|found| found.name == name);
        let found = found.ok_or_else(|| Refusal::missing("There is no such schedule."))?;
        form = Form {
            is_change: true,
            name,
            cron: found.cron.unwrap_or_default(),
            zone: found.zone,
            every: found
                .every
                .map(|every| humantime::format_duration(every).to_string())
                .unwrap_or_default(),
            catch_up: found.catch_up.to_string(),
            ..form
        };
    }
    render(&FormPage { frame: frame.titled("Schedule", "/schedules"), form, problem: None })
}

pub(super) async fn set(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    State(runner): State<Arc<Runner>>,
    body: Bytes,
) -> Result<Response, Refusal> {
    let form: Form = serde_urlencoded::from_bytes(&body)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
    let mut link = Link::to(Verb::Set).with(Field::Schedule, &form.name);
    if let Some(once) = &form.once {
        link = link.with(Field::Once, once);
    }
    runner.permit(&link)?;
    // A form that is sent again must not be told that its own schedule has that name already.
    if let Some(job) = runner.jobs.started_by(link.identity()) {
        return Ok(to_list(&link, job.id).into_response());
    }
    match form.schedule(servers.outbox()?).await {
        Ok(schedule) => {
            let task = Task::Act(Action::SetSchedule(schedule.into()));
            let who = frame.visitor.who;
            Ok(order(&runner, Order { task, link, who, pace: None }).await?.into_response())
        }
        Err(problem) => {
            let frame = frame.titled("Schedule", "/schedules");
            let page = render(&FormPage { frame, form, problem: Some(format!("{problem:#}")) })?;
            Ok((StatusCode::UNPROCESSABLE_ENTITY, page).into_response())
        }
    }
}

impl Form {
    async fn schedule(&self, admin: &OutboxAdmin) -> anyhow::Result<Schedule> {
        let timing = match (self.cron.trim(), self.every.trim()) {
            (expression, "") if !expression.is_empty() => Timing::cron(expression, &self.zone)?,
            ("", interval) if !interval.is_empty() => {
                let interval = surehop_core::internal::parse_duration(interval);
                Timing::every(interval.map_err(anyhow::Error::msg).context("invalid interval")?)?
            }
            _ => bail!("give either a cron expression or an interval"),
        };
        let stored = admin.schedule_message(&self.name).await?;
        let message = if self.is_change {
            stored.context("this schedule was removed meanwhile")?
        } else {
            ensure!(stored.is_none(), "a schedule has this name already");
            // A browser sends each line end of a form as CR LF.
            Message::bytes(self.body.replace("\r\n", "\n")).to(&self.exchange, &self.routing_key)
        };
        let schedule = Schedule::new(&self.name, timing, message).catch_up(self.catch_up.parse()?);
        schedule.check()?;
        Ok(schedule)
    }
}
