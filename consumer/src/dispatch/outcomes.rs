//! Carries out the `verdict` on a delivery: an ack, a wait in place, or a copy.
//!
//! A delivery is acked only when its handler has succeeded or discarded it, or when a copy of it is
//! confirmed. So its message is always in at least one queue.

use std::time::Duration;

use surehop_core::internal::Blame;
use tokio::time::Instant;
use tracing::warn;

use super::delivery::{Settlement, State};
use super::messages::{Command, CopyEnd, CopyTo, Id, RunEnd, Until};
use super::subscription::{AckProgress, Phase};
use super::verdict::{Case, Verdict};
use super::{Dispatcher, STAYS};
use crate::{ConsumeError, DeadLetter};

impl Dispatcher {
    pub(super) fn run_ended(&mut self, id: Id, end: RunEnd, has_claim: bool, now: Instant) {
        self.suspect_is_running = false;
        if let RunEnd::Stopped { ran } = end {
            // At once, as the message may come again before its claim is freed.
            self.remember_overrun(id, ran);
        }
        let blame = self.judge(id, &end, now);
        if has_claim {
            self.set_state(id, State::EndingClaim { end, blame });
        } else {
            self.after_run(id, end, blame, now);
        }
    }

    pub(super) fn claim_ended(&mut self, id: Id, now: Instant) {
        if let State::EndingClaim { end, blame } = self.take_state(id) {
            self.after_run(id, end, blame, now);
        }
    }

    /// Learns from a run whether the surroundings work, and says whom the breaker blames.
    fn judge(&mut self, id: Id, end: &RunEnd, now: Instant) -> Blame {
        self.outage.note(end, now);
        let Some(breaker) = &mut self.breaker else { return Blame::Message };
        match end {
            RunEnd::Done => breaker.succeeded(),
            RunEnd::Failed(failure) if failure.uses_a_retry() => {
                return breaker.failed(self.deliveries[&id].received.identity(), now);
            }
            _ => {}
        }
        Blame::Message
    }

    fn after_run(&mut self, id: Id, end: RunEnd, blame: Blame, now: Instant) {
        let delivery = self.deliveries.get_mut(&id).expect(STAYS);
        delivery.overran = None;
        let took = now - delivery.last_turn_at;
        let case = Case {
            rules: &self.rules,
            received: &delivery.received,
            history: &mut delivery.history,
            blame,
            is_stopping: self.is_stopping,
            took,
        };
        match case.verdict(end) {
            Verdict::Finished => self.settle(id, Settlement::Ack),
            Verdict::Parked(letter) => {
                // The ack timeout may cut the parking short, and would after each such run.
                self.remember_overrun(id, took);
                self.park(id, letter);
            }
            Verdict::Later { wait, reason, blame }
                if self.waits_in_database(id, wait, blame, now) =>
            {
                self.hold(id, Until::After(wait, reason));
            }
            Verdict::Later { wait, .. } => {
                self.delivery(id).failed_at = Some(now);
                self.try_again(id, wait, now);
            }
            Verdict::WaitsForRoom(wait) => self.rest(id, wait, now),
            Verdict::BehindHeldKey => self.hold(id, Until::ItsTurn),
            Verdict::Untried => self.give_up(id),
        }
    }

    /// A handler that started late ran out of time through those before it, and is not blamed.
    fn remember_overrun(&mut self, id: Id, ran: Duration) {
        if self.broker_ack_timeout.is_some_and(|timeout| ran > timeout.mul_f64(0.75)) {
            self.tries.remember(&self.deliveries[&id], Some(ran));
            self.delivery(id).is_remembered = true;
        }
    }

    /// For a delivery that has been `Early` for a moment, which covers a small difference between
    /// two clocks. If its delay has still not ended, a policy has cut it short. That moment also
    /// keeps a very short TTL from making a busy loop.
    pub(super) fn finish_delay(&mut self, id: Id, now: Instant) {
        let delivery = self.delivery(id);
        let (left, early_by) = (delivery.delay_left(now), delivery.received.early_by);
        if left.is_zero() {
            delivery.not_before = None;
            return self.make_ready(id);
        }
        self.commands.push_back(Command::ReportEarly(early_by));
        if self.rules.is_temporary {
            self.set_state(id, State::Resting { until: now + left });
        } else {
            // A delayed message has no place in its key's order yet, so in ordered mode too.
            self.copy(id, CopyTo::OwnQueue { after: left });
        }
    }

    fn try_again(&mut self, id: Id, wait: Duration, now: Instant) {
        // A consumer that holds keys allows waits that are too long to spend unacked. A message with
        // no key can spend them in the ladder, as it has no turn to lose.
        let has_no_turn = self.rules.holds_keys && !self.can_hold(id) && !self.rules.is_temporary;
        if self.rules.retries_in_place() && !has_no_turn {
            self.rest(id, wait, now);
        } else {
            self.copy(id, CopyTo::OwnQueue { after: wait });
        }
    }

