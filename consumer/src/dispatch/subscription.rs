//! When to subscribe, to drain and to hand deliveries back, and the status that follows from that.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::Dispatcher;
use super::delivery::{Delivery, State};
use super::messages::{Command, CopyTo, Id};
use super::order_watch::OrderWatch;
use crate::ConsumerStatus;

const TIMED_OUT: &str = "a delivery has outlasted the ack timeout, and running handlers are \
                         stopped; if the broker's is shorter than this consumer's, set ack_timeout to it";

pub(super) enum Link {
    Unsubscribed,
    /// With no prefetch, it only declares the queue.
    Subscribing {
        prefetch: Option<u16>,
    },
    Open(Subscription),
    HandingBack,
}

pub(super) struct Subscription {
    pub phase: Phase,
    /// Deliveries with a lower id came from a subscription that was lost.
    first_id: Id,
    pub can_reject: bool,
    /// Whether the broker is known to deliver to it. AMQP does not say when a standby takes over,
    /// so only a delivery shows that.
    pub is_active: bool,
    prefetch: u16,
    /// Lowering the prefetch takes back no delivery, so this many may still be unacked.
    pub largest_prefetch: u16,
    pub acks: AckProgress,
    pub order_watch: OrderWatch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Consuming,
    /// The broker has ended it, so nothing more starts.
    Cancelled,
    /// Nothing more starts, and it closes once the runs and copies have ended.
    Draining,
}

/// What is known of the acks that were ordered so far. The broker does not answer an ack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckProgress {
    MayBeOnTheirWay,
    /// `SyncAcks` was ordered after the last of them.
    Syncing,
    Arrived,
}

impl Link {
    /// `None` if the subscription that brought this delivery was lost.
    pub fn subscription_of(&mut self, id: Id) -> Option<&mut Subscription> {
        self.open().filter(|subscription| id >= subscription.first_id)
    }

    fn open(&mut self) -> Option<&mut Subscription> {
        if let Self::Open(subscription) = self { Some(subscription) } else { None }
    }
}

impl Dispatcher {
    pub fn status(&self) -> ConsumerStatus {
        use ConsumerStatus::*;
        if self.is_stopping {
            return Draining;
        }
        match &self.link {
            Link::Subscribing { .. } if self.blocked > 0 => Waiting,
            Link::Subscribing { .. } => Connecting,
            Link::HandingBack if self.tuning.paused => Draining,
            _ if self.tuning.paused && self.is_idle() => Paused,
            _ if self.tuning.paused => Draining,
            Link::Unsubscribed | Link::HandingBack => Connecting,
            Link::Open(subscription) if subscription.phase == Phase::Draining => Draining,
            Link::Open(_) if self.breaker_trial().is_some() => BreakerOpen,
            Link::Open(_) if self.outage.next_trial().is_some() || self.blocked > 0 => Waiting,
            Link::Open(subscription) if subscription.is_active => Consuming,
            Link::Open(_) => Standby,
        }
    }

    /// Whether it has a subscription that the broker is known to deliver to.
    pub fn is_active(&self) -> bool {
        matches!(&self.link, Link::Open(subscription) if subscription.is_active)
    }

    fn wants_subscription(&self) -> bool {
        // An auto-delete queue would vanish with its subscription, so a pause keeps that.
        !self.is_stopping && (!self.tuning.paused || self.rules.is_temporary)
    }

    fn is_quarantined(&self) -> bool {
        // An exclusive queue belongs to the shared connection.
        self.quarantine.is_on() && !self.rules.is_temporary
    }

    fn wanted_prefetch(&self) -> u16 {
        // The prefetch of an ordered queue could not grow again.
        if self.is_quarantined() && !self.tuning.prefetch_is_fixed {
            return 1;
        }
        let for_handlers = if self.handlers_are_slow {
            self.rules.lowered_prefetch(&self.tuning)
        } else {
            self.rules.usual_prefetch(&self.tuning)
        };
        for_handlers.max(self.least_prefetch)
    }

    pub(super) fn has_full_prefetch(&self) -> bool {
        matches!(&self.link, Link::Open(open) if self.deliveries.len() >= open.prefetch.into())
    }

    pub(super) fn subscribe_again_with(&mut self, prefetch: u16) {
        if self.link.open().is_some() {
            info!(prefetch, "fetching more for once, to put the messages that came back in order");
            self.least_prefetch = prefetch;
            self.hand_back(false);
        }
    }

    pub(super) fn drain_if_unwanted(&mut self) {
        if !self.wants_subscription() {
            self.drain();
        }
    }

    /// Takes the subscription one step towards what the settings call for.
    pub(super) fn steer_subscription(&mut self, now: Instant) {
        let (is_wanted, prefetch) = (self.wants_subscription(), self.wanted_prefetch());
        // A consumer that starts paused still declares its queue.
        let must_declare = !self.has_declared && !self.is_stopping;
        let (is_idle, apart) = (self.is_idle(), self.is_quarantined());
        match &mut self.link {
            Link::Unsubscribed if is_wanted || must_declare => {
                let prefetch = is_wanted.then_some(prefetch);
                self.link = Link::Subscribing { prefetch };
                self.commands.push_back(Command::Subscribe {
                    prefetch,
                    is_first: must_declare,
                    apart,
                });
            }
            Link::Subscribing { .. } if self.is_stopping => {
                self.link = Link::Unsubscribed;
                self.commands.push_back(Command::StopSubscribing);
            }
            Link::Open(subscription) => match subscription.phase {
                Phase::Consuming
                    if subscription.prefetch != prefetch && !self.tuning.prefetch_is_fixed =>
                {
                    subscription.prefetch = prefetch;
                    subscription.largest_prefetch = subscription.largest_prefetch.max(prefetch);
                    self.commands.push_back(Command::SetPrefetch(prefetch));
                }
                Phase::Draining if is_idle => self.finish_draining(now),
                _ => {}
            },
            _ => {}
        }
    }

