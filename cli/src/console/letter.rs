//! The pages of one dead letter: reading it, and editing its body.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use chrono::Utc;
use serde::Deserialize;
use serde::de::IgnoredAny;
use surehop_consumer::internal::Readable;
use surehop_consumer::{Queued, Tally};

use super::activity::order;
use super::button::from_page;
use super::format::query;
use super::frame::Frame;
use super::intent::Intent;
use super::link::{Field, Link, Verb, link_to_queue, misfit};
use super::page::{DetailPage, Extent, Page, link_to_story, render};
use super::params::Params;
use super::refusal::Refusal;
use super::runner::{Order, Runner};
use super::samples::Letter;
use super::task::Task;
use crate::action::hash_in;
use crate::internal::{number, relative};
use crate::{Action, MessageChange, Messages};

const LARGEST_EDITED: usize = 1 << 20;
/// A form takes six bytes for a line end.
pub(super) const EDIT_REQUEST_BYTES: usize = 7 * LARGEST_EDITED;

#[derive(Deserialize)]
pub(super) struct Which {
    queue: String,
    /// Its fingerprint, or its id.
    message: String,
}

#[derive(Template)]
#[template(path = "edit.html")]
struct EditPage {
    frame: Frame,
    link: Link,
    title: String,
    edit: Edit,
    problem: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Edit {
    body: String,
    /// A browser sends each line end as CR LF, whatever it was.
    #[serde(default)]
    has_crlf: bool,
    #[serde(default)]
    is_json: bool,
}

pub(super) fn link_to_message(queue: &str, fingerprint: &str) -> String {
    format!("/message{}", query(&[("queue", queue), ("message", fingerprint)]))
}

pub(super) async fn detail(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    Params(Which { queue, message }): Params<Which>,
    Params(extent): Params<Extent>,
) -> Page {
    let frame = frame.titled("Dead letter", "/dead-letters").below(link_to_queue(&queue));
    let link_to =
        |verb, id: &str| Link::to(verb).with(Field::Queue, &queue).with(Field::Message, id);
    // A sample keeps only the start of a long body.
    let sampled = match hash_in(&message) {
        Some(hash) if !extent.full => runner.samples.letter(&queue, hash),
        _ => None,
    };
    let (letter, seen_at) = match sampled {
        Some(sampled) => sampled,
        None => {
            let link = from_page(link_to(Verb::Download, &message), &frame);
            let queued =
                fetch(&runner, &link, Messages::in_queue(&queue).id(&message).count(1)).await?;
            (Arc::new(Letter::new(&queued, extent.body_bytes())), Utc::now())
        }
    };
    let mut detail = letter.detail.clone();
    detail.fields.push(("seen in".into(), format!("{queue}, {}", relative(Some(seen_at)))));
    let verbs = [Verb::Download, Verb::Edit, Verb::Replay, Verb::Drop];
    render(&DetailPage {
        frame,
        detail,
        buttons: verbs.map(|verb| link_to(verb, &letter.fingerprint)).into(),
        links: link_to_story(&letter.id).into_iter().collect(),
    })
}

/// One message, as it is in its queue now.
async fn fetch(runner: &Runner, link: &Link, message: Messages) -> Result<Queued, Refusal> {
    let deployment = runner.servers.deployment.clone();
    let controls = runner.page_controls(link);
    let home = link.home();
    let fetch = async move {
        let (pass, _turn) = message.pass(&deployment, &controls).await?;
        let mut found = None;
        let keep = |queued| {
            found = Some(queued);
            Ok(())
        };
        let tally = pass.look(keep).await?;
        found.ok_or_else(|| Refusal::missing(why_not_found(&tally)).with_way_back(home))
    };
    runner.read(fetch).await
}

fn why_not_found(Tally { seen, depth, .. }: &Tally) -> String {
    if seen < depth {
        let (seen, depth) = (number(seen), number(depth));
        format!("That message is not among the {seen} of {depth} that could be looked at.")
    } else {
        "That message does not wait in its queue now: it is gone, or someone else holds it. Find \
         tells more."
            .into()
    }
}

/// The message that an edit's link names, and the title of its form.
fn to_edit(runner: &Runner, link: &Link) -> Result<(Messages, String), Refusal> {
    let intent = runner.intent_of(link)?;
    let title = intent.in_words();
    match intent {
        Intent::Edit(message) => Ok((message, title)),
        _ => Err(misfit()),
    }
}

pub(super) async fn edit_form(frame: Frame, State(runner): State<Arc<Runner>>, link: Link) -> Page {
    let link = Link { verb: Verb::Edit, ..link }.or_with(Field::Once, &frame.once);
    let (message, title) = to_edit(&runner, &link)?;
    let queued = fetch(&runner, &link, message).await?;
    let Readable { bytes, .. } =
        Readable::new(&queued.message().body, &queued.message().properties);
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| text.len() <= LARGEST_EDITED && !text.contains('\0'));
    let body = text.ok_or_else(|| {
        let text =
            "Only text of up to 1 MiB can be edited here. Use `surehop dlq edit --body-file`.";
        Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, text).with_way_back(link.home())
    })?;
    let edit = Edit {
        has_crlf: body.contains("\r\n"),
        is_json: json_error(body).is_none(),
        body: body.into(),
    };
    let frame = frame.titled("Edit", "/dead-letters");
    render(&EditPage { frame, link, title, edit, problem: None })
}

pub(super) async fn edit(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    link: Link,
    Form(edit): Form<Edit>,
) -> Result<Response, Refusal> {
    let link = Link { verb: Verb::Edit, ..link };
    let (message, title) = to_edit(&runner, &link)?;
    match edit.checked_body() {
        Ok(body) => {
            let task = Task::Act(Action::Messages(message, MessageChange::Edit(body.into())));
            let who = frame.visitor.who;
            Ok(order(&runner, Order { task, link, who, pace: None }).await?.into_response())
        }
        Err(problem) => {
            let frame = frame.titled("Edit", "/dead-letters");
            let page = render(&EditPage { frame, link, title, edit, problem: Some(problem) })?;
            Ok((StatusCode::UNPROCESSABLE_ENTITY, page).into_response())
        }
    }
}

impl Edit {
    /// The body with the line ends of the original, or what is wrong with it.
    fn checked_body(&self) -> Result<String, String> {
        let body = if self.has_crlf { self.body.clone() } else { self.body.replace("\r\n", "\n") };
        if body.len() > LARGEST_EDITED {
            return Err("The body is over the limit of 1 MiB.".into());
        }
        match json_error(&body) {
            Some(error) if self.is_json => Err(format!("That is not JSON: {error}.")),
            _ => Ok(body),
        }
    }
}

fn json_error(text: &str) -> Option<serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).err()
}
