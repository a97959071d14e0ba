//! Finds the oldest of more returns than fit in the prefetch. It does no I/O.
//!
//! Requeueing the first delivery sends it to the end of the returns, and brings the next. So the
//! returns pass by as a ring. In it the counts rise only on the way to a message that is out of place.
//! With one rise in a whole lap, the ring is in order and begins there. With more, only a subscription
//! that takes it whole can sort it.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};

use surehop_core::internal::amqp::Incoming;
use surehop_core::internal::{header, stable_hash};

use crate::received::{DELIVERY_COUNTS, count};

/// Before RabbitMQ 4.3, a quorum queue may shuffle the returns of one command if they are more.
pub(crate) const RETURNS_IN_ORDER: usize = 32;

pub(super) struct Ring {
    prefetch: usize,
    can_turn: bool,
    /// In the order of their delivery.
    unacked: VecDeque<Incoming>,
    has_turned: bool,
    /// `None` once it has come round.
    lap: Option<Lap>,
    /// The tag of the latest delivery whose count is above that of the one before.
    last_rise: Option<u64>,
    last_count: u32,
}

/// From one message, its *mark*, until that comes again.
#[derive(Default)]
struct Lap {
    mark: Option<Mark>,
    messages: usize,
    rises: usize,
    /// The identity and the count of each delivery.
    seen: HashSet<(i64, u32)>,
}

struct Mark {
    tag: u64,
    identity: i64,
    count: u32,
    /// Otherwise a duplicate of it could be taken for its second coming.
    has_publish_number: bool,
}

enum LapEnd {
    CameRound {
        messages: usize,
        rises: usize,
    },
    /// It has expired, say, and the others have come round twice.
    MarkIsGone {
        messages: usize,
    },
}

/// What to do before the next delivery.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    Requeue {
        through: u64,
    },
    /// No message that the broker still has is older than one that is unacked.
    Done,
    NeedsPrefetch(u16),
}

/// In any way, also one that does not count towards the delivery limit.
pub(crate) fn times_returned(delivery: &Incoming) -> u32 {
    let counts = DELIVERY_COUNTS.map(|name| count(&delivery.message.headers, name));
    // On a first delivery, these headers are the sender's.
    if delivery.redelivered { counts[0].max(counts[1]) } else { 0 }
}

impl Ring {
    pub fn new(prefetch: u16, can_turn: bool) -> Self {
        Self {
            prefetch: prefetch.into(),
            can_turn,
            unacked: VecDeque::new(),
            has_turned: false,
            lap: Some(Lap::default()),
            last_rise: None,
            last_count: u32::MAX,
        }
    }

    pub fn has_turned(&self) -> bool {
        self.has_turned
    }

    pub fn add(&mut self, delivery: Incoming) -> Step {
        let count = times_returned(&delivery);
        let is_rise = count > std::mem::replace(&mut self.last_count, count);
        if is_rise {
            self.last_rise = Some(delivery.tag);
        }
        let lap_end = self.lap.as_mut().and_then(|lap| lap.add(&delivery, is_rise));
        self.lap.take_if(|_| lap_end.is_some());
        self.unacked.push_back(delivery);
        match lap_end {
            // A new message comes only when no return is left.
            _ if count == 0 => Step::Done,
            Some(LapEnd::CameRound { messages, .. }) if messages <= self.prefetch => Step::Done,
            Some(LapEnd::CameRound { messages, rises: 2.. } | LapEnd::MarkIsGone { messages }) => {
                // At the largest prefetch, there is nothing more to try.
                let needed = u16::try_from(messages.max(self.prefetch + 1)).unwrap_or(u16::MAX);
                if usize::from(needed) > self.prefetch {
                    Step::NeedsPrefetch(needed)
                } else {
                    Step::Done
                }
            }
            // One requeue at a time, so that the broker cannot join or reorder them.
            _ if self.unacked.len() < self.prefetch => Step::Wait,
            _ if !self.can_turn => Step::Done,
            _ => self.turn(),
        }
    }

    fn turn(&mut self) -> Step {
        let place_of = |tag| self.unacked.iter().position(|one| Some(one.tag) == tag);
        let wanted = match &self.lap {
            // Mostly the returns just fill the prefetch, which the mark alone is enough to show.
            Some(lap) => place_of(lap.mark.as_ref().map(|mark| mark.tag)).map(|place| place + 1),
            None => place_of(self.last_rise),
        };
        let count = wanted.unwrap_or(self.unacked.len()).min(RETURNS_IN_ORDER);
        let Some(last) = self.unacked.drain(..count).next_back() else { return Step::Done };
        self.has_turned = true;
        Step::Requeue { through: last.tag }
    }

