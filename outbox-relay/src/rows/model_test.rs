//! Runs the real cycle and sequencer against a model of the table and the broker, in seeded random
//! interleavings with late commits, timers, every kind of verdict, lost replies and crashes.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use surehop_core::{Backoff, InvalidMessage, Message};
use surehop_migrations::DatabaseError;
use tokio::time::Instant;

use crate::rows::State;
use crate::rows::cycle::Cycle;
use crate::rows::sequencer::*;
use crate::rows::store::{Eraser, Outlook, Store};

const MAX_ATTEMPTS: u32 = 3;
const STUCK_KEY: Key = 1;
const FULL_ROUTES: [DestinationId; 2] = [1, 2];
/// One limit covers these routes, a full one among them.
const LIMITED_ROUTES: [DestinationId; 2] = [2, 3];
const LIMITED_EXCHANGE: DestinationId = 100;

type Result<T> = std::result::Result<T, DatabaseError>;

#[derive(Clone)]
struct Stored {
    loaded: Loaded,
    mark: Option<Mark>,
    due: Option<Instant>,
    /// The rows of its key that must be delivered or discarded before it.
    after: Vec<Id>,
}

impl Stored {
    fn state(&self) -> State {
        self.mark.as_ref().map_or(State::Pending, |mark| mark.state)
    }

    fn listed(&self) -> Listed {
        Listed { id: self.loaded.id, bytes: self.loaded.bytes }
    }
}

struct World {
    rng: Rng,
    sequencer: SharedSequencer,
    table: BTreeMap<Id, Stored>,
    open_transactions: Vec<Vec<Stored>>,
    written: Vec<Stored>,
    /// When each waiting timer is due.
    timers: Vec<Instant>,
    /// As on PostgreSQL: a pending row is listed once, and then not again until `start_over`.
    lists_once: bool,
    listed: HashSet<Id>,
    /// Whether a write has lost its connection in this turn.
    link_is_lost: bool,
    in_flight: Vec<Id>,
    /// Delivered, or discarded by the operator.
    done: HashSet<Id>,
    own_failures: HashMap<Id, u32>,
    faults: bool,
    /// While set, one key always fails and the full routes always refuse.
    stuck: bool,
}

fn sequencer(rng: &mut Rng) -> SharedSequencer {
    SharedSequencer::new(Sequencer::new(Policy {
        max_attempts: MAX_ATTEMPTS,
        backoff: Backoff::fixed(Duration::from_millis(rng.u64(..200))),
        max_in_flight: rng.usize(1..20),
        limits: 1,
        least_weight: 10,
        capacity: rng.usize(100..400),
        lane_capacity: rng.usize(10..60),
        page: rng.usize(1..8),
        max_throttled: rng.usize(1..4),
    }))
}

impl World {
    fn new_rows(&mut self, count: usize) -> Vec<Stored> {
        let mut rows: Vec<Stored> = Vec::new();
        for _ in 0..count {
            let id = self.written.len() as Id + 1;
            let (key, route) =
                (Some(self.rng.i64(..).rem_euclid(6)).filter(|&key| key > 0), self.rng.i64(1..8));
            let earlier = self.table.values().chain(&rows).map(|row| &row.loaded);
            let after =
                earlier.filter(|row| key.is_some() && row.key == key).map(|row| row.id).collect();
            let limited = LIMITED_ROUTES.contains(&route);
            let (destination, queue) = if limited {
                (LIMITED_EXCHANGE, Queue::Limited(0))
            } else {
                (route, Queue::Unlimited)
            };
            let content = if self.rng.u8(..40) == 0 {
                Err(InvalidMessage::new("body", "malformed"))
            } else {
                Ok(Message::bytes(""))
            };
            let bytes = [1, 1, 1, 25, 150][self.rng.usize(..5)];
            let loaded = Loaded {
                id,
                fingerprint: Fingerprint::Number(id),
                bytes,
                attempts: 0,
                key,
                route,
                destination,
                queue,
                content,
                packed_headers: None,
            };
            rows.push(Stored { loaded, mark: None, due: None, after });
            self.written.extend(rows.last().cloned());
        }
        rows
    }

    fn begin(&mut self) {
        let count = self.rng.usize(1..6);
        let rows = self.new_rows(count);
        self.open_transactions.push(rows);
    }

