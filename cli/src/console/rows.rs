//! The pages of the outbox's rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::State;
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{Counts, OutboxRow, RowState};

use super::button::Button;
use super::frame::Frame;
use super::link::{Field, Link, Verb};
use super::page::{DetailPage, Extent, Page, link_to_story, render};
use super::params::{Number, Params};
use super::refusal::Refusal;
use super::servers::Servers;
use super::view::View;
use crate::RowSearch;
use crate::internal::{Detail, Groups, address, number, relative, row_state};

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
    (RowState::Held, "Behind", "Each waits for an earlier row of its ordering key."),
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
    // A link has the state as it is stored, and a person may type its label.
    let known = STATES.into_iter().find(|(state, label, _)| {
        wanted.eq_ignore_ascii_case(&state.to_string()) || wanted.eq_ignore_ascii_case(label)
    });
    let (state, name, meaning) = known
        .ok_or_else(|| Refusal::missing("Rows are ready, retrying, deferred, behind or parked."))?;
    let admin = servers.own_outbox()?;
    // These fields pick messages in a queue, so the buttons of rows must not carry them.
    let view = View { queue: None, header: None, from: None, until: None, ..view };
    let mut search = view.search().rows();
    search.filter.after_row = view.after;
    let mut groups = Groups::default();
    let mut rows = Vec::new();
    let mut matches = 0;
    let each = |row: OutboxRow| {
        let group = reason_group(&row.reason);
        let is_listed = view.group.as_ref().is_none_or(|wanted| *wanted == group);
        groups.add(group, Some(row.created_at));
        if is_listed {
            if view.places().contains(&matches) {
                rows.push(row);
            }
            matches += 1;
        }
        // The groups count every parked row, so that scan goes on past the page.
        state == RowState::Parked || matches <= view.places().end
    };
    let began = Instant::now();
    let is_late = || began.elapsed() > SCAN_TIME;
    let gave_up_at = search.scan_as_counted(&admin, state, is_late, each).await?;
    let rest = gave_up_at.map(|id| view.after_row(id));
    let frame = frame.titled(format!("{name} rows"), "/parked");
    let counts = admin.counts().await?;
    render(&Rows { frame, view, state, meaning, counts, groups, rows, matches, rest })
}

/// There may be millions of timers, so a search is for a whole key or id, which have indexes.
pub(super) async fn timers(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(view): Params<View>,
) -> Page {
    let admin = servers.own_outbox()?;
    let view = View { queue: None, ..view };
    let mut rows = Vec::new();
    let mut matches = 0;
    let each = |row| {
        if view.places().contains(&matches) {
            rows.push(row);
        }
        matches += 1;
        // One more than the page shows tells whether there is a next page.
        matches <= view.places().end
    };
    let mut search = RowSearch::default();
    if view.text().is_empty() {
        search.scan_as_counted(&admin, RowState::Scheduled, || false, each).await?;
    } else {
        search.filter.timer_key = Some(view.text().to_owned());
        if admin.list(RowState::Scheduled, &search.filter, 1).await?.is_empty() {
            search.filter.message_id = search.filter.timer_key.take();
        }
        search.scan(&admin, RowState::Scheduled, || false, each).await?;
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
    let (tab, verbs): (_, &[_]) = match row.state {
        RowState::Parked => ("/parked", &[Verb::Download, Verb::Retry, Verb::Discard]),
        RowState::Scheduled => ("/timers", &[Verb::Download, Verb::Cancel]),
        _ => ("/parked", &[Verb::Download]),
    };
    let mut links = Vec::from_iter(link_to_story(&row.message_id));
    for (relation, neighbour) in [("Waits for", row.waits_for), ("Holds up", row.holds_up)] {
        if let Some(other) = neighbour {
            links.push((format!("{relation} row {other}"), format!("/row/{other}")));
        }
    }
    render(&DetailPage {
        frame: frame.titled(format!("Row {id}"), tab).below(link_to(&row.state)),
        detail: Detail::of_row(&row, &content, extent.body_bytes()),
        buttons: verbs.iter().map(|&verb| Link::to(verb).with(Field::Row, id)).collect(),
        links,
    })
}