    pub fn into_sorted(self) -> Vec<Incoming> {
        let mut unacked = Vec::from(self.unacked);
        unacked.sort_by_cached_key(|delivery| Reverse(times_returned(delivery)));
        unacked
    }
}

impl Lap {
    fn add(&mut self, delivery: &Incoming, is_rise: bool) -> Option<LapEnd> {
        let (identity, count) = (identity(delivery), times_returned(delivery));
        self.rises += usize::from(is_rise);
        let Self { messages, rises, .. } = *self;
        let is_mark =
            |mark: &Mark| mark.identity == identity && mark.count.saturating_add(1) == count;
        if self.mark.as_ref().is_some_and(is_mark) {
            return Some(LapEnd::CameRound { messages, rises });
        }
        let came = |before| {
            count.checked_sub(before).is_some_and(|then| self.seen.contains(&(identity, then)))
        };
        if came(1) && came(2) {
            return Some(LapEnd::MarkIsGone { messages: messages.div_ceil(2) });
        }
        self.seen.insert((identity, count));
        self.messages += 1;
        let has_publish_number = delivery.message.headers.get(header::PUBLISH_NUMBER).is_some();
        if self.mark.as_ref().is_none_or(|mark| has_publish_number && !mark.has_publish_number) {
            self.mark = Some(Mark { tag: delivery.tag, identity, count, has_publish_number });
            self.messages = 1;
            self.rises = 0;
        }
        None
    }
}

fn identity(Incoming { message, .. }: &Incoming) -> i64 {
    let mut headers = message.headers.clone();
    headers.retain(|name| !DELIVERY_COUNTS.contains(&name));
    let rest = serde_json::to_vec(&(headers, &message.properties)).unwrap_or_default();
    stable_hash(&[message.id.as_bytes(), message.routing_key.as_bytes(), &rest, &message.body])
}

#[cfg(test)]
mod tests {
    use surehop_core::Message;

    use super::*;

    /// A quorum queue: each message's number and count, with the returns in front.
    struct Queue(VecDeque<(usize, u32)>);

    impl Queue {
        fn give_back(&mut self, taken: impl IntoIterator<Item = (usize, u32)>) {
            for (number, count) in taken {
                let returns = self.0.iter().take_while(|(_, count)| *count > 0).count();
                self.0.insert(returns, (number, count + 1));
            }
        }

        /// The numbers in the order in which a subscription would run them.
        fn subscribe(&mut self, prefetch: u16) -> Result<Vec<usize>, u16> {
            let mut ring = Ring::new(prefetch, true);
            let mut unacked = VecDeque::new();
            for tag in 1.. {
                let Some((number, count)) = self.0.pop_front() else { break };
                unacked.push_back((tag, (number, count)));
                assert!(unacked.len() <= prefetch.into());
                let mut message = Message::bytes("").id(number).header(DELIVERY_COUNTS[0], count);
                if number % 5 == 4 {
                    message.headers.insert(header::PUBLISH_NUMBER, 1);
                }
                match ring.add(Incoming { tag, redelivered: count > 0, message }) {
                    Step::Wait => {}
                    Step::Requeue { through } => {
                        let requeued = unacked.partition_point(|&(tag, _)| tag <= through);
                        self.give_back(unacked.drain(..requeued).map(|(_, message)| message));
                    }
                    Step::Done => break,
                    Step::NeedsPrefetch(needed) => {
                        self.give_back(unacked.into_iter().map(|(_, message)| message));
                        return Err(needed);
                    }
                }
            }
            let first = ring.into_sorted().into_iter().map(|one| one.message.id.parse().unwrap());
            Ok(first.chain(self.0.iter().map(|&(number, _)| number)).collect())
        }
    }

    #[test]
    fn the_order_is_found_again_whoever_took_how_many() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let length = rng.usize(1..120);
            let mut queue = Queue((0..length).map(|number| (number, 0)).collect());
            for _ in 0..rng.u8(..6) {
                let taken = Vec::from_iter(queue.0.drain(..rng.usize(..=length)));
                queue.give_back(taken);
            }
            let order = queue.subscribe(rng.u16(1..80)).or_else(|needed| queue.subscribe(needed));
            assert_eq!(order, Ok(Vec::from_iter(0..length)), "seed {seed}");
        }
    }
}