    fn set_timers(&mut self) {
        let due = Instant::now() + Duration::from_millis(self.rng.u64(1..2000));
        self.timers.extend(vec![due; self.rng.usize(1..5)]);
    }

    /// Turns at most two due timers into new rows.
    fn take_timers(&mut self) -> bool {
        self.timers.sort();
        let count = self.timers.partition_point(|&due| due <= Instant::now()).min(2);
        self.timers.drain(..count);
        let rows = self.new_rows(count);
        self.table.extend(rows.into_iter().map(|row| (row.loaded.id, row)));
        count > 0
    }

    fn list_new(&mut self, limit: usize) -> Vec<Listed> {
        let is_spent = |row: &Stored| self.lists_once && self.listed.contains(&row.loaded.id);
        let rows = self.listing(limit, |row| row.mark.is_none() && !is_spent(row));
        self.listed.extend(rows.iter().map(|row| row.id));
        rows
    }

    /// After a failover, a row can have the id of a sent one, and so be taken for known.
    fn pass_over_a_row(&mut self) -> bool {
        let mut keyless = self.table.values().filter(|row| row.loaded.key.is_none());
        keyless.any(|row| self.listed.insert(row.loaded.id))
    }

    fn commit(&mut self) {
        if !self.open_transactions.is_empty() {
            let rows =
                self.open_transactions.swap_remove(self.rng.usize(..self.open_transactions.len()));
            self.table.extend(rows.into_iter().map(|row| (row.loaded.id, row)));
        }
    }

    fn publish(&mut self, queue: Queue) {
        let Some((id, _)) = self.sequencer.lock().take(queue) else { return };
        let row = &self.written[id as usize - 1];
        assert!(row.after.iter().all(|earlier| self.done.contains(earlier)), "row {id} overtook");
        let same_key = |other: &Id| self.written[*other as usize - 1].loaded.key == row.loaded.key;
        assert!(
            row.loaded.key.is_none() || !self.in_flight.iter().any(same_key),
            "two of one key in flight"
        );
        self.in_flight.push(id);
    }

    fn judge(&mut self) {
        if self.in_flight.is_empty() {
            return;
        }
        let id = self.in_flight.swap_remove(self.rng.usize(..self.in_flight.len()));
        let row = &self.written[id as usize - 1].loaded;
        let outcome = match self.rng.u8(..12) {
            _ if self.stuck && row.key == Some(STUCK_KEY) => Outcome::Failed("stuck".into()),
            _ if self.stuck && FULL_ROUTES.contains(&row.route) => Outcome::Refused,
            0 if self.faults => Outcome::Failed("no route".into()),
            1 if self.faults => Outcome::Refused,
            2 if self.faults => Outcome::Outage,
            _ => Outcome::Sent,
        };
        match outcome {
            Outcome::Sent => drop(self.done.insert(id)),
            Outcome::Failed(_) => *self.own_failures.entry(id).or_default() += 1,
            _ => {}
        }
        self.sequencer.lock().settle(id, outcome);
    }

    fn operate(&mut self, spare_the_stuck: bool) {
        let parked = self.table.values().filter(|row| row.state() == State::Parked);
        let mut parked = parked.filter(|row| !spare_the_stuck || row.loaded.key != Some(STUCK_KEY));
        let Some(id) = parked.next().map(|row| row.loaded.id) else { return };
        let row = self.table.get_mut(&id).unwrap();
        if row.loaded.content.is_err() || self.rng.bool() {
            self.table.remove(&id);
            self.done.insert(id);
        } else {
            row.mark.as_mut().unwrap().state = State::Retrying;
            (row.loaded.attempts, row.due) = (0, Some(Instant::now()));
        }
    }

    /// What the rest of the world does while a statement is on its way.
    fn meanwhile(&mut self) {
        for _ in 0..self.rng.usize(..6) {
            match self.rng.u8(..20) {
                0 if self.faults && self.written.len() < 150 => self.begin(),
                1 => self.commit(),
                2 if self.rng.u8(..4) == 0 => self.operate(self.stuck),
                3..=4 => self.publish(Queue::Limited(0)),
                5 if self.faults && self.written.len() < 150 && self.rng.u8(..8) == 0 => {
                    self.set_timers()
                }
                5..=12 => self.publish(Queue::Unlimited),
                _ => self.judge(),
            }
        }
    }

