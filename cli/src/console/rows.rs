//! The pages of the outbox's rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::State;
use serde::Deserialize;
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{Counts, OutboxRow, RowState};

use super::format::number;
use super::order::{Action, Order};
use super::page::{DetailPage, Frame, Page, Refusal, link_to_story, render};
use super::params::{Number, Params};
use super::servers::Servers;
use super::table_work::row_search;
use super::view::View;
use crate::internal::{BODY_BYTES, Detail, Groups, RowSearch, WHOLE_BODY, address, relative};

/// After this, a list says where it stopped, and has a link to go on.
const SCAN_TIME: Duration = Duration::from_secs(20);
/// Timers have a page of their own.
const STATES: [(RowState, &str, &str); 5] = [
    (RowState::Ready, "Ready", "These wait for the relay."),
    (
        RowState::Retrying,
        "Retrying",
        "These failed, and are tried again by themselves. In the end they are parked.",
    ),
    (RowState::Deferred, "Deferred", "These wait for a full queue or a rate limit."),
    (RowState::Held, "Held", "Each waits for an earlier row of its ordering key."),
    (
        RowState::Parked,
        "Parked",
        "The relay gave up on these. Later rows of their keys wait for them.",
    ),
];

#[derive(Template)]
#[template(path = "rows.html")]
struct Rows {
    frame: Frame,
    view: View,
    state: RowState,
    meaning: &'static str,
    counts: Counts,
    groups: Groups,
    rows: Vec<OutboxRow>,
    /// Only parked rows are all counted. For others, it says whether there is a next page.
    matches: usize,
    /// The link to the rows that there was no time for.
    rest: Option<String>,
}

#[derive(Template)]
#[template(path = "timers.html")]
struct Timers {
    frame: Frame,
    view: View,
    rows: Vec<OutboxRow>,
    matches: usize,
}

#[derive(Deserialize)]
pub(super) struct Extent {
    #[serde(default)]
    pub full: bool,
}

impl Extent {
    pub fn body_bytes(&self) -> usize {
        if self.full { WHOLE_BODY } else { BODY_BYTES }
    }
}

fn link_to(state: &RowState) -> String {
    match state {
        RowState::Parked => "/parked".into(),
        RowState::Scheduled => "/timers".into(),
        _ => format!("/rows?state={state}"),
    }
}

fn count_of(counts: &Counts, state: &RowState) -> u64 {
    match state {
        RowState::Ready => counts.ready,
        RowState::Retrying => counts.retrying,
        RowState::Deferred => counts.deferred,
        RowState::Held => counts.held,
        _ => counts.parked,
    }
}

pub(super) async fn list(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(view): Params<View>,
) -> Page {
    let wanted = view.state.as_deref().unwrap_or("parked");
    let known = STATES.into_iter().find(|(_, name, _)| name.eq_ignore_ascii_case(wanted));
    let (state, name, meaning) = known
        .ok_or_else(|| Refusal::missing("Rows are ready, retrying, deferred, held or parked."))?;
    let admin = servers.own_outbox()?;
    let mut search = row_search(&Order { search: view.search.clone(), ..Order::default() });
    (search.deadline, search.filter.after_row) = (Some(Instant::now() + SCAN_TIME), view.after);
    let (mut groups, mut rows, mut matches) = (Groups::default(), Vec::new(), 0);
    let each = |row: OutboxRow| {
        let group = reason_group(&row.reason);
        let is_listed = view.group.as_ref().is_none_or(|wanted| *wanted == group);
        groups.add(group, Some(row.created_at));
        rows.extend(Some(row).filter(|_| is_listed && view.places().contains(&matches)));
        matches += usize::from(is_listed);
        state == RowState::Parked || matches <= view.places().end
    };
    let rest = search.scan_as_counted(&admin, state, each).await?.map(|id| view.after_row(id));
    let (frame, counts) = (frame.titled(format!("{name} rows"), "/parked"), admin.counts().await?);
    render(&Rows { frame, view, state, meaning, counts, groups, rows, matches, rest })
}

/// There may be millions of timers, so a search is for a whole key or id, which have indexes.
pub(super) async fn timers(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(view): Params<View>,
) -> Page {
    let admin = servers.own_outbox()?;
    let (mut rows, mut matches) = (Vec::new(), 0);
    let mut each = |row| {
        rows.extend(Some(row).filter(|_| view.places().contains(&matches)));
        matches += 1;
        // One more than the page shows tells whether there is a next page.
        matches <= view.places().end
    };
    let mut search = RowSearch::default();
    if view.text().is_empty() {
        search.scan_as_counted(&admin, RowState::Scheduled, each).await?;
    } else {
        search.filter.timer_key = Some(view.text().to_owned());
        if admin.list(RowState::Scheduled, &search.filter, 1).await?.is_empty() {
            search.filter.message_id = search.filter.timer_key.take();
        }
        search.scan(&admin, RowState::Scheduled, &mut each).await?;
    }
    render(&Timers { frame: frame.titled("Timers", "/timers"), view, rows, matches })
}

pub(super) async fn detail(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Number(id): Number,
    Params(extent): Params<Extent>,
) -> Page {
    // Compression and JSON can only be read whole.
    let found = servers.outbox()?.show(id, u32::MAX).await?;
    let (row, content) = found
        .ok_or_else(|| Refusal::missing(format!("Row {id} is gone: it was sent or deleted.")))?;
    let (tab, actions): (_, &[_]) = match row.state {
        RowState::Parked => ("/parked", &[Action::Download, Action::Retry, Action::Discard]),
        RowState::Scheduled => ("/timers", &[Action::Download, Action::Cancel]),
        _ => ("/parked", &[Action::Download]),
    };
    let neighbours = [("Waits for", row.waits_for), ("Holds up", row.holds_up)].into_iter();
    let neighbours = neighbours.filter_map(|(relation, id)| {
        Some((format!("{relation} row {}", id?), format!("/row/{}", id?)))
    });
    render(&DetailPage {
        frame: frame.titled(format!("Row {id}"), tab).below(link_to(&row.state)),
        detail: Detail::of_row(&row, &content, extent.body_bytes()),
        orders: actions.iter().map(|&action| Order::new(action).row(&id)).collect(),
        links: link_to_story(&row.message_id).into_iter().chain(neighbours).collect(),
    })
}
