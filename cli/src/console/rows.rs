//! The pages of parked rows and timers.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{OutboxRow, RowFilter, RowState};

use super::format::number;
use super::order::{Action, Order};
use super::page::{DetailPage, Frame, Layout, Page, Refusal, render};
use super::servers::Servers;
use super::view::View;
use crate::internal::{BODY_BYTES, Detail, Group, Groups, address, relative};

const MOST_SCANNED: usize = 50_000;

#[derive(Template)]
#[template(path = "parked.html")]
struct Parked {
    frame: Frame,
    view: View,
    groups: Vec<Group>,
    rows: Vec<OutboxRow>,
    scanned: usize,
    matches: usize,
}

#[derive(Template)]
#[template(path = "timers.html")]
struct Timers {
    frame: Frame,
    view: View,
    rows: Vec<OutboxRow>,
    matches: usize,
}

pub(super) async fn parked(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    Query(view): Query<View>,
) -> Page {
    let mut groups = Groups::default();
    let mut rows = Vec::new();
    let mut scanned = 0;
    let mut matches = 0;
    let each = |row: OutboxRow| {
        let group = reason_group(&row.reason);
        let texts = [&row.message_id, &row.exchange, &row.routing_key, &row.reason]
            .into_iter()
            .chain(&row.ordering_key);
        let wanted = view.matches(&group, texts.map(String::as_str));
        groups.add(group, Some(row.created_at));
        if wanted {
            if view.places().contains(&matches) {
                rows.push(row);
            }
            matches += 1;
        }
        scanned += 1;
        scanned < MOST_SCANNED
    };
    servers.outbox()?.scan(RowState::Parked, &RowFilter::default(), each).await?;
    let frame = layout.frame("Parked rows", "/parked", view.job);
    render(&Parked { frame, view, groups: groups.largest_first(), rows, scanned, matches })
}

/// There may be millions of timers, so a search is for a whole key or id, which have indexes.
pub(super) async fn timers(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    Query(view): Query<View>,
) -> Page {
    let admin = servers.outbox()?;
    // One row more than the page shows tells whether there is a next page.
    let limit = (view.places().end + 1).min(MOST_SCANNED);
    let mut filter = RowFilter::default();
    filter.timer_key = Some(view.text().to_owned()).filter(|text| !text.is_empty());
    let mut rows = admin.list(RowState::Scheduled, &filter, limit).await?;
    if rows.is_empty() && filter.timer_key.is_some() {
        filter.message_id = filter.timer_key.take();
        rows = admin.list(RowState::Scheduled, &filter, limit).await?;
    }
    let matches = rows.len();
    let rows = view.page_of(rows);
    render(&Timers { frame: layout.frame("Timers", "/timers", view.job), view, rows, matches })
}

pub(super) async fn detail(
    State(layout): State<Layout>,
    State(servers): State<Arc<Servers>>,
    Path(id): Path<i64>,
) -> Page {
    let found = servers.outbox()?.show(id, BODY_BYTES as u32).await?;
    let (row, content) = found
        .ok_or_else(|| Refusal::missing(format!("Row {id} is gone: it was sent or deleted.")))?;
    let (tab, actions): (_, &[_]) = match row.state {
        RowState::Parked => ("/parked", &[Action::Retry, Action::Discard]),
        RowState::Scheduled => ("/timers", &[Action::Cancel]),
        _ => ("/", &[]),
    };
    render(&DetailPage {
        frame: layout.frame(format!("Row {id}"), tab, None),
        back: tab.to_owned(),
        detail: Detail::of_row(&row, &content),
        orders: actions.iter().map(|&action| Order::new(action).row(&id)).collect(),
    })
}
