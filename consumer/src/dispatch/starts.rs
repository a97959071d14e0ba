//! Which delivery may run now.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::delivery::{Delivery, State};
use super::messages::{Command, Id, RunEnd};
use super::subscription::{Link, Phase};
use super::verdict::SHORT_WAIT;
use super::{Breaker, Dispatcher};
use crate::{Cause, Failure};

/// Whether the next delivery may start.
enum Way {
    Open,
    ClosedUntil(Instant),
    /// Only an event can open it.
    Closed,
}

impl Dispatcher {
    /// Starts as many deliveries as may run. Gives the time from which the next one may, if only
    /// time keeps it back.
    pub(super) fn start_handlers(&mut self, now: Instant) -> Option<Instant> {
        loop {
            match self.way(now) {
                Way::Open => {}
                Way::ClosedUntil(time) => return Some(time),
                Way::Closed => return None,
            }
            let id = self.backlog.pop()?;
            let waited = now - std::mem::replace(&mut self.delivery(id).last_turn_at, now);
            if self.lower_prefetch_after(waited) {
                self.drain();
                return None;
            }
            self.start(id, now);
        }
    }

    /// When the breaker lets the next trial start, if it is open.
    pub(super) fn breaker_trial(&self) -> Option<Instant> {
        self.breaker.as_ref().and_then(Breaker::next_trial)
    }

    fn way(&mut self, now: Instant) -> Way {
        let is_consuming = matches!(&self.link, Link::Open(open) if open.phase == Phase::Consuming);
        let has_free_slot = self.running < self.rules.slots(&self.tuning);
        if !is_consuming || self.tuning.paused || !has_free_slot || self.suspect_is_running {
            return Way::Closed;
        }

        // A suspect runs alone, and so does the trial of an open breaker or during an outage.
        let suspects_from = self.backlog.suspects_from();
        let trial_from = self.breaker_trial().max(self.outage.next_trial());
        match suspects_from.max(trial_from) {
            None => Way::Open,
            Some(time) if time > now => Way::ClosedUntil(time),
            Some(_) if self.running > 0 => Way::Closed,
            Some(_) if suspects_from.is_some() => self.clear_way_for_suspect(),
            Some(_) => Way::Open,
        }
    }

    /// If a suspect kills the process, the broker counts that against every unacked message. So the
    /// broker must first have the acks of all that ran before.
    fn clear_way_for_suspect(&mut self) -> Way {
        // A copy that waits for room in a full queue may wait for ever, so it holds nothing up.
        let copies_have_ended = self.settling <= self.blocked;
        if copies_have_ended && self.sync_acks() { Way::Open } else { Way::Closed }
    }

    /// If a delivery has waited for a good part of the ack timeout, those behind it would run into
    /// that. Then all go back to the queue, and fewer are fetched until handlers are quick again.
    /// Says whether it has lowered the prefetch.
    fn lower_prefetch_after(&mut self, waited: Duration) -> bool {
        let ack_timeout = self.rules.ack_timeout;
        if waited <= ack_timeout / 600 {
            self.handlers_are_slow = false;
        }
        // A temporary queue would vanish with its subscription.
        if waited <= ack_timeout / 3 || self.rules.is_temporary {
            return false;
        }
        let lowered = self.rules.lowered_prefetch(&self.tuning);
        let can_fetch_fewer =
            matches!(&self.link, Link::Open(open) if open.largest_prefetch > lowered);
        if can_fetch_fewer {
            warn!(?waited, "messages wait too long for a handler; lowering the prefetch");
            self.handlers_are_slow = true;
        }
        can_fetch_fewer
    }

    /// Gives a delivery its turn, which for most is a run of the handler.
    fn start(&mut self, id: Id, now: Instant) {
        let delivery = self.delivery(id);
        let is_suspect = std::mem::take(&mut delivery.is_suspect);
        if delivery.is_poison {
            let returns = delivery.received.returns;
            let reason =
                format!("it came back unacked {returns} times, as when it kills the process");
            let Delivery { received, history, .. } = &self.deliveries[&id];
            self.park(id, self.rules.dead_letter(received, history, Cause::DeliveryLimit, reason));
        } else if delivery.not_before.is_some() {
            let until = now + delivery.delay_left(now).min(SHORT_WAIT);
            self.set_state(id, State::Early { until });
        } else if let Some(ran) = delivery.overran {
            // That run could not be settled, as the broker had taken the message back.
            let reason =
                format!("the handler was stopped after {ran:.1?}, at the broker's ack timeout");
            self.run_ended(id, RunEnd::Failed(Failure::requeue(reason)), false, now);
        } else {
            let work = delivery.work(id);
            self.commands.push_back(Command::Run(work));
            self.set_state(id, State::Running);
            self.suspect_is_running = is_suspect;
        }
    }
}
