//! The page that tells what happened to a message.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use serde::Deserialize;

use super::format::{query, with_field};
use super::frame::Frame;
use super::letter::link_to_message;
use super::page::{Page, render};
use super::params::Params;
use super::runner::{PATIENCE, Runner};
use crate::internal::relative;
use crate::{Event, Place, Story};

#[derive(Template)]
#[template(path = "story.html")]
struct StoryPage {
    frame: Frame,
    story: Option<Story>,
}

#[derive(Deserialize)]
pub(super) struct Sought {
    #[serde(default)]
    q: String,
}

pub(super) async fn find(
    mut frame: Frame,
    State(runner): State<Arc<Runner>>,
    Params(Sought { q }): Params<Sought>,
) -> Page {
    frame.sought = q.trim().to_owned();
    let (deployment, name) = (runner.servers.deployment.clone(), frame.sought.clone());
    let story = if name.is_empty() {
        None
    } else {
        // The database takes some of the page's time too.
        Some(runner.read(async move { Ok(deployment.find(&name, PATIENCE * 2 / 3).await) }).await?)
    };
    render(&StoryPage { frame: frame.titled("Find", ""), story })
}

fn link_to(event: &Event, name: &str) -> Option<String> {
    Some(match event.place.as_ref()? {
        Place::Row(id) => format!("/row/{id}"),
        Place::HeldKey(id) => format!("/held/{id}"),
        Place::DeadLetter { queue, fingerprint } => link_to_message(queue, fingerprint),
        Place::Saga(saga) => format!("/saga{}", query(&[("saga", saga.as_str()), ("key", name)])),
    })
}

fn tone(event: &Event) -> &'static str {
    match event.kind.as_str() {
        "sent" | "handled" => "good",
        "parked" | "failed" | "dead-lettered" => "bad",
        _ => "",
    }
}
