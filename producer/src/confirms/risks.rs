//! What a producer has learned of which publishes make the broker close a channel.

use std::collections::HashSet;
use std::hash::BuildHasher;

use surehop_core::Message;

/// Past this, a set starts afresh.
const MOST_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Risks {
    /// The exchanges that have taken a publish without closing the channel.
    proven_exchanges: HashSet<String>,
    /// The smallest body that the broker has found too large.
    oversize: Option<usize>,
    /// The likeness of each message that it has refused for another reason.
    refused: HashSet<u64>,
}

impl Risks {
    pub fn is_proven(&self, exchange: &str) -> bool {
        self.proven_exchanges.contains(exchange)
    }

    pub fn doubt(&mut self, exchange: &str) {
        self.proven_exchanges.remove(exchange);
    }

    pub fn doubt_every_exchange(&mut self) {
        self.proven_exchanges.clear();
    }

    pub fn was_one_like_it_refused(&self, message: &Message) -> bool {
        self.oversize.is_some_and(|size| message.body.len() >= size)
            || !self.refused.is_empty() && self.refused.contains(&self.likeness(message))
    }

    pub fn note_accepted(&mut self, message: &Message) {
        if self.proven_exchanges.len() >= MOST_REMEMBERED {
            self.proven_exchanges.clear();
        }
        self.proven_exchanges.insert(message.exchange.clone());
        self.oversize.take_if(|size| message.body.len() >= *size);
        self.refused.remove(&self.likeness(message));
    }

    pub fn note_too_large(&mut self, message: &Message) {
        self.oversize = Some(message.body.len().min(self.oversize.unwrap_or(usize::MAX)));
    }

    pub fn note_refused(&mut self, message: &Message) {
        if self.refused.len() >= MOST_REMEMBERED {
            self.refused.clear();
        }
        self.refused.insert(self.likeness(message));
    }

    /// A hash of what the broker judges: a topic permission goes by the route, and the `user_id`
    /// must be the login's.
    fn likeness(&self, message: &Message) -> u64 {
        let judged = (&message.exchange, &message.routing_key, &message.properties.user_id);
        self.refused.hasher().hash_one(judged)
    }
}
