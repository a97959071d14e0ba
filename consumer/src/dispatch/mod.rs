//! Every decision of a consumer: what runs when, and what becomes of each delivery. It does no I/O.
//!
//! Start at `delivery`, which names the states, and at `messages`, which lists what goes in and
//! out. The rules are in three files:
//! - `starts`: which delivery may run now, given `backlog` (key order and suspects), `breaker` and
//!   `outage`;
//! - `outcomes`: how the `verdict` on a run becomes an ack, a retry, a dead letter or, by `holds`, a
//!   held key;
//! - `subscription`: when to subscribe, to drain and to hand deliveries back.

mod backlog;
mod barriers;
mod breaker;
mod delivery;
mod history;
mod holds;
mod messages;
#[cfg(test)]
mod model_test;
mod order_watch;
mod outage;
mod outcomes;
mod quarantine;
mod rules;
mod starts;
mod subscription;
mod tries;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use breaker::Breaker;
pub(crate) use messages::{Command, CopyEnd, CopyTo, Event, Hold, Id, RunEnd, Until, Work};
pub(crate) use outage::Outage;
pub(crate) use rules::{PREFETCH_PER_HANDLER, Rules};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) use {
    history::History,
    outage::BETWEEN_TRIALS,
    verdict::{Case, SHORT_WAIT, Verdict},
};

use crate::ConsumeError;
use crate::control::Tuning;
use crate::received::Received;
use backlog::Backlog;
use delivery::{Delivery, State};
use quarantine::Quarantine;
use subscription::Link;
use tries::Tries;

const STAYS: &str = "a delivery stays until all work on it has ended";

/// The caller passes each event to [`handle`](Self::handle), then calls
/// [`advance`](Self::advance), and then carries out each [`next_command`](Self::next_command) in
/// order. It does so again at the next event, or at the time that `advance` gave.
pub(crate) struct Dispatcher {
    rules: Rules,
    tuning: Tuning,
    link: Link,
    has_declared: bool,
    is_stopping: bool,
    /// The first reason why the consumer could not go on.
    error: Option<ConsumeError>,

    /// Every delivery that is not settled, oldest first. The prefetch bounds it. Those of a lost
    /// subscription stay until their handlers or copies end.
    deliveries: BTreeMap<Id, Delivery>,
    next_id: Id,
    /// The deliveries that a barrier keeps from joining their keys.
    arrivals: VecDeque<Id>,
    backlog: Backlog,
    /// When each delivery that is `Early` or `Resting` goes on.
    alarms: BTreeSet<(Instant, Id)>,
    /// How many deliveries are `Running`.
    running: usize,
    /// How many deliveries are [settling](State::is_settling).
    settling: usize,
    /// How many runs and copies wait for Redis, or for room in a queue.
    blocked: usize,

    /// Whether the one handler that runs is a suspect's.
    suspect_is_running: bool,
    /// Whether the handlers are too slow for the usual prefetch.
    handlers_are_slow: bool,
    /// What the next subscription needs to put the queue's returns in order.
    least_prefetch: u16,
    /// How long the broker had waited for an ack when it last took deliveries back.
    broker_ack_timeout: Option<Duration>,
    breaker: Option<Breaker>,
    outage: Outage,
    quarantine: Quarantine,
    tries: Tries,

    commands: VecDeque<Command>,
}

impl Dispatcher {
    pub fn new(rules: Rules, breaker: Option<Breaker>, tuning: Tuning) -> Self {
        Self {
            rules,
            tuning,
            link: Link::Unsubscribed,
            has_declared: false,
            is_stopping: false,
            error: None,
            deliveries: BTreeMap::new(),
            next_id: 0,
            arrivals: VecDeque::new(),
            backlog: Backlog::default(),
            alarms: BTreeSet::new(),
            running: 0,
            settling: 0,
            blocked: 0,
            suspect_is_running: false,
            handlers_are_slow: false,
            least_prefetch: 0,
            broker_ack_timeout: None,
            breaker,
            outage: Outage::default(),
            quarantine: Quarantine::default(),
            tries: Tries::default(),
            commands: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Tuned(tuning) => self.tuning = tuning,
            Event::Stop => self.is_stopping = true,
            Event::Blocked(count) => self.blocked = count,

            Event::Declared => self.declared(),
            Event::Subscribed { can_reject, is_active, harmful_limit } => {
                self.rules.heed(harmful_limit);
                self.quarantine.subscribed(now);
                self.subscribed(can_reject, is_active);
            }
            Event::CannotSubscribe(error) => {
                self.link = Link::Unsubscribed;
                self.fail(error);
            }
            Event::AcksArrived => self.acks_arrived(),
            Event::Cancelled => self.cancelled(),
            Event::Lost { reason } => {
                self.quarantine.lost(now);
                self.lose_subscription(&reason);
            }
            Event::TimedOut { reason } => self.time_out(&reason, now),
            Event::NeedsPrefetch(messages) => self.subscribe_again_with(messages),
            Event::HandedBack => self.link = Link::Unsubscribed,

            Event::Delivered { tag, received } => self.admit(tag, received, now),
            Event::RunEnded { id, end, has_claim } => self.run_ended(id, end, has_claim, now),
            Event::ClaimEnded(id) => self.claim_ended(id, now),
            Event::CopyEnded(id, end) => self.copy_ended(id, end, now),
            Event::Announced(id) => self.announced(id),
        }
    }

