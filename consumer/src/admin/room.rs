//! Keeps copies out of a queue that would drop them, or would drop its own messages to take them.

use std::collections::HashMap;

use surehop_core::{Message, Queue, Topology};

use super::QueueAdmin;

#[derive(Debug)]
pub(super) struct Room {
    admin: QueueAdmin,
    /// By queue, the length from which it drops its oldest.
    lengths: HashMap<String, Option<i64>>,
}

impl Room {
    pub fn new(admin: QueueAdmin) -> Self {
        Self { admin, lengths: HashMap::new() }
    }

    /// The place of the first copy that has no room, and why.
    pub async fn ends_at(&mut self, copies: &[Message]) -> Option<(usize, String)> {
        let mut left = HashMap::new();
        for (place, copy) in copies.iter().enumerate().filter(|(_, copy)| copy.exchange.is_empty())
        {
            let queue = &*copy.routing_key;
            if !left.contains_key(queue) {
                if let Some(policy) = self.policy_against_dead_letters(queue).await {
                    return Some((place, policy));
                }
                left.insert(queue, self.left_in(queue).await);
            }
            if *left.entry(queue).and_modify(|left| *left -= 1).or_default() < 0 {
                let why =
                    format!("{queue:?} is full, and would drop its oldest; let it drain first");
                return Some((place, why));
            }
        }
        None
    }

    async fn policy_against_dead_letters(&self, queue: &str) -> Option<String> {
        let queue = queue.ends_with(".dlq").then(|| Queue::existing(queue))?;
        self.admin.broker.server().dropping_policy(&[Topology::new().queue(queue)]).await
    }

    /// If the queue cannot be asked, the publish says why.
    async fn left_in(&mut self, queue: &str) -> i64 {
        if !self.lengths.contains_key(queue)
            && let Ok(settings) = self.admin.settings(queue).await
        {
            self.lengths.insert(queue.to_owned(), settings.dropping_length());
        }
        let Some(&Some(length)) = self.lengths.get(queue) else { return i64::MAX };
        self.admin.existing(queue).await.map_or(0, |stats| length - i64::from(stats.messages))
    }
}
