use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_core::HeaderValue;
use surehop_core::internal::{header, matches_reason, simulation};

use super::Queued;
use super::body::Needle;

/// Picks messages. A message must meet every condition, and a new filter picks all.
///
/// ```
/// # use {std::time::Duration, surehop_consumer::Filter};
/// let hour = Duration::from_secs(3600);
/// let this_morning = Filter::new().older_than(hour).newer_than(6 * hour);
/// let acmes_bills = this_morning.failed_in("billing").header("tenant", "acme");
/// let about_one_order = Filter::new().mentions("order-7");
/// ```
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
    contains: Option<Needle>,
    mentions: Option<Needle>,
    names: Option<HashSet<String>>,
    since: Option<DateTime<Utc>>,
    before: Option<DateTime<Utc>>,
    among: Option<Arc<HashSet<i64>>>,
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

    /// Its body has this text in any letter case, as people read it: without its declared
    /// compression, in its declared charset, and with JSON's escapes written out.
    pub fn contains(mut self, text: &str) -> Self {
        self.contains = Some(Needle::new(text));
        self
    }

    /// This text is in its id, keys, address, reason, headers or [body](Self::contains).
    pub fn mentions(mut self, text: &str) -> Self {
        self.mentions = Some(Needle::new(text));
        self
    }

    /// Its [time](Queued::since) is known, and is this or later.
    pub fn since(mut self, time: DateTime<Utc>) -> Self {
        self.since = Some(time);
        self
    }

    /// Its [time](Queued::since) is known, and earlier than this.
    pub fn before(mut self, time: DateTime<Utc>) -> Self {
        self.before = Some(time);
        self
    }

    /// One of these is its id, fingerprint, ordering key or correlation id, or the id of its original.
    #[doc(hidden)]
    pub fn known_as(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.names = Some(names.into_iter().collect());
        self
    }

    /// It has one of these [hashes](Queued::hash): it is one of those that an operator has agreed to.
    #[doc(hidden)]
    pub fn among(mut self, hashes: impl IntoIterator<Item = i64>) -> Self {
        self.among = Some(Arc::new(hashes.into_iter().collect()));
        self
    }

    pub(super) fn picks(&self, queued: &Queued) -> bool {
        let is_in_time = || queued.since().is_some_and(|time| self.takes_time(time));
        (!self.goes_by_time() || is_in_time()) && self.picks_at_any_time(queued)
    }

    /// Whether it might pick the message, if only its time were known.
    pub(super) fn misses_time_of(&self, queued: &Queued) -> bool {
        self.goes_by_time() && queued.since().is_none() && self.picks_at_any_time(queued)
    }

    fn goes_by_time(&self) -> bool {
        self.older_than.or(self.newer_than).is_some() || self.since.or(self.before).is_some()
    }

    fn takes_time(&self, time: DateTime<Utc>) -> bool {
        let age = (simulation::now() - time).to_std().unwrap_or_default();
        self.older_than.is_none_or(|least| age >= least)
            && self.newer_than.is_none_or(|most| age < most)
            && self.since.is_none_or(|least| time >= least)
            && self.before.is_none_or(|end| time < end)
    }

    fn picks_at_any_time(&self, queued: &Queued) -> bool {
        (self.ids.is_empty() || self.ids.iter().any(|id| has_id(queued, id)))
            && self.reason.as_ref().is_none_or(|text| has_reason(queued, text))
            && self.group.as_ref().is_none_or(|group| *group == queued.group())
            && self.failed_in.as_ref().is_none_or(|queue| has_failed_in(queued, queue))
            && self.headers.iter().all(|(name, text)| has_header(queued, name, text))
            && self.names.as_ref().is_none_or(|names| is_known_as(queued, names))
            && self.among.as_ref().is_none_or(|hashes| hashes.contains(&queued.hash()))
            && self.contains.as_ref().is_none_or(|needle| has_in_body(queued, needle))
            && self.mentions.as_ref().is_none_or(|needle| mentions(queued, needle))
    }
}

fn names(queued: &Queued) -> impl Iterator<Item = &str> {
    let message = queued.message();
    let others = [&message.ordering_key, &message.properties.correlation_id].map(Option::as_deref);
    others
        .into_iter()
        .chain([Some(&*message.id), message.headers.text(header::EDITED_FROM)])
        .flatten()
}

fn is_known_as(queued: &Queued, wanted: &HashSet<String>) -> bool {
    names(queued).any(|name| wanted.contains(name))
        || wanted.iter().any(|name| name.starts_with('@') && has_id(queued, name))
}

fn has_in_body(queued: &Queued, needle: &Needle) -> bool {
    needle.is_in_body(&queued.message().body, &queued.message().properties)
}

fn mentions(queued: &Queued, needle: &Needle) -> bool {
    let message = queued.message();
    let is_in_header = |(_, value): (&str, &HeaderValue)| match value.as_str() {
        Some(text) => needle.is_in(text),
        None => value.as_i64().is_some_and(|number| needle.is_in(&number.to_string())),
    };
    let mut texts = names(queued).chain([&message.exchange, &message.routing_key, queued.reason()]);
    texts.any(|text| needle.is_in(text))
        || message.headers.iter().any(is_in_header)
        || has_in_body(queued, needle)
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
