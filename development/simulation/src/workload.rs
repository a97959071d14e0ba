//! The application's transactions, and the record of what each message was promised.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use surehop_consumer::{Failure, Message, Outbox};
use surehop_ledger::{Effect, History, Written};

use crate::database::Database;
use crate::programs::{LIMITED, entry};
use crate::settings::{EXCHANGE, millis};
use crate::trace;

pub const POISON: &str = "poison";
/// The routing key of messages that hold their key until an operator cures them.
pub const CURABLE: &str = "curable";
/// The routing key of rows that no relay can send.
pub const UNSENDABLE: &str = "unsendable";
const WRITERS: u32 = 2;
/// Each writer has keys of its own, so that a key's transactions never overlap.
const KEYS_EACH: u32 = 2;
/// The keys whose dependency may be down while that of the others is up.
const SICKLY_KEYS: [&str; 2] = ["0", "3"];
/// For so long after a purge has ended, a request of it may still be on its way.
const PURGE_LINGERS: Duration = Duration::from_secs(3);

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
    is_sickly: bool,
    may_be_purged: bool,
}

#[derive(Default)]
pub struct Ledger {
    promises: BTreeMap<i64, Promise>,
    effects: Vec<Effect>,
    applied: BTreeSet<i64>,
    started: BTreeSet<i64>,
    pub cured: BTreeSet<i64>,
    /// The heads of held keys that the operator gave up on.
    discarded: BTreeSet<i64>,
    parked_without_a_run: Option<i64>,
    purges_until: Duration,
    /// Until when handlers are slow, and their dependency is down for all or for the sickly keys.
    pub slow_until: Duration,
    pub down_until: Duration,
    pub sick_until: Duration,
    pub duplicates: usize,
    /// The round that is under way ends then, so no effect of it is later.
    pub round_ends_at: Duration,
    pub is_closed: bool,
}

impl Ledger {
    fn promise(&mut self, fate: Fate, delay: Option<Duration>) -> (i64, &mut Promise) {
        let (id, not_before) = (self.len() as i64 + 1, trace::now() + delay.unwrap_or_default());
        let promise = Promise {
            fate,
            key: None,
            not_before,
            is_timer: false,
            is_bad: false,
            is_sickly: false,
            may_be_purged: trace::now() < self.purges_until,
        };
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

    /// Fails if the handler's dependency is down.
    pub fn begin_run(&mut self, id: i64, key: Option<&str>) -> Result<(), Failure> {
        self.started.insert(id);
        let is_sickly = key.is_some_and(|key| SICKLY_KEYS.contains(&key));
        let is_down = trace::now() < self.down_until || is_sickly && trace::now() < self.sick_until;
        if is_down { Err(Failure::unavailable("its dependency is down")) } else { Ok(()) }
    }

    /// Cures a parked head, and says so, or else gives it up.
    pub fn treat_parked(&mut self, id: i64) -> bool {
        if !self.started.contains(&id) {
            self.parked_without_a_run = Some(id);
        }
        let is_curable = !self.promises[&id].is_bad;
        if is_curable { &mut self.cured } else { &mut self.discarded }.insert(id);
        is_curable
    }

    pub fn begin_purge(&mut self) {
        self.purges_until = Duration::MAX;
        let waiting = self.promises.iter_mut().filter(|(id, _)| !self.applied.contains(id));
        waiting.for_each(|(_, promise)| promise.may_be_purged = true);
    }

    pub fn end_purge(&mut self) {
        self.purges_until = trace::now() + PURGE_LINGERS;
    }

    /// A message that nothing but another key's sickness can have kept from its effect.
    pub fn healthy_straggler(&self, dead_letters: &BTreeMap<i64, String>) -> Option<i64> {
        let is_owed = |promise: &Promise| {
            let Promise { fate, is_bad, is_sickly, may_be_purged, .. } = *promise;
            fate == Fate::Committed && !is_bad && !is_sickly && !may_be_purged
        };
        let owed = self.promises.iter().filter(|(_, promise)| is_owed(promise));
        owed.map(|(&id, _)| id)
            .find(|id| !self.applied.contains(id) && !dead_letters.contains_key(id))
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

    /// `dead_letters` has the reason of each.
    pub fn check(
        &self,
        parked_rows: &[i64],
        dead_letters: &BTreeMap<i64, String>,
        is_ordered: bool,
    ) -> Result<(), String> {
        let unrun = dead_letters.keys().copied().find(|id| !self.started.contains(id));
        if let Some(id) = unrun.or(self.parked_without_a_run) {
            return Err(format!("{id} is parked, and never ran"));
        }
        let mut history = History { effects: self.effects.clone(), ..History::default() };
        for (&id, promise) in &self.promises {
            let reason = dead_letters.get(&id);
            // A handler that is frozen or slow can run out of time.
            let took_too_long = reason.is_some_and(|reason| {
                reason.contains("timed out") || reason.contains("ack timeout")
            });
            let is_excused = promise.may_be_purged || took_too_long;
            let is_certain = promise.fate == Fate::Committed && !is_excused;
            let is_parked =
                reason.is_some() || parked_rows.contains(&id) || self.discarded.contains(&id);
            match (promise.is_bad, is_parked) {
                (true, false) if is_certain => return Err(format!("the bad {id} is not parked")),
                (false, true) if !took_too_long => {
                    return Err(format!("the good {id} is parked: {reason:?}"));
                }
                _ => {}
            }
            let has_come_true = promise.fate != Fate::RolledBack && self.applied.contains(&id);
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
            promise.is_sickly = SICKLY_KEYS.contains(&&*key.to_string());
            entry(id).to(EXCHANGE, if kind < 10 { CURABLE } else { route }).ordering_key(key)
        }
    }
}