    pub(super) fn declared(&mut self) {
        self.has_declared = true;
        self.link = Link::Unsubscribed;
    }

    pub(super) fn subscribed(&mut self, can_reject: bool, is_active: bool) {
        let Link::Subscribing { prefetch: Some(prefetch) } = self.link else { return };
        self.has_declared = true;
        self.link = Link::Open(Subscription {
            phase: Phase::Consuming,
            first_id: self.next_id,
            can_reject,
            is_active,
            prefetch,
            largest_prefetch: prefetch,
            acks: AckProgress::Arrived,
            order_watch: OrderWatch::new(self.rules.is_ordered),
        });
    }

    /// Whether the broker has every ack. If that is not known, it asks.
    pub(super) fn sync_acks(&mut self) -> bool {
        let Some(subscription) = self.link.open() else { return false };
        if subscription.acks == AckProgress::MayBeOnTheirWay {
            subscription.acks = AckProgress::Syncing;
            self.commands.push_back(Command::SyncAcks);
        }
        subscription.acks == AckProgress::Arrived
    }

    pub(super) fn acks_arrived(&mut self) {
        if let Some(subscription) =
            self.link.open().filter(|open| open.acks == AckProgress::Syncing)
        {
            subscription.acks = AckProgress::Arrived;
        }
    }

    pub(super) fn cancelled(&mut self) {
        if let Some(subscription) = self.link.open().filter(|open| open.phase == Phase::Consuming) {
            subscription.phase = Phase::Cancelled;
        }
    }

    pub(super) fn drain(&mut self) {
        if let Some(subscription) = self.link.open().filter(|open| open.phase != Phase::Draining) {
            subscription.phase = Phase::Draining;
            self.commands.push_back(Command::Drain);
        }
    }

    /// Renews the waiting messages that need it. Once none is left, it hands the others back.
    /// Nothing starts during a drain, so the backlog is not kept up to date until that clears it.
    fn finish_draining(&mut self, now: Instant) {
        let wait_left = |delivery: &Delivery| match delivery.state {
            State::Ready | State::Suspect => Some(delivery.delay_left(now)),
            State::Resting { until } => Some(until - now),
            _ => None,
        };
        let to_renew: Vec<(Id, Duration)> = self
            .deliveries
            .iter()
            .filter(|(_, delivery)| self.rules.needs_renewal(&delivery.received))
            .filter_map(|(&id, delivery)| Some((id, wait_left(delivery)?)))
            .collect();
        if to_renew.is_empty() {
            self.hand_back(false);
        }
        for (id, after) in to_renew {
            self.copy(id, CopyTo::OwnQueue { after });
        }
    }

    /// Runs and copies outlive a lost subscription. They keep their slot and their key until they
    /// end, but are not acked.
    fn hand_back(&mut self, is_lost: bool) {
        self.deliveries.retain(|_, delivery| !delivery.state.is_waiting());
        self.alarms.clear();
        self.arrivals.clear();
        self.backlog.clear(|id| self.deliveries.contains_key(id));
        self.link = Link::HandingBack;
        self.commands.push_back(Command::HandBack { is_lost });
    }

    pub(super) fn lose_subscription(&mut self, reason: &str) {
        if self.link.open().is_some() {
            warn!(reason, "the subscription was lost; subscribing again");
            self.hand_back(true);
        }
    }

    /// The running handlers are stopped, as their messages go to another consumer.
    pub(super) fn time_out(&mut self, reason: &str, now: Instant) {
        if self.link.open().is_some() {
            self.broker_ack_timeout = self.oldest_arrival().map(|arrived_at| now - arrived_at);
            self.commands.push_back(Command::StopHandlers);
            self.lose_subscription(&format!("{TIMED_OUT}: {reason}"));
        }
    }

    /// An ordered consumer asks the broker for no timeout, as that would break the order. It keeps
    /// the timeout itself, by handing all its deliveries back.
    pub(super) fn enforce_ack_timeout(&mut self, now: Instant) {
        if self.ack_deadline().is_some_and(|deadline| deadline <= now) {
            self.time_out("this consumer's ack_timeout has passed", now);
        }
    }

    pub(super) fn ack_deadline(&self) -> Option<Instant> {
        if !self.rules.is_ordered {
            return None;
        }
        self.oldest_arrival()?.checked_add(self.rules.ack_timeout)
    }

    fn oldest_arrival(&self) -> Option<Instant> {
        let Link::Open(subscription) = &self.link else { return None };
        let (_, oldest) = self.deliveries.range(subscription.first_id..).next()?;
        Some(oldest.arrived_at)
    }
}