    /// Decides all that can be decided now. Gives the time at which to call it again, unless an
    /// event comes first.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.pass_barriers();
        self.ring_alarms(now);
        let outage_lapses_at = if self.running == 0 { self.outage.lapse(now) } else { None };
        self.enforce_ack_timeout(now);
        self.drain_if_unwanted();
        let next_start = self.start_handlers(now);
        self.steer_subscription(now);
        let next_alarm = self.alarms.first().map(|&(at, _)| at);
        [next_start, next_alarm, outage_lapses_at, self.ack_deadline()].into_iter().flatten().min()
    }

    pub fn next_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether a stop is complete.
    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.is_idle() && matches!(self.link, Link::Unsubscribed)
    }

    /// Whether no handler runs and no copy is on its way.
    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.settling == 0
    }

    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    pub fn into_result(self) -> Result<(), ConsumeError> {
        self.error.map_or(Ok(()), Err)
    }

    fn fail(&mut self, error: ConsumeError) {
        self.error.get_or_insert(error);
        self.is_stopping = true;
    }

    fn admit(&mut self, tag: u64, received: Arc<Received>, now: Instant) {
        let Link::Open(subscription) = &mut self.link else { return };
        subscription.is_active = true;
        subscription.order_watch.note(&received);
        self.least_prefetch = 0;
        self.quarantine.delivered(&received);
        let id = self.next_id;
        self.next_id += 1;
        let mut delivery = Delivery::new(tag, received, now);
        self.tries.recall(&mut delivery);

        delivery.is_suspect &= self.rules.runs_users_code;
        if delivery.is_suspect {
            self.backlog.suspect_arrived(now);
        }
        self.deliveries.insert(id, delivery);
        self.arrivals.push_back(id);
        self.pass_barriers();
    }

    fn join_key(&mut self, id: Id) {
        let delivery = self.deliveries.get_mut(&id).expect(STAYS);
        let key = self.rules.key_of(&delivery.received);
        let is_next_in_key = key.is_none_or(|key| self.backlog.join_key(key, id));
        delivery.is_poison =
            is_next_in_key && self.rules.has_come_back_too_often(&delivery.received);
        if is_next_in_key {
            self.make_ready(id);
        }
    }

    fn make_ready(&mut self, id: Id) {
        if self.must_leave_the_queue(id) {
            self.hold(id, Until::ItsTurn);
        } else if self.delivery(id).is_suspect {
            self.set_state(id, State::Suspect);
            self.backlog.push_suspect(id);
        } else {
            self.set_state(id, State::Ready);
            self.backlog.push_ready(id);
        }
    }

    fn ring_alarms(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.alarms.first().filter(|&&(at, _)| at <= now) {
            match self.delivery(id).state {
                State::Early { .. } => self.finish_delay(id, now),
                _ => self.make_ready(id),
            }
        }
    }

    /// Forgets a delivery, and lets the next of its key go.
    fn remove(&mut self, id: Id) {
        self.take_state(id);
        let Some(delivery) = self.deliveries.remove(&id) else { return };
        let key = self.rules.key_of(&delivery.received);
        if let Some(next) = key.and_then(|key| self.backlog.leave_key(key)) {
            self.make_ready(next);
            if matches!(self.delivery(next).state, State::Suspect) {
                self.backlog.prefer_last_suspect();
            }
        }
    }

    /// The only way to change a state, so that the counts and the alarms always agree with it.
    /// Returns the state before.
    fn set_state(&mut self, id: Id, new: State) -> State {
        self.running += usize::from(matches!(new, State::Running));
        self.settling += usize::from(new.is_settling());
        let alarm = new.alarm();
        let old = std::mem::replace(&mut self.delivery(id).state, new);
        self.running -= usize::from(matches!(old, State::Running));
        self.settling -= usize::from(old.is_settling());
        if let Some(at) = old.alarm() {
            self.alarms.remove(&(at, id));
        }
        self.alarms.extend(alarm.map(|at| (at, id)));
        old
    }

    /// Takes a delivery out of its state. It counts as given up until it gets another.
    fn take_state(&mut self, id: Id) -> State {
        self.set_state(id, State::GivenUp)
    }

    fn delivery(&mut self, id: Id) -> &mut Delivery {
        self.deliveries.get_mut(&id).expect(STAYS)
    }
}
