//! The pages of held keys.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use surehop_consumer::{HeldFilter, HeldKey};

use super::button::Button;
use super::frame::Frame;
use super::link::{Field, Link, Verb};
use super::page::{DetailPage, Extent, Page, link_to_story, render};
use super::params::{Number, Params};
use super::refusal::Refusal;
use super::servers::Servers;
use super::view::{PAGE_SIZE, View};
use crate::internal::{Detail, held_state, number, relative};

#[derive(Template)]
#[template(path = "held.html")]
struct Held {
    frame: Frame,
    view: View,
    keys: Vec<HeldKey>,
    next_page: Option<String>,
}

pub(super) async fn list(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(view): Params<View>,
) -> Page {
    let mut filter = HeldFilter::new().after(view.after.unwrap_or(0));
    if let Some(queue) = &view.queue {
        filter = filter.queue(queue);
    }
    if !view.text().is_empty() {
        filter = filter.key(view.text());
    }
    // One key more than the page shows tells whether there is a next page.
    let listed = servers.held_keys()?.list(&filter, view.places().end + 1).await?;
    let mut keys = Vec::from_iter(listed.into_iter().skip(view.places().start));
    let next_page = keys.get(PAGE_SIZE).map(|_| view.after_row(keys[PAGE_SIZE - 1].id));
    keys.truncate(PAGE_SIZE);
    render(&Held { frame: frame.titled("Held keys", "/held"), view, keys, next_page })
}

pub(super) async fn detail(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Number(id): Number,
    Params(extent): Params<Extent>,
) -> Page {
    let found = servers.held_keys()?.find(id).await?;
    let (key, head) =
        found.ok_or_else(|| Refusal::missing(format!("Row {id} is no key's head now.")))?;
    let is_parked = key.due.is_none();
    let verbs: &[_] =
        if is_parked { &[Verb::Download, Verb::Replay, Verb::Discard] } else { &[Verb::Download] };
    render(&DetailPage {
        frame: frame.titled(format!("Held key {}", key.key), "/held").below("/held".into()),
        detail: Detail::of_held(&key, &head, extent.body_bytes()),
        buttons: verbs.iter().map(|&verb| Link::to(verb).with(Field::Held, id)).collect(),
        links: link_to_story(&key.key).into_iter().collect(),
    })
}
