//! The settings that are fixed while a consumer runs, and the figures that follow from them.

use std::time::Duration;

use surehop_core::internal::header;

use crate::Retry;
use crate::control::Tuning;
use crate::received::Received;

pub(crate) const PREFETCH_PER_HANDLER: usize = 16;
/// The part of the ack timeout that one consumer's prefetch may take at the full rate. It leaves
/// room for some sixty consumers that share one limit.
const PREFETCH_LASTS: f64 = 1.0 / 60.0;

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub queue: String,
    pub is_ordered: bool,
    /// Whether a key that cannot go on waits in the database.
    pub holds_keys: bool,
    /// Whether the handler is the user's. Only then may a message that came back have killed the process.
    pub runs_users_code: bool,
    /// Whether the queue is exclusive or auto-delete.
    pub is_temporary: bool,
    /// How often a message may come back unacked, on a queue that counts that.
    pub delivery_limit: Option<u32>,
    /// Whether the broker would drop a message at that limit.
    pub broker_drops: bool,
    pub retry: Retry,
    pub max_postponement: Duration,
    /// The broker's `consumer_timeout`, as the user gave it.
    pub ack_timeout: Duration,
    /// The most messages in one call of the handler.
    pub batch_size: usize,
}

impl Rules {
    /// Whether a failed delivery waits in this process, and not as a copy in the ladder. A copy
    /// would lose its turn in its key, and a temporary queue would leave its wait queue behind.
    pub fn retries_in_place(&self) -> bool {
        self.is_ordered || self.is_temporary
    }

    /// Whether those retries must end within the ack timeout. With held keys, long waits are elsewhere.
    pub fn bounds_retries(&self) -> bool {
        self.retries_in_place() && !self.holds_keys
    }

    /// The longest that retries in place may keep a delivery unacked.
    pub fn longest_unacked(&self) -> Duration {
        self.ack_timeout / 2
    }

    /// How many deliveries may be running at once.
    pub(super) fn slots(&self, tuning: &Tuning) -> usize {
        tuning.concurrency.saturating_mul(self.batch_size)
    }

    /// The key whose order the message must keep, if any.
    pub(super) fn key_of<'m>(&self, received: &'m Received) -> Option<&'m str> {
        received.message.ordering_key.as_deref().filter(|_| self.is_ordered)
    }

    pub(super) fn is_barrier(&self, received: &Received) -> bool {
        self.is_ordered && received.message.headers.get(header::BARRIER).is_some()
    }

    /// Whether the message's key can wait in the database.
    pub(super) fn can_hold(&self, received: &Received) -> bool {
        self.holds_keys && self.key_of(received).is_some()
    }

    /// Takes in what a subscription has found out about the broker's own delivery limit.
    pub(super) fn heed(&mut self, harmful_limit: Option<u32>) {
        let Some(limit) = harmful_limit else { return };
        let own = self.delivery_limit.filter(|_| self.is_ordered);
        self.delivery_limit = Some(own.unwrap_or(limit).min(limit));
        self.broker_drops = true;
    }

    /// Whether the consumer should dead-letter a message for its returns, before the broker acts. That would
    /// drop it, or take the rest of its key too, as those came back just as often without ever running.
    /// A held key counts its runs in the table.
    pub(super) fn has_come_back_too_often(&self, received: &Received) -> bool {
        let Some(limit) = self.delivery_limit.filter(|_| self.runs_users_code) else {
            return false;
        };
        if self.is_ordered {
            let nears = received.is_suspect() && received.returns >= limit.saturating_sub(2);
            return nears && !self.can_hold(received);
        }
        // Another crash may come before its turn, so it stays a little short of the limit.
        self.broker_drops && received.returns >= (limit - limit / 10).max(1)
    }

    pub(super) fn has_used_half_the_limit(&self, returns: u32) -> bool {
        self.delivery_limit.is_some_and(|limit| returns >= (limit / 2).max(1))
    }

    /// Whether a message is published anew instead of being handed back. A hand-back counts towards
    /// the delivery limit, so many pauses would otherwise dead-letter a message that never ran.
    pub(super) fn needs_renewal(&self, received: &Received) -> bool {
        let can_move = self.key_of(received).is_none() && !self.is_temporary;
        can_move && self.has_used_half_the_limit(received.returns)
    }

    /// The prefetch for handlers of the usual speed.
    pub(super) fn usual_prefetch(&self, tuning: &Tuning) -> u16 {
        let for_handlers = tuning.concurrency.saturating_mul(PREFETCH_PER_HANDLER);
        let by_default = for_handlers.max(self.one_in_reserve(tuning));
        let wanted = tuning.prefetch.map_or(by_default, usize::from);
        let within_rate = tuning.limiter.as_ref().map_or(usize::MAX, |limiter| {
            let windows = self.ack_timeout.div_duration_f64(limiter.rate().window());
            (f64::from(limiter.rate().count()) * windows * PREFETCH_LASTS) as usize
        });
        as_prefetch(wanted.min(within_rate))
    }

    /// The prefetch for handlers so slow that the usual one would run into the ack timeout.
    pub(super) fn lowered_prefetch(&self, tuning: &Tuning) -> u16 {
        self.usual_prefetch(tuning).min(as_prefetch(self.one_in_reserve(tuning)))
    }

    /// One running and one waiting delivery for each slot.
    fn one_in_reserve(&self, tuning: &Tuning) -> usize {
        self.slots(tuning).saturating_mul(2)
    }
}

/// Zero would mean no limit.
fn as_prefetch(messages: usize) -> u16 {
    u16::try_from(messages.max(1)).unwrap_or(u16::MAX)
}
