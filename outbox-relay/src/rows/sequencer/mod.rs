//! Decides which row goes next, and who is to blame when one fails. It does no I/O.
//!
//! Memory holds only rows that can move soon. Any other row is *set aside*: marked in the table,
//! and forgotten until it can move. That is how a stuck key or a full queue with any backlog
//! behind it leaves room for the rest.
//!
//! Two rules keep a key's order across crashes:
//! - in the table, a key's rows that are set aside come before its pending ones;
//! - only the first unsent row of a key is ever retrying, deferred or parked. The others are
//!   *behind*, and are read back by id.
//!
//! `intake` admits rows, and `verdicts` takes the broker's answers. A `lane` is one key's rows, and
//! a `destination` is what can be full or limited.

mod destination;
mod intake;
mod lane;
mod policy;
mod row;
mod shared;
mod verdicts;

use std::collections::{BTreeMap, HashMap, VecDeque};

use surehop_core::Message;

use super::State;
use destination::Destination;
pub(crate) use intake::Origin;
use lane::{Lane, Tail};
pub(crate) use policy::Policy;
pub(crate) use row::{
    Content, DestinationId, Fingerprint, Id, Key, Listed, Loaded, Mark, Queue, Standing, unpacked,
};
use row::{Phase, Row};
pub(crate) use shared::SharedSequencer;
pub(crate) use verdicts::Outcome;

/// Its order is the same in each run, so that a simulation can be replayed.
type Map<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

#[derive(Debug, Clone)]
pub(crate) struct Sequencer {
    policy: Policy,
    /// Every row that was read and is not yet deleted or set aside in the table.
    rows: Map<Id, Row>,
    weight: usize,
    lanes: Map<Key, Lane>,
    destinations: Map<DestinationId, Destination>,
    /// The rows that may go now, by [`Queue::index`].
    ready: Vec<VecDeque<Id>>,
    in_flight: usize,
    sent: Vec<(Id, Fingerprint)>,
    unwritten: BTreeMap<Id, Mark>,
}

impl Sequencer {
    pub fn new(policy: Policy) -> Self {
        Self {
            ready: vec![VecDeque::new(); 1 + policy.limits],
            policy,
            rows: Map::default(),
            weight: 0,
            lanes: Map::default(),
            destinations: Map::default(),
            in_flight: 0,
            sent: Vec::new(),
            unwritten: BTreeMap::new(),
        }
    }

    /// How many rows of `queue` may be published now.
    pub fn sendable(&self, queue: Queue) -> usize {
        let room = self.policy.max_in_flight.saturating_sub(self.in_flight + self.sent.len());
        // Each limited queue has a part of the room reserved, or its permits would find it gone.
        let part = self.policy.max_in_flight / (2 * self.policy.limits.max(1));
        let room = match queue {
            Queue::Unlimited => {
                let limited_queues = self.ready[1..].iter();
                let reserved = limited_queues.map(|rows| rows.len().min(part)).sum();
                room.saturating_sub(reserved)
            }
            Queue::Limited(_) => room.min(part.max(1)),
        };
        self.ready[queue.index()].len().min(room)
    }

    /// The next row to publish. Its verdict must come back through [`settle`](Self::settle).
    pub fn take(&mut self, queue: Queue) -> Option<(Id, Message)> {
        while self.sendable(queue) > 0 {
            let id = self.ready[queue.index()].pop_front()?;
            self.in_flight += 1;
            let Row { phase: Phase::Moving(content), packed_headers, .. } = self.row(id) else {
                unreachable!("a row leaves its queue before it is sent or set aside")
            };
            match unpacked(Result::clone(content), packed_headers.as_deref()) {
                Ok(message) => return Some((id, message)),
                Err(problem) => self.settle(id, Outcome::Malformed(problem.to_string())),
            }
        }
        None
    }

    /// The rows to delete.
    pub fn sent(&self) -> Vec<(Id, Fingerprint)> {
        self.sent.clone()
    }

    /// Forgets the first `count` of [`sent`](Self::sent).
    pub fn deleted(&mut self, count: usize) {
        for (id, _) in self.sent.drain(..count).collect::<Vec<_>>() {
            self.forget(id);
        }
    }

