//! The application's transactions, and the record of what each message was promised.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use surehop_consumer::{Message, Outbox};
use surehop_ledger::{Effect, History, Written};

use crate::database::Database;
use crate::programs::{EXCHANGE, LIMITED, entry, millis};
use crate::trace;

pub const POISON: &str = "poison";
/// The routing key of messages that hold their key until an operator cures them.
pub const CURABLE: &str = "curable";
/// The routing key of rows that no relay can send.
pub const UNSENDABLE: &str = "unsendable";
const WRITERS: u32 = 2;
/// Each writer has keys of its own, so that a key's transactions never overlap.
const KEYS_EACH: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Committed,
    RolledBack,
    /// It may have its effect or not: its publish got no verdict, or a failover lost its commit.
    InDoubt,
}

struct Promise {
    fate: Fate,
    key: Option<u32>,
    not_before: Duration,
    is_timer: bool,
    /// It can never be handled, and must end parked.
    is_bad: bool,
}

#[derive(Default)]
pub struct Ledger {
    promises: BTreeMap<i64, Promise>,
    effects: Vec<Effect>,
    applied: BTreeSet<i64>,
    pub cured: BTreeSet<i64>,
    /// The heads of held keys that the operator gave up on.
    pub discarded: BTreeSet<i64>,
    pub duplicates: usize,
    /// The round that is under way ends then, so no effect of it is later.
    pub round_ends_at: Duration,
    pub is_closed: bool,
}

impl Ledger {
    fn promise(&mut self, fate: Fate, delay: Option<Duration>) -> (i64, &mut Promise) {
        let (id, not_before) = (self.len() as i64 + 1, trace::now() + delay.unwrap_or_default());
        let promise = Promise { fate, key: None, not_before, is_timer: false, is_bad: false };
        (id, self.promises.entry(id).or_insert(promise))
    }

    pub fn len(&self) -> usize {
        self.promises.len()
    }

    /// `None` once the run is to settle.
    pub fn begin_publish(&mut self, delay: Option<Duration>) -> Option<i64> {
        (!self.is_closed).then(|| self.promise(Fate::InDoubt, delay).0)
    }

    pub fn set_fate(&mut self, id: i64, fate: Fate) {
        self.promises.entry(id).and_modify(|promise| promise.fate = fate);
    }

    pub fn apply(&mut self, id: i64) {
        trace::step("effect", id);
        if self.applied.insert(id) {
            self.effects.push(Effect { id, at: self.round_ends_at.as_micros() as i64 });
        } else {
            self.duplicates += 1;
        }
    }

    /// A timer goes by the database's clock, so it is promised no better than that.
    pub fn database_clock_gained(&mut self, gain: Duration) {
        for timer in self.promises.values_mut().filter(|promise| promise.is_timer) {
            timer.not_before = timer.not_before.saturating_sub(gain);
        }
    }

    /// `parked` has the ids of the parked rows and the dead letters.
    pub fn check(&self, parked: &BTreeSet<i64>, is_ordered: bool) -> Result<(), String> {
        let mut history = History { effects: self.effects.clone(), ..History::default() };
        for (&id, promise) in &self.promises {
            let is_certain = promise.fate == Fate::Committed;
            match (promise.is_bad, parked.contains(&id) || self.discarded.contains(&id)) {
                (true, false) if is_certain => return Err(format!("the bad {id} is not parked")),
                (false, true) => return Err(format!("the good {id} is parked")),
                _ => {}
            }
            let has_come_true = promise.fate == Fate::InDoubt && self.applied.contains(&id);
            let written = Written {
                committed: !promise.is_bad && (is_certain || has_come_true),
                key: promise.key.filter(|_| is_ordered && is_certain),
                not_before: promise.not_before.as_micros() as i64,
            };
            history.written.insert(id, written);
        }
        match &history.violations()[..] {
            [] => Ok(()),
            violations => Err(format!("{violations:?}")),
        }
    }
}

/// The writers' transactions. As on a server, each takes its row ids when it begins, so one with
/// lower ids can commit later.
#[derive(Default)]
pub struct Writers {
    /// By writer: the first row id and the number of rows.
    open: BTreeMap<u32, (i64, i64)>,
    /// The messages that a failover would lose.
    unreplicated: Vec<i64>,
}

impl Writers {
    pub fn are_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// One writer begins a transaction, or commits the one that it has.
    pub fn step(&mut self, database: &mut Database, ledger: &mut Ledger, rng: &mut Rng) {
        let writer = rng.u32(..WRITERS);
        match self.open.remove(&writer) {
            Some((first, count)) => {
                (first..first + count)
                    .for_each(|row| self.insert(row, writer, database, ledger, rng));
            }
            None if ledger.is_closed => {}
            None => {
                let count = rng.i64(1..5);
                self.open.insert(writer, (database.take_ids(count), count));
            }
        }
    }

    fn insert(
        &mut self,
        row: i64,
        writer: u32,
        database: &mut Database,
        ledger: &mut Ledger,
        rng: &mut Rng,
    ) {
        let message = compose(writer, ledger, rng);
        trace::step("commit", (row, &message.id, &message.routing_key, &message.ordering_key));
        self.unreplicated.push(message.id.parse().unwrap());
        database.with_id(row, |database| {
            Outbox::new().enqueue(database, message).now_or_never().unwrap().unwrap();
        });
    }

    pub fn replicated(&mut self) {
        self.unreplicated.clear();
    }

    pub fn failed_over(&mut self, ledger: &mut Ledger) {
        self.open.clear();
        self.unreplicated.drain(..).for_each(|id| ledger.set_fate(id, Fate::InDoubt));
    }
}

fn compose(writer: u32, ledger: &mut Ledger, rng: &mut Rng) -> Message {
    let kind = rng.u8(..20);
    let delay = (kind < 2).then(|| millis(rng.u64(..1500)));
    let (id, promise) = ledger.promise(Fate::Committed, delay);
    let key = writer * KEYS_EACH + rng.u32(..KEYS_EACH);
    let route = ["plain", LIMITED][rng.usize(..2)];
    promise.is_timer = delay.is_some();
    promise.is_bad = (2..5).contains(&kind);
    match kind {
        0 | 1 => entry(id).to(EXCHANGE, route).delay(delay.unwrap_or_default()),
        2 => entry(id).to("missing", UNSENDABLE),
        3 => entry(id).to("amq.direct", UNSENDABLE),
        4 => entry(id).to(EXCHANGE, POISON).ordering_key(key),
        5..8 => entry(id).to(EXCHANGE, route),
        _ => {
            promise.key = Some(key);
            entry(id).to(EXCHANGE, if kind < 10 { CURABLE } else { route }).ordering_key(key)
        }
    }
}