    fn rest(&mut self, id: Id, wait: Duration, now: Instant) {
        // No header counts these retries, and the delivery may go back to the broker meanwhile.
        self.tries.remember(&self.deliveries[&id], None);
        self.delivery(id).is_remembered = true;
        if self.link.subscription_of(id).is_none() {
            return self.give_up(id);
        }
        // Without a bound of its own, a wait for ever would overflow the clock.
        let wait = wait.min(self.rules.longest_unacked()).min(surehop_core::Due::MAX_DELAY);
        self.set_state(id, State::Resting { until: now + wait });
    }

    pub(super) fn park(&mut self, id: Id, letter: Box<DeadLetter>) {
        if self.can_hold(id) {
            self.hold(id, Until::Mended(letter));
        } else {
            self.copy(id, CopyTo::DeadLetters(letter));
        }
    }

    pub(super) fn copy(&mut self, id: Id, to: CopyTo) {
        // After a loss the broker delivers the original again, so a copy would be a duplicate.
        if self.link.subscription_of(id).is_none() {
            return self.give_up(id);
        }
        let work = self.delivery(id).work(id);
        self.commands.push_back(Command::Copy(work, to.clone()));
        self.set_state(id, State::Copying(to));
    }

    pub(super) fn copy_ended(&mut self, id: Id, end: CopyEnd, now: Instant) {
        let State::Copying(to) = self.take_state(id) else { return };
        match (to, end) {
            (CopyTo::OwnQueue { .. }, CopyEnd::Confirmed) => self.settle(id, Settlement::Ack),
            (CopyTo::OwnQueue { after }, CopyEnd::Impossible(error)) => {
                warn!(error, "cannot publish a retry, so the message waits in this process");
                self.rest(id, after, now);
                // A drain would otherwise try to renew it again, and never end.
                let subscription = self.link.subscription_of(id);
                if subscription.is_some_and(|open| open.phase == Phase::Draining) {
                    self.give_up(id);
                }
            }
            (CopyTo::DeadLetters(letter), CopyEnd::Confirmed) => {
                self.announce(id, letter, Settlement::Ack);
            }
            (CopyTo::DeadLetters(letter), CopyEnd::Impossible(error)) => {
                self.park_without_a_copy(id, letter, error);
            }
            (CopyTo::HeldKey(hold), CopyEnd::Confirmed) => self.stored(id, hold),
            (_, CopyEnd::Unneeded) if self.link.subscription_of(id).is_some() => {
                self.make_ready(id)
            }
            (CopyTo::HeldKey(_), _) | (_, CopyEnd::GivenUp | CopyEnd::Unneeded) => self.give_up(id),
        }
    }

    fn park_without_a_copy(&mut self, id: Id, letter: Box<DeadLetter>, error: String) {
        match self.link.subscription_of(id).map(|subscription| subscription.can_reject) {
            Some(true) => {
                warn!(
                    error,
                    "cannot publish a dead letter, so the broker parks it, without the reason"
                );
                self.announce(id, letter, Settlement::Reject);
            }
            Some(false) => {
                let message_id = self.delivery(id).received.message.id.clone();
                self.fail(ConsumeError::CannotPark { id: message_id, reason: error });
                self.give_up(id);
            }
            None => self.give_up(id),
        }
    }

    pub(super) fn announce(&mut self, id: Id, letter: Box<DeadLetter>, then: Settlement) {
        let work = self.delivery(id).work(id);
        self.commands.push_back(Command::Announce(work, letter));
        self.set_state(id, State::Announcing { then });
    }

    pub(super) fn announced(&mut self, id: Id) {
        if let State::Announcing { then } = self.delivery(id).state {
            self.settle(id, then);
        }
    }

    pub(super) fn settle(&mut self, id: Id, settlement: Settlement) {
        self.tell_broker(id, settlement);
        self.remove(id);
    }

    pub(super) fn tell_broker(&mut self, id: Id, settlement: Settlement) {
        let delivery = &self.deliveries[&id];
        self.tries.forget(delivery);
        if let Some(subscription) = self.link.subscription_of(id) {
            subscription.acks = AckProgress::MayBeOnTheirWay;
            self.commands.push_back(match settlement {
                Settlement::Ack => Command::Ack(delivery.tag),
                Settlement::Reject => Command::Reject(delivery.tag),
            });
        }
    }

    /// Leaves a delivery to the broker. Only a closed channel requeues messages in their order, so
    /// its whole subscription ends.
    fn give_up(&mut self, id: Id) {
        if self.link.subscription_of(id).is_some() {
            self.set_state(id, State::GivenUp);
            self.drain();
        } else {
            self.remove(id);
        }
    }
}
