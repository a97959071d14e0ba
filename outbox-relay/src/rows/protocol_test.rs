//! Explores every interleaving of two relays that lease, read, send, mark and delete one key's rows.
//!
//! Each relay has the real sequencer. The cycle's statements are single steps here, and any other step
//! may come between two of them. No clock is trusted: a relay may take the lease at any moment, and
//! the other goes on until it finds out.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model, Property};
use surehop_core::{Backoff, Message};

use crate::rows::State;
use crate::rows::sequencer::*;

const KEY: Key = 1;

/// The bounds of the search.
struct Protocol {
    rows: Id,
    /// How often a relay takes the lease.
    terms: u8,
    /// How many publishes fail, or lose their verdict.
    failures: u8,
}

#[derive(Debug, Clone, Hash, PartialEq)]
struct World {
    table: BTreeMap<Id, State>,
    token: u8,
    relays: [Option<Term>; 2],
    /// The rows in the order of their first arrival at the broker.
    arrived: Vec<Id>,
    has_duplicate: bool,
    has_panicked: bool,
    failures: u8,
}

#[derive(Debug, Clone, Hash, PartialEq)]
struct Term {
    token: u8,
    sequencer: Snapshot,
    /// New rows that were listed, and are not yet loaded.
    upcoming: Vec<Id>,
    cycle: Cycle,
    /// One key has one publish at a time. With it comes its verdict, once the broker has judged it.
    publish: Option<(Id, Option<Verdict>)>,
}

/// The statement whose result the cycle has, and has not yet acted on.
#[derive(Debug, Clone, Hash, PartialEq)]
enum Cycle {
    Between,
    Wrote(Vec<(Id, Mark)>),
    ListedAside { limit: usize, rows: Vec<(Id, bool)> },
    Chose(Id, Origin),
    Loaded(Id),
    Ready { id: Id, origin: Origin, has_rows_aside: bool },
}

#[derive(Debug, Clone, Copy, Hash, PartialEq)]
enum Verdict {
    Confirmed,
    /// It arrived, and the relay never learns that.
    Lost,
    Returned,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    TakeLease,
    /// The relay stops, crashes, or finds that its lease is gone.
    EndTerm,
    WriteMarks,
    ListNew,
    LoadNew,
    ListBehind,
    ListRetries,
    Sweep,
    /// The cycle goes on from its last statement.
    GoOn,
    Publish,
    Judge(Verdict),
    Settle,
    Delete,
    ForgetDeleted,
}

/// A sequencer that can be compared, by all that it prints of itself.
#[derive(Debug, Clone)]
struct Snapshot {
    sequencer: Arc<Sequencer>,
    digest: u64,
}

impl Snapshot {
    fn of(sequencer: Sequencer) -> Self {
        let mut digest = std::hash::DefaultHasher::new();
        format!("{sequencer:?}").hash(&mut digest);
        Self { sequencer: Arc::new(sequencer), digest: digest.finish() }
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Sequencer) -> T) -> T {
        let mut sequencer = Sequencer::clone(self);
        let result = change(&mut sequencer);
        *self = Self::of(sequencer);
        result
    }
}

impl std::ops::Deref for Snapshot {
    type Target = Sequencer;

    fn deref(&self) -> &Sequencer {
        &self.sequencer
    }
}

impl Hash for Snapshot {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.digest.hash(hasher);
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

fn loaded(id: Id) -> Loaded {
    Loaded {
        id,
        fingerprint: Fingerprint::Number(0),
        bytes: 0,
        attempts: 0,
        key: Some(KEY),
        route: 1,
        destination: 1,
        queue: Queue::Unlimited,
        content: Ok(Message::with_id(String::new(), "".into())),
        packed_headers: None,
    }
}

impl Term {
    fn next_steps(&self) -> Vec<Step> {
        use Step::*;
        let mut steps = vec![EndTerm];
        match self.publish {
            None if self.sequencer.sendable(Queue::Unlimited) == 0 => {}
            None => steps.push(Publish),
            Some((_, None)) => {
                steps.extend([Verdict::Confirmed, Verdict::Lost, Verdict::Returned].map(Judge))
            }
            Some((_, Some(_))) => steps.push(Settle),
        }
        let has_sent = !self.sequencer.sent().is_empty();
        steps.extend(has_sent.then_some(Delete));
        if self.cycle == Cycle::Between {
            steps.extend([WriteMarks, ListBehind, ListRetries, Sweep]);
            steps.push(if self.upcoming.is_empty() { ListNew } else { LoadNew });
            steps.extend(has_sent.then_some(ForgetDeleted));
        } else {
            steps.push(GoOn);
        }
        steps
    }
}

impl World {
    fn rows(&self, keep: impl Fn(State) -> bool) -> impl Iterator<Item = (Id, State)> {
        self.table.iter().map(|(&id, &state)| (id, state)).filter(move |&(_, state)| keep(state))
    }

