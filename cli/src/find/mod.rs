//! Tells what happened to a message, from all that a deployment has.
//!
//! The name may be a key, but the inbox and Redis know only message ids. So the search first collects
//! ids from the outbox, its history, held keys and dead letters. Then it asks who has handled those.

mod database;
mod queues;
mod story;

use std::time::Duration;

use futures_util::FutureExt;

pub use story::{BlindSpot, Event, Place, Story};

use crate::Deployment;

/// The most events to take from one place.
const MOST_EVENTS: usize = 100;
const LONGEST_NAME: usize = 255;

impl Deployment {
    /// All that is known of the messages with `name` as their id, ordering key, timer key or
    /// correlation id, and what could not be looked at. Dead-letter queues get `patience` in all.
    ///
    /// It takes every dead letter and gives it back, as any [look](surehop_consumer::Pass::look) does.
    pub async fn find(&self, name: &str, patience: Duration) -> Story {
        let mut story = Story::new(name);
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
            story.could_not(
                "anything",
                "an id or a key has 1 to 255 bytes, and no NUL",
                "give the whole id or key",
            );
            return story;
        }
        database::waiting_and_sent(self, &mut story).boxed().await;
        let work_queues = queues::dead_letters(self, patience, &mut story).boxed().await;
        database::handled(self, &mut story).boxed().await;
        queues::marked_in_redis(self, &work_queues, &mut story).boxed().await;
        story.events.sort_by_key(|event| (event.at.is_none(), event.at));
        story
    }
}