    fn listing(&self, limit: usize, keep: impl Fn(&Stored) -> bool) -> Vec<Listed> {
        self.table.values().filter(|row| keep(row)).map(Stored::listed).take(limit).collect()
    }

    fn mark(&mut self, id: Id, mark: &Mark) {
        let Some(row) = self.table.get_mut(&id) else { return };
        if row.loaded.content.is_ok() {
            let own_failures = self.own_failures.get(&id).copied().unwrap_or(0);
            assert!(mark.attempts <= own_failures, "row {id} was blamed for an outage or a nack");
            assert_eq!(
                mark.state == State::Parked,
                mark.attempts >= MAX_ATTEMPTS,
                "row {id}: {mark:?}"
            );
        }
        assert!(mark.state != State::Parked || mark.reason.is_some());
        row.loaded.attempts = mark.attempts;
        row.due = mark.retry_in.map(|wait| Instant::now() + wait);
        row.mark = Some(mark.clone());
    }
}

#[derive(Clone)]
struct Model(Rc<RefCell<World>>);

impl Model {
    /// A statement may fail before it runs, or run and lose its reply.
    async fn statement<T>(&self, run: impl FnOnce(&mut World) -> T) -> Result<T> {
        let travel = || async {
            tokio::task::yield_now().await;
            let mut world = self.0.borrow_mut();
            world.meanwhile();
            if world.faults && world.rng.u8(..60) == 0 {
                Err(DatabaseError::TimedOut(Duration::ZERO))
            } else {
                Ok(())
            }
        };
        travel().await?;
        let result = run(&mut self.0.borrow_mut());
        travel().await.map(|()| result)
    }
}

impl Store for Model {
    async fn look(&mut self, _: bool) -> Result<Outlook> {
        assert!(!self.0.borrow().link_is_lost, "it read on, perhaps from another server");
        self.statement(|world| {
            let time_until = |due: Instant| due - Instant::now();
            Outlook {
                next_timer: world.timers.iter().copied().min().map(time_until),
                next_retry: world.table.values().filter_map(|row| row.due).min().map(time_until),
            }
        })
        .await
    }

    async fn list_new(&mut self, limit: usize) -> Result<Vec<Listed>> {
        self.statement(|world| world.list_new(limit)).await
    }

    fn start_over(&mut self) {
        self.0.borrow_mut().listed.clear();
    }

    async fn take_timers(&mut self) -> Result<bool> {
        self.statement(World::take_timers).await
    }

    async fn list_due_retries(&mut self, limit: usize) -> Result<Vec<Listed>> {
        self.statement(|world| {
            world.listing(limit, |row| row.due.is_some_and(|due| due <= Instant::now()))
        })
        .await
    }

    async fn list_deferred(
        &mut self,
        destination: DestinationId,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        let deferred = |row: &Stored| {
            row.state() == State::Deferred
                && row.mark.as_ref().is_some_and(|mark| mark.waits_for == destination)
        };
        self.statement(|world| world.listing(limit, deferred)).await
    }

    async fn list_aside(&mut self, keys: &[(Key, usize)]) -> Result<Vec<Vec<(Listed, Standing)>>> {
        self.statement(|world| {
            let of_key = |&(key, limit): &(Key, usize)| {
                let rows =
                    world.listing(limit, |row| row.mark.is_some() && row.loaded.key == Some(key));
                let standing = |row: Listed| match world.table[&row.id].state() {
                    State::Behind => (row, Standing::Behind),
                    _ => (row, Standing::Blocking),
                };
                rows.into_iter().map(standing).collect()
            };
            keys.iter().map(of_key).collect()
        })
        .await
    }

    async fn list_waited_for(&mut self, state: State, after: i64) -> Result<Vec<i64>> {
        self.statement(|world| {
            let marks = world.table.values().filter_map(|row| row.mark.as_ref());
            let waiting = marks.filter(|mark| mark.state == state && mark.waits_for > after);
            waiting.map(|mark| mark.waits_for).min().into_iter().collect()
        })
        .await
    }

    async fn keys_with_rows_aside(&mut self, keys: &[Key]) -> Result<Vec<Key>> {
        self.statement(|world| {
            let aside = |key: &Key| {
                world.table.values().any(|row| row.mark.is_some() && row.loaded.key == Some(*key))
            };
            keys.iter().copied().filter(aside).collect()
        })
        .await
    }

