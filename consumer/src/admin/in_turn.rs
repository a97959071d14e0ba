//! Publishes copies so that none overtakes an earlier one of its key.
//!
//! The broker judges each publish by itself, so it may refuse one and take the next. A copy therefore goes
//! only after the confirm of the one before it in its key.

use std::collections::HashSet;

use surehop_core::internal::Blame;
use surehop_core::{Broker, InvalidMessage, Message};
use surehop_producer::{Producer, PublishError};

use super::QueueAdmin;
use super::room::Room;

/// A producer that remembers which keys have failed.
#[derive(Debug)]
pub struct InTurn {
    producer: Producer,
    room: Room,
    /// Their later messages stay where they are.
    failed_keys: HashSet<String>,
}

impl InTurn {
    /// `producer` is one of `broker`.
    pub fn new(broker: &Broker, producer: Producer) -> Self {
        Self { producer, room: Room::new(QueueAdmin::new(broker)), failed_keys: HashSet::new() }
    }

    /// As `Producer::publish_batch`.
    pub async fn publish(&mut self, mut copies: Vec<Message>) -> Vec<Result<(), PublishError>> {
        let count = copies.len();
        let mut why_not_sent = String::from("an earlier message has failed");
        if let Some((end, why)) = Box::pin(self.room.ends_at(&copies)).await {
            copies.truncate(end);
            why_not_sent = why;
        }
        let mut verdicts = Vec::with_capacity(count);
        let mut rest =
            copies.into_iter().map(|copy| (copy.key_in_field_or_header(), copy)).peekable();
        while rest.peek().is_some() {
            let mut keys = HashSet::new();
            let mut is_first =
                |key: &Option<String>| key.clone().is_none_or(|key| keys.insert(key));
            let wave =
                Vec::from_iter(std::iter::from_fn(|| rest.next_if(|(key, _)| is_first(key))));
            let of_wave = self.publish_wave(wave).await;
            let is_hopeless = of_wave.iter().any(|verdict| {
                verdict.as_ref().is_err_and(|error| error.blame() == Blame::Surroundings)
            });
            verdicts.extend(of_wave);
            if is_hopeless {
                break;
            }
        }
        verdicts.resize(count, Err(PublishError::not_sent(why_not_sent)));
        verdicts
    }

    /// No two of them have one key.
    async fn publish_wave(
        &mut self,
        wave: Vec<(Option<String>, Message)>,
    ) -> Vec<Result<(), PublishError>> {
        let (mut places, mut copies) = (Vec::new(), Vec::new());
        let behind = InvalidMessage::new("order", "an earlier message of its key has failed");
        let mut verdicts = vec![Ok(()); wave.len()];
        for (place, (key, copy)) in wave.into_iter().enumerate() {
            if key.as_ref().is_some_and(|key| self.failed_keys.contains(key)) {
                verdicts[place] = Err(behind.clone().into());
            } else {
                places.push((place, key));
                copies.push(copy);
            }
        }
        for ((place, key), verdict) in
            places.into_iter().zip(self.producer.publish_batch(copies).await)
        {
            self.failed_keys.extend(key.filter(|_| verdict.is_err()));
            verdicts[place] = verdict;
        }
        verdicts
    }
}
