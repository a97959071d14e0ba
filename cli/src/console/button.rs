//! A link as a page shows it.

use super::format::local;
use super::frame::Frame;
use super::intent::Intent;
use super::link::{Field, Link, Verb};
use super::refusal::Refusal;
use crate::action::Reach;
use crate::{Action, ScheduleChange};

pub(super) struct Button {
    pub label: String,
    pub title: String,
    pub target: String,
    /// Whether to press it starts a job. Otherwise it leads to a page, or to a download.
    pub starts_a_job: bool,
    pub destroys: bool,
    /// A read-only console has no button that changes something.
    pub is_shown: bool,
}

impl Button {
    pub fn new(link: &Link, frame: &Frame) -> Result<Self, Refusal> {
        let intent = Intent::of(link)?;
        let own = from_page(link.clone(), frame);
        let (path, sent) = match &intent {
            Intent::Download(_) => ("/download", link),
            Intent::Edit(_) => ("/edit", &own),
            Intent::Act(action) if needs_confirming(action) => ("/confirm", &own),
            Intent::Act(_) | Intent::Look(_) => ("/act", &own),
        };
        Ok(Self {
            label: label(link, intent.verb()),
            title: intent.in_words(),
            target: format!("{path}{}", sent.query()),
            starts_a_job: path == "/act",
            destroys: matches!(&intent, Intent::Act(action) if action.destroys()),
            is_shown: !frame.read_only || link.is_read_only(),
        })
    }
}

/// Adds to a link which page gave it, and which list it leads back to.
pub(super) fn from_page(link: Link, frame: &Frame) -> Link {
    let link = link.with(Field::Once, &frame.once);
    match local(&frame.back) {
        Some(back) => link.with(Field::Back, back),
        None => link,
    }
}

/// Such as "Drop", "Drop group" or "Drop all that match".
pub(super) fn label(link: &Link, verb: &str) -> String {
    let names_one = [Field::Message, Field::Row, Field::Held, Field::Schedule];
    let scope = match link.verb {
        Verb::Look => "",
        Verb::Cancel if link.has(Field::Row) => " timer",
        _ if names_one.into_iter().any(|field| link.has(field)) => "",
        _ if link.has(Field::Picked) => " ticked",
        _ if !link.search().is_empty() || link.has(Field::TimerKey) => " all that match",
        _ if link.has(Field::Group) => " group",
        _ => " all",
    };
    format!("{verb}{scope}")
}

fn needs_confirming(action: &Action) -> bool {
    let sends_more = matches!(action, Action::ChangeSchedule(_, ScheduleChange::RunNow));
    action.destroys() || action.reach() != Reach::One || sends_more
}
