//! The broker, the handlers and the user, as the dispatcher meets them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use surehop_core::Message;
use surehop_core::internal::header;
use tokio::time::Instant;

use crate::control::Tuning;
use crate::dispatch::{Command, CopyEnd, CopyTo, Dispatcher, Event, Id, Rules, RunEnd, Work};
use crate::received::{DELIVERY_COUNTS, Received};
use crate::{ConsumeError, Failure, FailureKind};

const MOST_MESSAGES: usize = 60;

/// A message in the queue.
#[derive(Clone)]
struct Queued {
    number: usize,
    retries: u32,
    returns: u32,
    early_by: Duration,
}

/// A delivery that the broker has not had an ack for.
struct Unacked {
    message: Queued,
    id: Id,
    has_had_a_run: bool,
    may_be_acked: bool,
    may_be_rejected: bool,
}

#[derive(Default)]
struct Channel {
    prefetch: u16,
    can_reject: bool,
    last_tag: u64,
    /// By tag.
    unacked: BTreeMap<u64, Unacked>,
    /// Acks that a lost connection would take with it.
    acks_on_their_way: Vec<(u64, Queued)>,
    is_cancelled: bool,
    is_draining: bool,
}

/// A command that awaits its answer.
enum Awaited {
    Subscribe(Option<u16>),
    SyncAcks,
    HandBack,
    Run { work: Work, started_at: Instant, is_stopped: bool, is_alone: bool },
    Claim { work: Work, started_at: Instant },
    Copy(Work, CopyTo),
    Announce(Id),
}

pub struct World {
    pub dispatcher: Dispatcher,
    rules: Rules,
    tuning: Tuning,
    rng: Rng,
    now: Instant,
    alarm: Option<Instant>,
    has_faults: bool,
    is_stopping: bool,
    /// The ordering key of each message, by its number.
    keys: Vec<Option<u8>>,
    queue: VecDeque<Queued>,
    channel: Option<Channel>,
    deliveries_so_far: Id,
    awaited: Vec<Awaited>,
    /// The numbers of the messages that were handled, discarded or parked.
    finished: BTreeSet<usize>,
    /// The numbers of the messages whose handler, or whose parking, the ack timeout may have cut short.
    timed_out: BTreeSet<usize>,
}

fn number_of(work: &Work) -> usize {
    work.received.message.id.parse().unwrap()
}

impl World {
    pub fn new(dispatcher: Dispatcher, rules: Rules, tuning: Tuning, rng: Rng) -> Self {
        let mut world = Self {
            dispatcher,
            rules,
            tuning,
            rng,
            now: Instant::now(),
            alarm: None,
            has_faults: true,
            is_stopping: false,
            keys: Vec::new(),
            queue: VecDeque::new(),
            channel: None,
            deliveries_so_far: 0,
            awaited: Vec::new(),
            finished: BTreeSet::new(),
            timed_out: BTreeSet::new(),
        };
        world.advance();
        world
    }

    pub fn take_any_step(&mut self) {
        match self.rng.u8(..100) {
            0..12 => self.publish(),
            12..14 => self.retune(),
            14..16 => self.break_subscription(),
            16..26 => self.now += Duration::from_millis(self.rng.u64(..300)),
            _ => drop(self.answer_something()),
        }
        self.advance();
    }

    pub fn end_faults(&mut self) {
        (self.has_faults, self.tuning.paused) = (false, false);
        self.tell(Event::Tuned(self.tuning.clone()));
        self.advance();
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.tell(Event::Stop);
        self.advance();
    }

    /// False if the dispatcher has set no alarm.
    pub fn sleep_until_alarm(&mut self) -> bool {
        let Some(alarm) = self.alarm else { return false };
        self.now = alarm;
        self.advance();
        true
    }

    pub fn has_nothing_left_to_do(&self) -> bool {
        let none_is_unacked =
            self.channel.as_ref().is_some_and(|channel| channel.unacked.is_empty());
        let is_drained = self.queue.is_empty() && none_is_unacked && self.awaited.is_empty();
        // A dead letter that can be neither published nor rejected stops the consumer.
        is_drained || matches!(self.dispatcher.error, Some(ConsumeError::CannotPark { .. }))
    }

    pub fn assert_nothing_is_lost(&self) {
        assert!(
            self.channel.is_none() && self.awaited.is_empty(),
            "it stopped with work under way"
        );
        for number in (0..self.keys.len()).filter(|number| !self.finished.contains(number)) {
            assert!(self.queue.iter().any(|queued| queued.number == number), "{number} was lost");
        }
    }

