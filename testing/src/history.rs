//! Turns what the broker and the consumers report into records.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use surehop_consumer::{Delivery, Raw};
use surehop_core::internal::amqp::Verdict;
use surehop_core::internal::simulation::{Run, Simulation};
use surehop_core::internal::{Destination, header, with_ordering_key};
use surehop_core::{Ladder, Message};
use surehop_outbox_relay::RelayHandle;

use crate::broker::Happening;
use crate::clock::{Clock, Reason};
use crate::record::{Kind, Record};
use crate::{YEAR, lock};

/// What surehop's parts see of the harness.
#[derive(Debug)]
pub(crate) struct History {
    pub clock: Arc<Clock>,
    pub events: Mutex<Vec<Record>>,
    /// What the broker was first asked for and does not model.
    pub not_modelled: Mutex<Option<String>>,
    pub relays: Mutex<Vec<RelayHandle>>,
    /// The ids of duplicates whose runs have yet to end.
    duplicates: Mutex<Vec<String>>,
}

impl History {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self {
            clock,
            events: Mutex::default(),
            not_modelled: Mutex::default(),
            relays: Mutex::default(),
            duplicates: Mutex::default(),
        }
    }

    fn add(&self, record: Record) {
        lock(&self.events).push(Record { at: self.clock.elapsed(), ..record });
    }

    /// The harness's relays do not poll at rest, so they are woken whenever rows or schedules may
    /// have been written.
    pub fn wake_relays(&self) {
        for relay in lock(&self.relays).iter() {
            relay.nudge();
            relay.nudge_scheduler();
        }
    }

    pub fn note(&self, happening: Happening<'_>) {
        match happening {
            // A delayed message counts once it leaves the ladder.
            Happening::Published(message, ..) if ladder_of(message).is_some() => {}
            Happening::Published(message, Verdict::Confirmed, queues) => {
                self.note_arrival(message, queues)
            }
            Happening::Published(message, verdict, _) => {
                let is_nack = verdict == Verdict::Nacked;
                let reason = if is_nack { "a queue is full" } else { "no queue is bound for it" };
                let record = Record::new(Kind::Refused, as_received(message).message().clone());
                self.add(Record { reason: Some(reason.into()), ..record });
            }
            Happening::DeadLettered(message, _) if stays_in_the_ladder(message) => {}
            Happening::DeadLettered(message, queues) => self.note_arrival(message, queues),
            Happening::NotModelled(error) => {
                lock(&self.not_modelled).get_or_insert_with(|| error.text.clone());
            }
        }
    }

    /// A message has reached a queue outside the ladder.
    fn note_arrival(&self, message: &Message, queues: &BTreeSet<String>) {
        let delivery = as_received(message);
        let original = delivery.message().clone();
        // A consumer of dead letters retries them with their reason still on them.
        let is_retry =
            message.headers.get(header::RETRY_QUEUE).is_some() && delivery.deaths().is_empty();
        match delivery.dead_letter() {
            _ if is_retry => {}
            None => self.add(Record {
                queues: queues.iter().cloned().collect(),
                ..Record::new(Kind::Published, original)
            }),
            Some(letter) => self.add(Record {
                queues: vec![letter.queue.clone()],
                retry_count: letter.retries,
                reason: Some(letter.reason.clone()),
                ..Record::new(
                    Kind::DeadLettered,
                    original.to(&letter.exchange, &letter.routing_key),
                )
            }),
        }
    }
}

impl Simulation for History {
    fn now(&self) -> DateTime<Utc> {
        self.clock.now()
    }

    fn database_time(&self) -> Option<DateTime<Utc>> {
        Some(self.clock.now())
    }

    fn between_chores(&self, _usual: Duration) -> Duration {
        YEAR
    }

    fn statement_starts(&self) -> Box<dyn Send> {
        Box::new(self.clock.hold(Reason::Statement))
    }

    fn users_code_starts(&self) -> Box<dyn Fn() + Send> {
        let hold = self.clock.hold(Reason::UsersCode);
        Box::new(move || hold.show_life())
    }

    fn found_duplicate(&self, message: &Message) {
        lock(&self.duplicates).push(message.id.clone());
    }

    fn run_ended(&self, Run { queue, message, retry_count, failure }: Run<'_>) {
        let mut duplicates = lock(&self.duplicates);
        let place = duplicates.iter().position(|id| *id == message.id);
        if let Some(place) = place {
            duplicates.swap_remove(place);
        }
        let kind = match failure {
            Some(_) => Kind::Failed,
            None if place.is_some() => Kind::Duplicate,
            None => Kind::Handled,
        };
        let queues = vec![queue.to_owned()];
        let reason = failure.map(ToString::to_string);
        self.add(Record { queues, retry_count, reason, ..Record::new(kind, message.clone()) });
        self.wake_relays();
    }
}

/// The record of a message that waits in `queue`, if the application has delayed it.
pub(crate) fn scheduled_in(queue: &str, message: &Message) -> Option<Record> {
    ladder_of(message).filter(|ladder| ladder.owns(queue))?;
    let is_a_copy = message.headers.get(header::ORIGIN_EXCHANGE).is_some();
    let original = as_received(message).message().clone();
    let original = match destination_of(message).filter(|_| !is_a_copy)? {
        Destination::Exchange(exchange) => original.to(exchange, &message.routing_key),
        Destination::Queue(queue) => original.to_queue(queue),
    };
    let due = message.headers.integer(header::DELAY_DUE).and_then(DateTime::from_timestamp_millis);
    Some(Record { due, ..Record::new(Kind::Scheduled, original) })
}

fn as_received(message: &Message) -> Delivery<Raw> {
    Delivery::new(with_ordering_key(message.clone())).expect("any body is a raw one")
}

fn ladder_of(message: &Message) -> Option<Ladder> {
    message.headers.text(header::DELAY_LADDER).map(Ladder::with_prefix)
}

fn destination_of(message: &Message) -> Option<Destination> {
    Destination::parse(message.headers.text(header::DELAY_DESTINATION)?)
}

/// Whether one wait queue passes it on towards another.
fn stays_in_the_ladder(message: &Message) -> bool {
    ladder_of(message).is_some_and(|ladder| ladder.owns(&format!("{}.", message.exchange)))
}
