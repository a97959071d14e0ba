use std::collections::BTreeSet;
use std::fmt::Display;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::MOST_EVENTS;

/// What is known of a message, or of the messages of a key.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// What was searched for.
    pub name: String,
    /// Oldest first, and then those with no time.
    pub events: Vec<Event>,
    /// Where more might be.
    pub blind_spots: Vec<BlindSpot>,
}

/// One thing that happened to a message, or that it waits for.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// When, if that is known.
    pub at: Option<DateTime<Utc>>,
    /// `scheduled`, `ready`, `retrying`, `deferred`, `held`, `parked`, `sent`, `failed`, `dead-lettered`,
    /// `handled` or `saga`.
    pub kind: String,
    /// Empty for a saga, and for a message without one.
    pub message_id: String,
    /// The rest, in words.
    pub detail: String,
    /// Where it can be seen in full.
    pub place: Option<Place>,
}

/// Where a message or an instance is now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Place {
    /// This row of the outbox.
    Row(i64),
    /// The held key with its head in this row.
    HeldKey(i64),
    /// A dead-letter queue.
    DeadLetter {
        /// Its name.
        queue: String,
        /// The message's fingerprint.
        fingerprint: String,
    },
    /// The instance of this saga that has the story's name as its key.
    Saga(String),
}

/// What a search could not look at.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct BlindSpot {
    /// The place.
    pub what: String,
    /// Why not.
    pub why: String,
    /// How to turn it on.
    pub fix: String,
}

impl Event {
    pub(super) fn new(
        kind: &str,
        at: Option<DateTime<Utc>>,
        message_id: &str,
        detail: String,
    ) -> Self {
        Self { at, kind: kind.into(), message_id: message_id.into(), detail, place: None }
    }

    pub(super) fn in_place(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }
}

impl Story {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), events: Vec::new(), blind_spots: Vec::new() }
    }

    /// The name, and the id of each message that was found so far.
    pub(super) fn ids(&self) -> BTreeSet<String> {
        let ids = self.events.iter().map(|event| &event.message_id).chain([&self.name]);
        ids.filter(|id| !id.is_empty() && !id.contains('\0')).cloned().collect()
    }

    pub(super) fn could_not(&mut self, what: impl Display, why: impl Display, fix: impl Display) {
        self.blind_spots.push(BlindSpot {
            what: what.to_string(),
            why: why.to_string(),
            fix: fix.to_string(),
        });
    }

    /// Says so if a place had more than it was asked for.
    pub(super) fn note_if_full(&mut self, place: &str, found: usize) {
        if found >= MOST_EVENTS {
            self.could_not(
                format!("the rest of {place}"),
                format!("{MOST_EVENTS} from there are shown"),
                "search for one message's id",
            );
        }
    }
}