    fn publish(&mut self) {
        if self.keys.len() < MOST_MESSAGES {
            let key = Some(self.rng.u8(..5)).filter(|&key| key > 0);
            // A delayed message has no place in a key's order.
            let is_early = key.is_none() && self.rng.bool();
            let early_by =
                Duration::from_millis(if is_early { self.rng.u64(500..3000) } else { 0 });
            self.queue.push_back(Queued {
                number: self.keys.len(),
                retries: 0,
                returns: 0,
                early_by,
            });
            self.keys.push(key);
        }
    }

    fn retune(&mut self) {
        self.tuning.paused = !self.tuning.paused && self.rng.bool();
        self.tuning.concurrency = self.rng.usize(1..5);
        self.tell(Event::Tuned(self.tuning.clone()));
    }

    fn break_subscription(&mut self) {
        let Some(channel) = &mut self.channel else { return };
        let event = match self.rng.u8(..3) {
            0 if !channel.is_cancelled => Event::Cancelled,
            1 => Event::TimedOut { reason: "too slow".into() },
            _ => Event::Lost { reason: "cut".into() },
        };
        channel.is_cancelled = true;
        self.tell(event);
    }

    fn tell(&mut self, event: Event) {
        self.dispatcher.handle(event, self.now);
    }

    fn advance(&mut self) {
        self.alarm = self.dispatcher.advance(self.now);
        while let Some(command) = self.dispatcher.next_command() {
            self.carry_out(command);
        }
    }

    fn channel(&mut self) -> &mut Channel {
        self.channel.as_mut().expect("a command for a channel that is closed")
    }

    fn unacked(&mut self, id: Id) -> Option<&mut Unacked> {
        self.channel.as_mut()?.unacked.values_mut().find(|unacked| unacked.id == id)
    }