    /// The marks to write, in the order in which they must reach the table.
    pub fn unwritten(&self) -> Vec<(Id, Mark)> {
        self.unwritten.iter().map(|(&id, mark)| (id, mark.clone())).collect()
    }

    pub fn written(&mut self, marks: &[(Id, Mark)]) {
        for (id, mark) in marks {
            // A verdict may have changed the mark while it was being written.
            if self.unwritten.get(id) == Some(mark) {
                self.unwritten.remove(id);
                if self.row(*id).is_leaving() {
                    self.forget(*id);
                }
            }
        }
    }

    fn row(&mut self, id: Id) -> &mut Row {
        self.rows.get_mut(&id).expect("queues and lanes hold only known rows")
    }

    /// Lets the first row of a key, or a row without one, go.
    fn release(&mut self, id: Id) {
        let (route, queue) = (self.row(id).route, self.row(id).queue);
        if self.destinations.get(&route).is_some_and(Destination::is_paused) {
            self.count_against_route(id);
            self.set_first_aside(id, State::Deferred, None, None);
        } else {
            self.ready[queue.index()].push_back(id);
        }
    }

    /// Takes a row out of its exchange's count, so that it waits for its own queue alone.
    fn count_against_route(&mut self, id: Id) {
        let row = self.row(id);
        let (route, weight) = (row.route, row.weight);
        let from = std::mem::replace(&mut row.destination, route);
        self.destination(route).add(weight);
        self.destination(from).remove(weight);
        self.drop_destination_if_idle(from);
    }

    /// Sets aside a row that was released, and puts the rest of its key behind it.
    fn set_first_aside(
        &mut self,
        id: Id,
        state: State,
        retry_in: Option<std::time::Duration>,
        reason: Option<String>,
    ) {
        let row = self.row(id);
        let (key, destination) = (row.key, row.destination);
        let mark = Mark { retry_in, reason, ..row.mark(state) };
        self.leave(id, mark);
        if state == State::Deferred {
            self.destination(destination).has_deferred = true;
        }
        let Some(key) = key else { return };
        for follower in self.lane(key).block() {
            if follower != id {
                self.put_behind(follower);
            }
        }
    }

    /// Sets aside a row that was never released, as an earlier one of its key waits.
    fn put_behind(&mut self, id: Id) {
        let mark = Mark { never_published: true, ..self.row(id).mark(State::Behind) };
        self.leave(id, mark);
    }

    fn leave(&mut self, id: Id, mark: Mark) {
        let row = self.row(id);
        row.phase = Phase::Leaving;
        let (key, destination) = (row.key, row.destination);
        self.destination(destination).leaving += 1;
        if let Some(key) = key {
            self.lane(key).leaving += 1;
        }
        self.unwritten.insert(id, mark);
    }

    fn forget(&mut self, id: Id) {
        let Some(row) = self.rows.remove(&id) else { return };
        let leaving = usize::from(row.is_leaving());
        self.weight -= row.weight;
        let destination = self.destination(row.destination);
        destination.remove(row.weight);
        destination.leaving -= leaving;
        self.drop_destination_if_idle(row.destination);
        if let Some(key) = row.key {
            self.lane(key).known -= 1;
            self.lane(key).leaving -= leaving;
            self.drop_lane_if_idle(key);
        }
    }

    fn lane(&mut self, key: Key) -> &mut Lane {
        self.lanes.entry(key).or_default()
    }

    fn destination(&mut self, id: DestinationId) -> &mut Destination {
        self.destinations.entry(id).or_default()
    }

    fn drop_lane_if_idle(&mut self, key: Key) {
        if self.lanes.get(&key).is_some_and(|lane| lane.known == 0 && lane.tail != Tail::Readable) {
            self.lanes.remove(&key);
        }
    }

    fn drop_destination_if_idle(&mut self, id: DestinationId) {
        if self.destinations.get(&id).is_some_and(|d| d.known == 0 && !d.has_deferred) {
            self.destinations.remove(&id);
        }
    }
}