    async fn load(&mut self, rows: &[Listed]) -> Result<Vec<Loaded>> {
        self.statement(|world| {
            rows.iter().filter_map(|row| Some(world.table.get(&row.id)?.loaded.clone())).collect()
        })
        .await
    }

    async fn set_aside(&mut self, marks: &[(Id, Mark)]) -> Result<()> {
        // Row by row, which is harsher than the real chunks.
        for (id, mark) in marks {
            let written = self.statement(|world| world.mark(*id, mark)).await;
            written.inspect_err(|_| self.0.borrow_mut().link_is_lost = true)?;
        }
        Ok(())
    }
}

impl Eraser for Model {
    async fn delete(&mut self, rows: &[(Id, Fingerprint)]) -> Result<bool> {
        self.statement(|world| {
            for (id, _) in rows {
                assert!(world.done.contains(id), "row {id} was deleted without a confirm");
                world.table.remove(id);
            }
            let ids_were_reused =
                world.faults && world.rng.u8(..30) == 0 && world.pass_over_a_row();
            !ids_were_reused
        })
        .await
    }
}

async fn turn(cycle: &mut Cycle<Model, Model>, model: &Model) -> Result<()> {
    model.0.borrow_mut().link_is_lost = false;
    let timers_before = model.0.borrow().timers.clone();
    let come_back_in = cycle.turn().await?.come_back_in;
    for &due in model.0.borrow().timers.iter().filter(|due| timers_before.contains(due)) {
        let is_in_time = come_back_in.is_some_and(|wait| wait <= due - Instant::now());
        assert!(is_in_time, "the relay would sleep past a timer");
    }
    Ok(())
}

async fn turn_until(
    cycle: &mut Cycle<Model, Model>,
    model: &Model,
    what: &str,
    reached: impl Fn(&World) -> bool,
) {
    for _ in 0..5000 {
        if reached(&model.0.borrow()) {
            return;
        }
        turn(cycle, model).await.unwrap();
        tokio::time::advance(Duration::from_millis(40)).await;
    }
    panic!("never reached: {what}");
}

async fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let model = Model(Rc::new(RefCell::new(World {
        rng: rng.fork(),
        sequencer: sequencer(&mut rng),
        table: BTreeMap::new(),
        open_transactions: Vec::new(),
        written: Vec::new(),
        timers: Vec::new(),
        lists_once: rng.bool(),
        listed: HashSet::new(),
        link_is_lost: false,
        in_flight: Vec::new(),
        done: HashSet::new(),
        own_failures: HashMap::new(),
        faults: true,
        stuck: rng.bool(),
    })));
    let start = || Cycle::new(model.0.borrow().sequencer.clone(), model.clone(), model.clone());
    let mut cycle = start();
    for _ in 0..120 {
        let failed = turn(&mut cycle, &model).await.is_err();
        if rng.u8(..if failed { 3 } else { 40 }) == 0 {
            let mut world = model.0.borrow_mut();
            world.sequencer = sequencer(&mut rng);
            world.in_flight.clear();
            world.listed.clear();
            drop(world);
            cycle = start();
        }
        tokio::time::advance(Duration::from_millis(rng.u64(..60))).await;
    }

    model.0.borrow_mut().faults = false;
    turn_until(&mut cycle, &model, "all that is not stuck is delivered", |world| {
        let stuck = |row: &Loaded| row.key == Some(STUCK_KEY) || FULL_ROUTES.contains(&row.route);
        let waits = |row: &Loaded| {
            world.table.values().any(|other| {
                stuck(&other.loaded)
                    && (other.loaded.id == row.id
                        || row.key.is_some() && other.loaded.key == row.key)
            })
        };
        world.open_transactions.is_empty()
            && world.timers.is_empty()
            && world.table.values().all(|row| waits(&row.loaded))
    })
    .await;

    model.0.borrow_mut().stuck = false;
    turn_until(&mut cycle, &model, "the table is empty", |world| world.table.is_empty()).await;
    let world = model.0.borrow();
    assert_eq!(world.done.len(), world.written.len());
}

#[tokio::test(start_paused = true)]
async fn order_and_blame_hold_in_any_interleaving() {
    let seeds = std::env::var("SUREHOP_TEST_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        run(seed).await;
    }
}
