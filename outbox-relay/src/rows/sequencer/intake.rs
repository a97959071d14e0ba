//! Which rows to read from the table, and where each goes once it is read.

use tokio::time::Instant;

use super::{
    DestinationId, Id, Key, Listed, Loaded, Phase, Queue, Row, Sequencer, Standing, State, Tail,
};

/// Within SQLite's 500 terms of a compound query.
const KEYS_PER_READ: usize = 200;

/// Why a row was read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// It is pending.
    New,
    /// It was behind, and its key has moved on.
    Behind,
    /// Its retry is due.
    Retrying,
    /// Its destination has room.
    Deferred,
}

impl Sequencer {
    pub fn knows(&self, id: Id) -> bool {
        self.rows.contains_key(&id)
    }

    pub fn known(&self) -> usize {
        self.rows.len()
    }

    /// Whether no row, key or destination is waited on.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.lanes.is_empty() && self.destinations.is_empty()
    }

    pub fn page(&self) -> usize {
        self.policy.page
    }

    pub fn room(&self) -> usize {
        self.policy.capacity.saturating_sub(self.weight)
    }

    /// Whether memory is nearly full, and of so many rows that the broker will be busy for a while.
    pub fn is_well_stocked(&self) -> bool {
        self.room() < self.policy.capacity / 4 && self.known() > 4 * self.policy.page
    }

    /// How many of `rows`, from the front, to read next within `room`. The last may overshoot, so
    /// that a row of any size gets its turn.
    pub fn fitting<'a>(&self, rows: impl IntoIterator<Item = &'a Listed>, room: usize) -> usize {
        // One read is also kept in the driver's buffers, so it gets a part of the capacity only.
        let mut room = room.min(self.room()).min(self.policy.capacity / 4);
        let fits = |row: &&Listed| {
            let fits = room > 0;
            room = room.saturating_sub(self.policy.weight(row.bytes));
            fits
        };
        rows.into_iter().take(self.policy.page).take_while(fits).count()
    }

    /// The keys of `rows` that are not in memory. Only the table knows whether they have rows set
    /// aside.
    pub fn unfamiliar_keys(&self, rows: &[Loaded]) -> Vec<Key> {
        let mut keys: Vec<_> = rows
            .iter()
            .filter_map(|row| row.key)
            .filter(|key| !self.lanes.contains_key(key))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Notes that the table has rows of these keys set aside.
    pub fn note_aside(&mut self, keys: &[Key]) {
        for &key in keys {
            let lane = self.lane(key);
            if lane.leaving == 0 && lane.moving.is_empty() {
                lane.tail = Tail::Readable;
            }
        }
    }

    /// Notes that the table has rows deferred for these destinations.
    pub fn note_deferred(&mut self, destinations: &[DestinationId]) {
        for &destination in destinations {
            self.destination(destination).has_deferred = true;
        }
    }

    /// Whether to put off looking for more keys and destinations with rows set aside.
    pub fn is_crowded(&self) -> bool {
        let most = self.policy.capacity / self.policy.least_weight;
        self.lanes.len() >= most || self.destinations.len() >= most
    }

    /// The keys whose rows behind should be listed, and how many rows of each.
    pub fn keys_to_refill(&self) -> Vec<(Key, usize)> {
        let wanting =
            self.lanes.iter().filter(|(_, lane)| lane.wants_rows(self.policy.lane_capacity));
        wanting
            .map(|(&key, lane)| (key, lane.known + lane.read_ahead))
            .take(KEYS_PER_READ)
            .collect()
    }

    /// `listed` has the first `limit` rows that `key` has set aside.
    /// This adds those that can move now to `chosen`, and learns whether the key is blocked.
    pub fn choose_behind(
        &mut self,
        key: Key,
        limit: usize,
        listed: &[(Listed, Standing)],
        chosen: &mut Vec<Listed>,
    ) {
        let capacity = self.policy.lane_capacity;
        if !self.lane(key).wants_rows(capacity) {
            return;
        }
        let unknown: Vec<_> = listed.iter().filter(|(row, _)| !self.knows(row.id)).collect();
        let behind = unknown.iter().take_while(|(_, standing)| *standing == Standing::Behind);
        let behind: Vec<_> = behind.map(|(row, _)| *row).collect();
        let lane_room = capacity.saturating_sub(self.lane(key).moving_weight);
        chosen.extend(&behind[..self.fitting(&behind, lane_room)]);

        let most_read_ahead = capacity / self.policy.least_weight;
        let lane = self.lane(key);
        lane.read_ahead = (2 * lane.read_ahead).min(most_read_ahead.max(1));
        // Only the first unknown row can tell that the key is blocked. If that row is behind, a later
        // listing finds what follows it.
        if matches!(unknown.first(), Some((_, Standing::Blocking))) {
            lane.tail = Tail::Blocked;
        } else if unknown.is_empty() && listed.len() < limit {
            lane.tail = Tail::Clear;
        }
        self.drop_lane_if_idle(key);
    }

    /// The destination whose deferred rows should be listed next, and how many rows.
    pub fn destination_to_refill(&mut self) -> Option<(DestinationId, usize)> {
        let (page, least_weight) = (self.policy.page, self.policy.least_weight);
        let wanting = self.destinations.iter_mut().filter(|(_, destination)| {
            // A limited destination is topped up in large steps, not row by row.
            let low = destination.share.is_none_or(|share| destination.weight <= share / 2);
            destination.has_deferred && low && destination.room() > 0
        });
        let (&id, destination) = wanting.min_by_key(|(_, destination)| destination.read_at)?;
        destination.read_at = Some(Instant::now());
        Some((id, destination.known + page.min(destination.room().div_ceil(least_weight))))
    }

    /// `listed` has the first `limit` deferred rows of a destination. This gives those that it has
    /// room for.
    pub fn choose_deferred(
        &mut self,
        id: DestinationId,
        limit: usize,
        mut listed: Vec<Listed>,
    ) -> Vec<Listed> {
        let complete = listed.len() < limit;
        listed.retain(|row| !self.knows(row.id));
        let destination = self.destination(id);
        if complete && listed.is_empty() && destination.leaving == 0 {
            destination.has_deferred = false;
        }
        let room = destination.room();
        self.drop_destination_if_idle(id);
        listed.truncate(self.fitting(&listed, room));
        listed
    }

    /// Takes in a row that was read. Rows of one key must come in their order.
    pub fn admit(&mut self, loaded: Loaded, origin: Origin) {
        let (id, key) = (loaded.id, loaded.key);
        // A row that was listed as new can also come as a retry, if another relay has marked it since.
        if self.knows(id) || key.is_some_and(|key| self.has_stopped_meanwhile(key, origin)) {
            return;
        }
        let has_room = self.remember(loaded, origin);
        match key {
            Some(key) => self.join_key(id, key, origin, has_room),
            None if has_room => self.release(id),
            None => self.defer(id),
        }
    }

    /// A verdict may have stopped a key while one of its rows was being read back. That row then
    /// stays in the table as it is. A new row has no mark yet, so it is always taken in.
    fn has_stopped_meanwhile(&self, key: Key, origin: Origin) -> bool {
        let Some(lane) = self.lanes.get(&key) else { return false };
        match origin {
            Origin::New => false,
            Origin::Behind => {
                let earlier_row_stayed_out = lane.is_out_of_room && !lane.moving.is_empty();
                lane.tail != Tail::Readable || earlier_row_stayed_out
            }
            Origin::Retrying | Origin::Deferred => lane.leaving > 0,
        }
    }

    /// Puts a row behind the moving rows of its key, if it may move.
    fn join_key(&mut self, id: Id, key: Key, origin: Origin, has_room: bool) {
        let lane = self.lane(key);
        let follows_rows_set_aside = origin == Origin::New && lane.tail != Tail::Clear;
        // This row was the one that blocked its key.
        if matches!(origin, Origin::Retrying | Origin::Deferred) {
            lane.tail = Tail::Readable;
        }
        let row_ahead = lane.moving.back().copied();
        let may_move = match row_ahead {
            _ if follows_rows_set_aside => false,
            Some(ahead) => has_room && self.may_follow(id, ahead, key),
            None => true,
        };
        if !may_move {
            return self.keep_out(id, key, origin);
        }

        let weight = self.row(id).weight;
        let lane = self.lane(key);
        lane.moving.push_back(id);
        lane.moving_weight += weight;
        lane.is_out_of_room = false;
        if row_ahead.is_none() {
            if has_room { self.release(id) } else { self.defer(id) }
        }
    }

    /// Counts a row against the memory, its key and its destination. Says whether that destination
    /// had room for it.
    fn remember(&mut self, loaded: Loaded, origin: Origin) -> bool {
        let Loaded {
            id,
            fingerprint,
            bytes,
            attempts,
            key,
            route,
            mut destination,
            queue,
            content,
            packed_headers,
        } = loaded;
        let mut share = (queue != Queue::Unlimited).then(|| self.policy.limited_share());
        // A limit covers the row's whole exchange, but its own queue is full, so it waits for that.
        let route_is_full = self.destinations.get(&route).is_some_and(|route| route.has_deferred);
        if destination != route && route_is_full {
            destination = route;
            share = share.map(|share| share.div_ceil(self.policy.max_throttled));
        }
        let (weight, marked) = (self.policy.weight(bytes), origin != Origin::New);
        let row = Row {
            fingerprint,
            phase: Phase::Moving(Box::new(content)),
            packed_headers,
            weight,
            attempts,
            key,
            route,
            destination,
            queue,
            marked,
        };
        self.rows.insert(id, row);
        self.weight += weight;
        if let Some(key) = key {
            self.lane(key).known += 1;
        }
        let destination = self.destination(destination);
        destination.share = share;
        let would_overtake = destination.has_deferred && origin != Origin::Deferred;
        let has_room = destination.room() > 0 && !would_overtake;
        destination.add(weight);
        has_room
    }

    fn may_follow(&mut self, id: Id, last: Id, key: Key) -> bool {
        // Behind a rate limit, only rows that count against that limit's share may wait.
        let (own, ahead) = (self.row(id).queue, self.row(last).queue);
        (ahead == Queue::Unlimited || ahead == own)
            && self.lane(key).moving_weight < self.policy.lane_capacity
    }

    fn defer(&mut self, id: Id) {
        self.set_first_aside(id, State::Deferred, None, None);
    }

    /// Leaves a row in the table, behind the rows of its key that are moving.
    fn keep_out(&mut self, id: Id, key: Key, origin: Origin) {
        if origin == Origin::Behind {
            self.lane(key).is_out_of_room = true;
            return self.forget(id);
        }
        if self.lane(key).tail != Tail::Blocked {
            self.lane(key).tail = Tail::Readable;
        }
        // After a crash, rows that are behind must not overtake pending ones. So the moving rows
        // ahead of this one are marked as behind first, although they stay in memory.
        for ahead in self.lane(key).moving.clone().into_iter().rev() {
            let row = self.row(ahead);
            if std::mem::replace(&mut row.marked, true) {
                break;
            }
            let mark = row.mark(State::Behind);
            self.unwritten.insert(ahead, mark);
        }
        self.put_behind(id);
    }
}
