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

use super::activity::started;
use super::format::query;
use super::order::{Action, Order, hash_in};
use super::page::{DetailPage, Frame, Page, Refusal, link_to_story, render};
use super::params::Params;
use super::queue_work::fetch;
use super::runner::Runner;
use super::samples::Letter;
use crate::internal::{BODY_BYTES, WHOLE_BODY, relative};

const LARGEST_EDITED: usize = 1 << 20;
/// A form takes six bytes for a line end.
pub(super) const EDIT_REQUEST_BYTES: usize = 7 * LARGEST_EDITED;

#[derive(Deserialize)]
pub(super) struct Which {
    queue: String,
    /// Its fingerprint, or its id.
    message: String,
    #[serde(default)]
    full: bool,
}

#[derive(Template)]
#[template(path = "edit.html")]
struct EditPage {
    frame: Frame,
    order: Order,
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
    Params(Which { queue, message, full }): Params<Which>,
) -> Page {
    let frame =
        frame.titled("Dead letter", "/dead-letters").below(Order::default().queue(&queue).home());
    let seen =
        hash_in(&message).filter(|_| !full).and_then(|hash| runner.samples.letter(&queue, hash));
    let (letter, seen_at) = match seen {
        Some(seen) => seen,
        None => {
            let read = frame.own(&Order::new(Action::Download).queue(&queue).message(&message));
            let letter = Letter::new(
                &fetch(&runner, &read).await?,
                if full { WHOLE_BODY } else { BODY_BYTES },
            );
            (Arc::new(letter), Utc::now())
        }
    };
    let mut detail = letter.detail.clone();
    detail.fields.push(("seen in".into(), format!("{queue}, {}", relative(Some(seen_at)))));
    let actions = [Action::Download, Action::Edit, Action::Replay, Action::Drop];
    let orders =
        actions.map(|action| Order::new(action).queue(&queue).message(&letter.fingerprint));
    render(&DetailPage {
        frame,
        detail,
        orders: orders.into(),
        links: link_to_story(&letter.id).into_iter().collect(),
    })
}

pub(super) async fn edit_form(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    order: Order,
) -> Page {
    let order = Order {
        action: Action::Edit,
        once: order.once.or_else(|| Some(frame.once.clone())),
        ..order
    };
    runner.check(&order)?;
    let queued = fetch(&runner, &order).await?;
    let Readable { bytes, .. } =
        Readable::new(&queued.message().body, &queued.message().properties);
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| text.len() <= LARGEST_EDITED && !text.contains('\0'));
    let body = text.ok_or_else(|| {
        let text =
            "Only text of up to 1 MiB can be edited here. Use `surehop dlq edit --body-file`.";
        Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, text).with_way_back(order.home())
    })?;
    let edit = Edit {
        has_crlf: body.contains("\r\n"),
        is_json: json_error(body).is_none(),
        body: body.into(),
    };
    render(&EditPage { frame: frame.titled("Edit", "/dead-letters"), order, edit, problem: None })
}

pub(super) async fn edit(
    frame: Frame,
    State(runner): State<Arc<Runner>>,
    order: Order,
    Form(edit): Form<Edit>,
) -> Result<Response, Refusal> {
    let order = Order { action: Action::Edit, ..order };
    runner.check(&order)?;
    let body = if edit.has_crlf { edit.body.clone() } else { edit.body.replace("\r\n", "\n") };
    let problem = match json_error(&body) {
        _ if body.len() > LARGEST_EDITED => "The body is over the limit of 1 MiB.".to_owned(),
        Some(error) if edit.is_json => format!("That is not JSON: {error}."),
        _ => {
            return Ok(started(&runner, Order { body: Some(body), ..order }, frame)
                .await?
                .into_response());
        }
    };
    let page = EditPage {
        frame: frame.titled("Edit", "/dead-letters"),
        order,
        edit,
        problem: Some(problem),
    };
    Ok((StatusCode::UNPROCESSABLE_ENTITY, render(&page)?).into_response())
}

fn json_error(text: &str) -> Option<serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).err()
}
