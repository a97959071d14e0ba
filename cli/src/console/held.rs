//! The pages of held keys.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use surehop_consumer::{HeldFilter, HeldKey};

use super::format::number;
use super::order::{Action, Order};
use super::page::{DetailPage, Frame, Layout, Page, Refusal, or_none, render};
use super::servers::Servers;
use super::view::View;
use crate::internal::{Detail, held_state, relative};

const MOST_LISTED: usize = 50_000;

#[derive(Template)]
#[template(path = "held.html")]
struct Held {
    frame: Frame,
    view: View,
    keys: Vec<HeldKey>,
    matches: usize,
}

pub(super) async fn list(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    Query(view): Query<View>,
) -> Page {
    let mut filter = view.queue.iter().fold(HeldFilter::new(), HeldFilter::queue);
    if !view.text().is_empty() {
        filter = filter.key(view.text());
    }
    // One key more than the page shows tells whether there is a next page.
    let limit = (view.places().end + 1).min(MOST_LISTED);
    let keys = or_none(servers.held_keys()?.list(&filter, limit).await)?;
    let (matches, keys) = (keys.len(), view.page_of(keys));
    render(&Held { frame: layout.frame("Held keys", "/held", view.job), view, keys, matches })
}

pub(super) async fn detail(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    Path(id): Path<i64>,
) -> Page {
    let found = servers.held_keys()?.find(id).await?;
    let (key, head) =
        found.ok_or_else(|| Refusal::missing(format!("Row {id} is no key's head now.")))?;
    let actions = [Action::Replay, Action::Discard].into_iter().filter(|_| key.due.is_none());
    render(&DetailPage {
        frame: layout.frame(format!("Held key {}", key.key), "/held", None),
        back: "/held".to_owned(),
        detail: Detail::of_held(&key, &head),
        orders: actions.map(|action| Order::new(action).held(&id)).collect(),
    })
}