    fn runs(&self) -> impl Iterator<Item = (&Work, bool)> {
        self.awaited.iter().filter_map(|awaited| match awaited {
            Awaited::Run { work, is_alone, .. } => Some((work, *is_alone)),
            _ => None,
        })
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Subscribe { prefetch, .. } => {
                assert!(self.channel.is_none(), "two subscriptions at once");
                self.awaited.push(Awaited::Subscribe(prefetch));
            }
            Command::StopSubscribing => {
                self.awaited.retain(|awaited| !matches!(awaited, Awaited::Subscribe(_)));
            }
            Command::SetPrefetch(prefetch) => {
                assert!(!self.tuning.prefetch_is_fixed, "a fixed prefetch was changed");
                self.channel().prefetch = prefetch;
            }
            Command::SyncAcks => self.awaited.push(Awaited::SyncAcks),
            Command::Drain => self.channel().is_draining = true,
            Command::StopHandlers => {
                for awaited in &mut self.awaited {
                    if let Awaited::Run { is_stopped, .. } = awaited {
                        *is_stopped = true;
                    }
                }
            }
            Command::HandBack { is_lost } => self.hand_back(is_lost),
            Command::Run(work) => self.start_run(work),
            Command::Copy(work, to) => {
                assert!(self.unacked(work.id).is_some(), "a copy of a message that comes again");
                assert!(work.history.retries <= self.rules.retry.max_retries, "too many retries");
                self.awaited.push(Awaited::Copy(work, to));
            }
            Command::Announce(work, _) => self.awaited.push(Awaited::Announce(work.id)),
            Command::ReportEarly(_) => {}
            Command::Ack(tag) => {
                let acked = self.channel().unacked.remove(&tag).expect("settled twice");
                assert!(acked.may_be_acked, "acked with no success and no confirmed copy");
                self.channel().acks_on_their_way.push((tag, acked.message));
            }
            Command::Reject(tag) => {
                let rejected = self.channel().unacked.remove(&tag).expect("settled twice");
                assert!(rejected.may_be_rejected, "rejected although a copy might have worked");
                assert!(self.channel().can_reject, "rejected with nowhere to go");
                self.finished.insert(rejected.message.number);
            }
        }
    }

    fn start_run(&mut self, work: Work) {
        let (number, slots) = (number_of(&work), self.tuning.concurrency * self.rules.batch_size);
        let channel = self.channel();
        let is_consuming = !channel.is_draining && !channel.is_cancelled;
        let acks_have_arrived = channel.acks_on_their_way.is_empty();
        assert!(is_consuming && !self.tuning.paused && !self.is_stopping, "started while ending");
        assert!(self.runs().count() < slots, "over the concurrency");
        assert!(work.history.retries <= self.rules.retry.max_retries, "too many retries");

        let unacked = self.unacked(work.id).expect("ran a delivery that is settled");
        let is_first_run = !std::mem::replace(&mut unacked.has_had_a_run, true);
        let was_early = !unacked.message.early_by.is_zero();
        // Waiting out a delay, or answering for a run that timed out, uses up a suspect's turn alone.
        let has_had_a_turn = !is_first_run || was_early || self.timed_out.contains(&number);
        let is_alone = work.received.is_suspect() && !has_had_a_turn;
        if is_alone {
            assert!(self.runs().count() == 0, "a suspect ran beside another message");
            assert!(acks_have_arrived, "a suspect ran before the broker had the acks");
        }
        assert!(self.runs().all(|(_, is_alone)| !is_alone), "a message ran beside a suspect");

        if let Some(key) = self.keys[number].filter(|_| self.rules.is_ordered) {
            let has_key = |other: &usize| self.keys[*other] == Some(key);
            let mut earlier = (0..number).filter(has_key);
            assert!(earlier.all(|other| self.finished.contains(&other)), "{number} overtook");
            assert!(!self.runs().any(|(other, _)| has_key(&number_of(other))), "a key ran twice");
        }
        self.awaited.push(Awaited::Run { work, started_at: self.now, is_stopped: false, is_alone });
    }

    /// The broker puts what was not acked back at the head of the queue, in order.
    fn hand_back(&mut self, is_lost: bool) {
        let channel = self.channel.take().expect("handed back twice");
        assert!(is_lost || self.runs().count() == 0, "handed back while a handler runs");
        let mut returned: BTreeMap<_, _> =
            channel.unacked.into_iter().map(|(tag, unacked)| (tag, unacked.message)).collect();
        if is_lost && self.rng.bool() {
            returned.extend(channel.acks_on_their_way);
        }
        for message in returned.into_values().rev() {
            self.queue.push_front(Queued { returns: message.returns + 1, ..message });
        }
        self.awaited.retain(|awaited| !matches!(awaited, Awaited::SyncAcks));
        self.awaited.push(Awaited::HandBack);
    }

    /// Lets the broker deliver, or answers a command. False if neither is possible.
    pub fn answer_something(&mut self) -> bool {
        let has_room = |channel: &Channel| {
            !channel.is_cancelled && channel.unacked.len() < channel.prefetch.into()
        };
        let can_deliver = !self.queue.is_empty() && self.channel.as_ref().is_some_and(has_room);
        let event = if can_deliver && (self.awaited.is_empty() || self.rng.bool()) {
            self.deliver()
        } else if !self.awaited.is_empty() {
            let awaited = self.awaited.swap_remove(self.rng.usize(..self.awaited.len()));
            self.answer(awaited)
        } else if self.channel.as_ref().is_some_and(|channel| channel.is_cancelled) {
            Event::Lost { reason: "the queue is gone".into() }
        } else {
            return false;
        };
        self.tell(event);
        self.advance();
        true
    }

    fn deliver(&mut self) -> Event {
        let queued = self.queue.pop_front().unwrap();
        let mut message = Message::bytes("")
            .id(queued.number)
            .header(header::RETRY_COUNT, queued.retries)
            .header(DELIVERY_COUNTS[0], queued.returns);
        message.ordering_key = self.keys[queued.number].map(|key| key.to_string());
        let mut received = Received::new(message, &self.rules.queue, queued.returns > 0);
        received.early_by = queued.early_by;

        let id = self.deliveries_so_far;
        self.deliveries_so_far += 1;
        let channel = self.channel();
        channel.last_tag += 1;
        let unacked = Unacked {
            message: queued,
            id,
            has_had_a_run: false,
            may_be_acked: false,
            may_be_rejected: false,
        };
        channel.unacked.insert(channel.last_tag, unacked);
        Event::Delivered { tag: channel.last_tag, received: Arc::new(received) }
    }

    fn answer(&mut self, awaited: Awaited) -> Event {
        match awaited {
            Awaited::Subscribe(None) => Event::Declared,
            Awaited::Subscribe(Some(prefetch)) => {
                let can_reject = self.rng.u8(..10) > 0;
                self.channel = Some(Channel { prefetch, can_reject, ..Channel::default() });
                Event::Subscribed { can_reject, is_active: true, harmful_limit: None }
            }
            Awaited::SyncAcks => {
                self.channel().acks_on_their_way.clear();
                Event::AcksArrived
            }
            Awaited::HandBack => Event::HandedBack,
            Awaited::Run { work, started_at, is_stopped, .. } => {
                self.note_overrun(&work, started_at);
                self.end_run(&work, started_at, is_stopped)
            }
            Awaited::Claim { work, started_at } => {
                self.note_overrun(&work, started_at);
                Event::ClaimEnded(work.id)
            }
            Awaited::Copy(work, to) => Event::CopyEnded(work.id, self.end_copy(&work, &to)),
            Awaited::Announce(id) => Event::Announced(id),
        }
    }

    fn is_ending(&mut self, id: Id) -> bool {
        self.unacked(id).is_none() || self.channel().is_draining
    }

    /// After so long a run, the ack timeout may cut the parking short.
    fn note_overrun(&mut self, work: &Work, started_at: Instant) {
        let took = self.now - started_at;
        if self.dispatcher.broker_ack_timeout.is_some_and(|timeout| took > timeout.mul_f64(0.75)) {
            self.timed_out.insert(number_of(work));
        }
    }

    fn end_run(&mut self, work: &Work, started_at: Instant, is_stopped: bool) -> Event {
        let wait = [Duration::ZERO, Duration::from_secs(1), Duration::MAX][self.rng.usize(..3)];
        let end = match self.rng.u8(..20) {
            _ if is_stopped => RunEnd::Stopped { ran: Duration::from_millis(self.rng.u64(..2000)) },
            _ if !self.has_faults => RunEnd::Done,
            0..4 => RunEnd::Failed(Failure::transient("no")),
            4 => RunEnd::Failed(Failure::retry_after(wait, "later")),
            5 => RunEnd::Failed(Failure::fatal("never")),
            6 => RunEnd::Failed(Failure::discard("stale")),
            7 => RunEnd::Failed(Failure::unavailable("read-only")),
            8 => RunEnd::Busy,
            9 if self.finished.contains(&number_of(work)) => RunEnd::Duplicate,
            10 if self.is_ending(work.id) => RunEnd::NotRun,
            _ => RunEnd::Done,
        };
        if is_stopped {
            self.timed_out.insert(number_of(work));
        }
        let is_finished = match &end {
            RunEnd::Failed(failure) => failure.kind() == FailureKind::Discard,
            end => matches!(end, RunEnd::Done | RunEnd::Duplicate),
        };
        if is_finished {
            self.finished.insert(number_of(work));
            self.allow_ack(work.id);
        }
        let has_claim = self.rng.u8(..4) == 0;
        if has_claim {
            self.awaited.push(Awaited::Claim { work: work.clone(), started_at });
        }
        Event::RunEnded { id: work.id, end, has_claim }
    }

    fn end_copy(&mut self, work: &Work, to: &CopyTo) -> CopyEnd {
        let number = number_of(work);
        // Some messages can never be sent again, as when their headers are too large.
        if number.is_multiple_of(10) && matches!(to, CopyTo::OwnQueue { .. }) {
            return CopyEnd::Impossible("too large".into());
        }
        match self.rng.u8(..12) {
            0..3 if self.is_ending(work.id) => return CopyEnd::GivenUp,
            3 if self.has_faults => {
                if let Some(unacked) = self.unacked(work.id) {
                    unacked.may_be_rejected = matches!(to, CopyTo::DeadLetters(_));
                }
                return CopyEnd::Impossible("too large".into());
            }
            _ => {}
        }
        match to {
            CopyTo::OwnQueue { .. } => {
                let early_by = Duration::ZERO;
                self.queue.push_back(Queued {
                    number,
                    retries: work.history.retries,
                    returns: 0,
                    early_by,
                });
            }
            CopyTo::DeadLetters(_) => drop(self.finished.insert(number)),
            CopyTo::HeldKey(_) => unreachable!("these rules hold no keys"),
        }
        self.allow_ack(work.id);
        CopyEnd::Confirmed
    }

    fn allow_ack(&mut self, id: Id) {
        if let Some(unacked) = self.unacked(id) {
            unacked.may_be_acked = true;
        }
    }
}
