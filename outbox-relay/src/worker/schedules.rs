//! The schedules in the worker's file.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use surehop_core::internal::optional_duration;
use surehop_outbox_relay::{CatchUp, Headers, Message, Relay, Schedule, ScheduleChange, Timing};

use crate::options::optional_any_case;

#[derive(Deserialize, Clone)]
#[serde(deny_unknown_fields)]
pub struct ScheduleEntry {
    name: String,
    cron: Option<String>,
    zone: Option<String>,
    #[serde(default, deserialize_with = "optional_duration")]
    every: Option<Duration>,
    catch_up: Option<WordOrNumber>,
    /// Without it, an operator's pause outlasts a restart.
    #[serde(default, deserialize_with = "optional_any_case")]
    state: Option<State>,
    #[serde(default)]
    exchange: String,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    body: String,
    content_type: Option<String>,
    ordering_key: Option<String>,
    #[serde(default)]
    headers: Headers,
}

#[derive(Deserialize, Clone)]
#[serde(untagged, expecting = "catch_up must be \"skip\", \"last\" or a number")]
enum WordOrNumber {
    Word(String),
    Number(u32),
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "lowercase")]
enum State {
    Active,
    Paused,
    Removed,
}

pub fn add_all(mut relay: Relay, entries: &[ScheduleEntry]) -> anyhow::Result<Relay> {
    let (mut names, mut schedules) = (HashSet::new(), Vec::new());
    for entry @ ScheduleEntry { name, state, .. } in entries {
        ensure!(names.insert(name), "two schedules are called {name:?}");
        match state {
            // Before the others are set, so that it is not taken for the old name of one.
            Some(State::Removed) => relay = relay.change_schedule(name, ScheduleChange::Remove),
            _ => {
                schedules.push(entry.schedule().with_context(|| format!("the schedule {name:?}"))?)
            }
        }
    }
    if !schedules.is_empty() {
        relay = relay.schedules_of_file(schedules);
    }
    for ScheduleEntry { name, state, .. } in entries {
        relay = match state {
            None | Some(State::Removed) => relay,
            Some(State::Active) => relay.change_schedule(name, ScheduleChange::Resume),
            Some(State::Paused) => relay.change_schedule(name, ScheduleChange::Pause),
        };
    }
    Ok(relay)
}

impl ScheduleEntry {
    fn schedule(&self) -> anyhow::Result<Schedule> {
        let timing = match (&self.cron, self.every, &self.zone) {
            (Some(cron), None, zone) => Timing::cron(cron, zone.as_deref().unwrap_or("UTC"))?,
            (None, Some(interval), None) => Timing::every(interval)?,
            _ => bail!("give either cron, perhaps with a zone, or every"),
        };
        let catch_up = match &self.catch_up {
            None => CatchUp::default(),
            Some(WordOrNumber::Word(word)) => word.parse()?,
            Some(WordOrNumber::Number(most)) => CatchUp::UpTo(*most),
        };
        let mut message = Message::bytes(self.body.clone()).to(&self.exchange, &self.routing_key);
        message.headers = self.headers.clone();
        message.ordering_key = self.ordering_key.clone();
        message.properties.content_type = self.content_type.clone();
        Ok(Schedule::new(&self.name, timing, message).catch_up(catch_up))
    }
}
