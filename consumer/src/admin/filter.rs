use std::time::Duration;

use surehop_core::HeaderValue;
use surehop_core::internal::{matches_reason, simulation};

use super::Queued;

/// Picks messages. A message must meet every condition, and a new filter picks all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    ids: Vec<String>,
    reason: Option<String>,
    group: Option<String>,
    failed_in: Option<String>,
    older_than: Option<Duration>,
    newer_than: Option<Duration>,
    headers: Vec<(String, String)>,
}

impl Filter {
    /// Picks every message.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its message id or [fingerprint](Queued::fingerprint) is this, or one given before.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.ids.push(id.into());
        self
    }

    /// This is a part of its reason in any letter case, or its [group](Queued::group), or the name
    /// of its [cause](crate::Cause).
    pub fn reason(mut self, text: impl Into<String>) -> Self {
        self.reason = Some(text.into());
        self
    }

    /// Its [group](Queued::group) is exactly this.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// It is a dead letter of this queue, for a dead-letter queue that several share.
    pub fn failed_in(mut self, queue: impl Into<String>) -> Self {
        self.failed_in = Some(queue.into());
        self
    }

    /// Its [time](Queued::since) is known, and at least this long ago.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.older_than = Some(age);
        self
    }

    /// Its [time](Queued::since) is known, and less than this long ago.
    pub fn newer_than(mut self, age: Duration) -> Self {
        self.newer_than = Some(age);
        self
    }

    /// It has this header, as text, a number or a boolean.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(super) fn picks(&self, queued: &Queued) -> bool {
        let age =
            || queued.since().map(|time| (simulation::now() - time).to_std().unwrap_or_default());
        (self.ids.is_empty() || self.ids.iter().any(|id| has_id(queued, id)))
            && self.reason.as_ref().is_none_or(|text| has_reason(queued, text))
            && self.group.as_ref().is_none_or(|group| *group == queued.group())
            && self.failed_in.as_ref().is_none_or(|queue| has_failed_in(queued, queue))
            && self.older_than.is_none_or(|least| age().is_some_and(|age| age >= least))
            && self.newer_than.is_none_or(|most| age().is_some_and(|age| age < most))
            && self.headers.iter().all(|(name, text)| has_header(queued, name, text))
    }
}

fn has_id(queued: &Queued, id: &str) -> bool {
    id == queued.message().id || (id.starts_with('@') && id == queued.fingerprint())
}

fn has_reason(queued: &Queued, text: &str) -> bool {
    matches_reason(queued.reason(), text)
        || queued
            .dead_letter()
            .is_some_and(|letter| letter.cause.to_string().eq_ignore_ascii_case(text))
}

fn has_failed_in(queued: &Queued, queue: &str) -> bool {
    queued.dead_letter().is_some_and(|letter| letter.queue == queue)
}

fn has_header(queued: &Queued, name: &str, text: &str) -> bool {
    queued.verbatim.headers.get(name).is_some_and(|value| reads_as(value, text))
}

fn reads_as(value: &HeaderValue, text: &str) -> bool {
    match value {
        HeaderValue::Text(own) => own == text,
        HeaderValue::Bytes(own) => own == text.as_bytes(),
        HeaderValue::Bool(own) => text.eq_ignore_ascii_case(&own.to_string()),
        HeaderValue::F32(own) => text.parse() == Ok(*own),
        HeaderValue::F64(own) => text.parse() == Ok(*own),
        other => other.as_i64().is_some_and(|own| text.parse() == Ok(own)),
    }
}