    fn has_rows_aside(&self) -> bool {
        self.rows(|state| state != State::Pending).next().is_some()
    }

    /// `None` if the step cannot be taken now.
    fn take_step(&mut self, mut term: Term, step: Step, most_failures: u8) -> Option<Term> {
        match (step, term.publish) {
            (Step::Publish, _) => {
                let (id, _) =
                    term.sequencer.change(|sequencer| sequencer.take(Queue::Unlimited))?;
                term.publish = Some((id, None));
            }
            (Step::Judge(verdict), Some((id, None))) => {
                self.failures += u8::from(verdict != Verdict::Confirmed);
                (self.failures <= most_failures).then_some(())?;
                if verdict != Verdict::Returned {
                    self.arrive(id);
                }
                term.publish = Some((id, Some(verdict)));
            }
            (Step::Settle, Some((id, Some(verdict)))) => {
                let outcome = match verdict {
                    Verdict::Confirmed => Outcome::Sent,
                    Verdict::Lost => Outcome::Outage,
                    Verdict::Returned => Outcome::Failed(String::new()),
                };
                term.sequencer.change(|sequencer| sequencer.settle(id, outcome));
                term.publish = None;
            }
            (Step::Delete, _) => {
                term.sequencer.sent().iter().for_each(|row| _ = self.table.remove(&row.0))
            }
            (Step::GoOn, _) => term.cycle = self.go_on(&mut term)?,
            _ => term.cycle = self.begin_statement(&mut term, step)?,
        }
        Some(term)
    }

    fn arrive(&mut self, id: Id) {
        if self.arrived.contains(&id) { self.has_duplicate = true } else { self.arrived.push(id) }
    }

    fn begin_statement(&mut self, term: &mut Term, step: Step) -> Option<Cycle> {
        let is_unknown = |id: &Id| !term.sequencer.knows(*id);
        let ids_in = |wanted| self.rows(move |state| state == wanted).map(|(id, _)| id);
        Some(match step {
            // With another token the statement changes nothing, and the store reports that.
            Step::WriteMarks if term.token == self.token => {
                let marks = Some(term.sequencer.unwritten()).filter(|marks| !marks.is_empty())?;
                for (id, mark) in &marks {
                    self.table.entry(*id).and_modify(|state| *state = mark.state);
                }
                Cycle::Wrote(marks)
            }
            Step::ListNew => {
                term.upcoming = ids_in(State::Pending).filter(is_unknown).collect();
                Cycle::Between
            }
            Step::LoadNew => {
                let id = term.upcoming.remove(0);
                if self.table.contains_key(&id) { Cycle::Loaded(id) } else { Cycle::Between }
            }
            Step::ListBehind => {
                let (_, limit) = term.sequencer.keys_to_refill().pop()?;
                let aside = self.rows(|state| state != State::Pending).take(limit);
                let rows = aside.map(|(id, state)| (id, state == State::Behind)).collect();
                Cycle::ListedAside { limit, rows }
            }
            Step::ListRetries => {
                Cycle::Chose(ids_in(State::Retrying).find(is_unknown)?, Origin::Retrying)
            }
            Step::Sweep => {
                ids_in(State::Behind).next()?;
                term.sequencer.change(|sequencer| sequencer.note_aside(&[KEY]));
                Cycle::Between
            }
            Step::ForgetDeleted => {
                let sent = term.sequencer.sent();
                sent.iter().all(|(id, _)| !self.table.contains_key(id)).then_some(())?;
                term.sequencer.change(|sequencer| sequencer.deleted(sent.len()));
                Cycle::Between
            }
            _ => return None,
        })
    }

    fn go_on(&self, term: &mut Term) -> Option<Cycle> {
        let sequencer = &mut term.sequencer;
        Some(match term.cycle {
            Cycle::Between => return None,
            Cycle::Wrote(ref marks) => {
                sequencer.change(|sequencer| sequencer.written(marks));
                Cycle::Between
            }
            Cycle::ListedAside { limit, ref rows } => {
                let standing =
                    |is_behind| if is_behind { Standing::Behind } else { Standing::Blocking };
                let listed: Vec<_> = rows
                    .iter()
                    .map(|&(id, is_behind)| (Listed { id, bytes: 0 }, standing(is_behind)))
                    .collect();
                let mut chosen = Vec::new();
                sequencer
                    .change(|sequencer| sequencer.choose_behind(KEY, limit, &listed, &mut chosen));
                chosen.first().map_or(Cycle::Between, |row| Cycle::Chose(row.id, Origin::Behind))
            }
            Cycle::Chose(id, _) if !self.table.contains_key(&id) => Cycle::Between,
            Cycle::Chose(id, origin) => Cycle::Ready { id, origin, has_rows_aside: false },
            Cycle::Loaded(id) => {
                let must_ask = !sequencer.unfamiliar_keys(&[loaded(id)]).is_empty();
                Cycle::Ready {
                    id,
                    origin: Origin::New,
                    has_rows_aside: must_ask && self.has_rows_aside(),
                }
            }
            Cycle::Ready { id, origin, has_rows_aside } => {
                sequencer.change(|sequencer| {
                    sequencer.note_aside(if has_rows_aside { &[KEY] } else { &[] });
                    sequencer.admit(loaded(id), origin);
                });
                Cycle::Between
            }
        })
    }
}

impl Model for Protocol {
    type State = World;
    /// Which relay, and what it does.
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<World> {
        vec![World {
            table: (1..=self.rows).map(|id| (id, State::Pending)).collect(),
            token: 0,
            relays: [None, None],
            arrived: Vec::new(),
            has_duplicate: false,
            has_panicked: false,
            failures: 0,
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<(usize, Step)>) {
        for (relay, term) in world.relays.iter().enumerate() {
            // The two are alike, so it is enough that they take turns.
            let may_take = world.token < self.terms && usize::from(world.token % 2) == relay;
            let steps = match term {
                Some(term) => term.next_steps(),
                None => Vec::from_iter(may_take.then_some(Step::TakeLease)),
            };
            actions.extend(steps.into_iter().map(|step| (relay, step)));
        }
    }

    fn next_state(&self, world: &World, (relay, step): (usize, Step)) -> Option<World> {
        let mut world = world.clone();
        world.relays[relay] = match (step, world.relays[relay].take()) {
            (_, None) => {
                world.token += 1;
                let policy =
                    Policy { page: 1, ..Policy::new(9, Backoff::fixed(Duration::ZERO), 9, 0) };
                let sequencer = Snapshot::of(Sequencer::new(policy));
                let (token, cycle) = (world.token, Cycle::Between);
                Some(Term { token, sequencer, upcoming: Vec::new(), cycle, publish: None })
            }
            (Step::EndTerm, Some(_)) => None,

            (_, Some(term)) => {
                match catch_unwind(AssertUnwindSafe(|| world.take_step(term, step, self.failures)))
                {
                    Ok(term) => Some(term?),
                    // As a property, it comes with the steps that lead to it.
                    Err(_) => {
                        world.has_panicked = true;
                        None
                    }
                }
            }
        };
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(
                "a row is deleted only once it has arrived",
                |bounds: &Self, world: &World| {
                    (1..=bounds.rows)
                        .all(|id| world.table.contains_key(&id) || world.arrived.contains(&id))
                },
            ),
            Property::always("no sequencer panics", |_, world: &World| !world.has_panicked),
            Property::always("rows first arrive in their order", |_, world: &World| {
                world.arrived.iter().copied().eq(1..=world.arrived.len() as Id)
            }),
            // Without these, a model in which nothing can happen would pass.
            Property::sometimes(
                "all is sent after a duplicate and a takeover",
                |bounds: &Self, world: &World| {
                    world.table.is_empty() && world.has_duplicate && world.token == bounds.terms
                },
            ),
            Property::sometimes(
                "two relays send at once while a row is behind",
                |_, world: &World| {
                    let is_sending = |term: &Option<Term>| {
                        term.as_ref().is_some_and(|term| term.publish.is_some())
                    };
                    world.relays.iter().all(is_sending)
                        && world.table.values().any(|&state| state == State::Behind)
                },
            ),
        ]
    }
}

#[test]
fn two_relays_lose_and_reorder_nothing_in_any_interleaving() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let checker = Protocol { rows: 2, terms: 2, failures: 1 }.checker().threads(threads);
    let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}
