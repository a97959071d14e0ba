//! Runs the real relay, producer and consumers through seeded faults, in virtual time.
//!
//! Each `process` has a runtime of its own. The `world` lets each run for a moment, and then moves
//! some of what they have sent over the `network`: to the broker in memory, or to the `database`.
//! `faults` strike between two such rounds, and so at any await. The `workload` keeps the ledger
//! that is checked at the end. Start it with `./dev simulate`.

mod database;
mod faults;
mod network;
mod operator;
mod process;
mod programs;
#[path = "../../../examples/src/bin/order-saga/saga.rs"]
mod saga;
mod settings;
mod shop;
mod trace;
mod transaction;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clap::Parser;

use world::Outcome;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One seed in so many runs twice, and both runs must be the same in every step.
const REPLAY_EVERY: u64 = 50;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// A seed takes milliseconds, unless a task spins without ever waiting.
const LONGEST_SEED: Duration = Duration::from_secs(60);

/// Runs the whole path through seeded faults, in virtual time.
#[derive(Parser, Debug, Clone, Copy)]
#[command(name = "./dev simulate")]
struct Plan {
    /// How many seeds [default: a minute's worth]
    seeds: Option<u64>,
    /// The first seed [default: random]
    #[arg(long)]
    from: Option<u64>,
    /// Run this one seed, and print each of its steps
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
}

enum Report {
    Began(u64),
    Ended(u64, Outcome),
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    failed: u64,
    messages: usize,
    faults: usize,
    duplicates: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn main() -> ExitCode {
    let plan = Plan::parse();
    if !cfg!(tokio_unstable) {
        eprintln!("Only ./dev simulate builds this so that a seed can be replayed.");
        return ExitCode::FAILURE;
    }
    trace::catch_panics();
    if let Some(seed) = plan.replay {
        trace::print_steps();
        let failure = world::run(seed).failure;
        println!("seed {seed}: {}", failure.as_deref().unwrap_or("the promise was kept"));
        return ExitCode::from(u8::from(failure.is_some()));
    }
    let (first, start) = (plan.from.unwrap_or_else(|| fastrand::u32(..).into()), Instant::now());
    let Totals { seeds, failed, messages, faults, duplicates } = collect(plan, spread(plan, first));
    println!(
        "{seeds} seeds from {first} in {:.0?}: {messages} messages, {faults} faults, \
         {duplicates} duplicates that the inbox stopped, {failed} seeds failed",
        start.elapsed()
    );
    ExitCode::from(u8::from(failed > 0))
}

/// Runs seeds on every core.
fn spread(plan: Plan, first: u64) -> mpsc::Receiver<Report> {
    let (begun, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let (reports, received) = mpsc::sync_channel(64);
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
        let (begun, reports) = (begun.clone(), reports.clone());
        std::thread::spawn(move || {
            loop {
                let index = begun.fetch_add(1, Relaxed);
                if plan.seeds.map_or(start.elapsed() > DEFAULT_TIME, |seeds| index >= seeds) {
                    return Ok::<_, mpsc::SendError<_>>(());
                }
                let seed = first.wrapping_add(index);
                reports.send(Report::Began(seed))?;
                reports.send(Report::Ended(seed, run_and_compare(seed)))?;
            }
        });
    }
    received
}

fn run_and_compare(seed: u64) -> Outcome {
    let mut outcome = world::run(seed);
    if seed.is_multiple_of(REPLAY_EVERY) && world::run(seed).digest != outcome.digest {
        outcome.failure.get_or_insert("a second run took other steps".into());
    }
    outcome
}

fn collect(plan: Plan, reports: mpsc::Receiver<Report>) -> Totals {
    let (mut totals, mut running) = (Totals::default(), BTreeMap::new());
    while totals.failed == 0 || plan.keep_going {
        match reports.recv_timeout(Duration::from_secs(1)) {
            Ok(Report::Began(seed)) => drop(running.insert(seed, Instant::now())),
            Ok(Report::Ended(seed, outcome)) => {
                running.remove(&seed);
                totals.add(seed, outcome);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                running.keys().for_each(|seed| println!("seed {seed}: its set-up has panicked"));
                totals.failed += running.len() as u64;
                break;
            }
        }
        if let Some((seed, _)) = running.iter().find(|(_, began)| began.elapsed() > LONGEST_SEED) {
            println!("seed {seed}: a task spins");
            totals.failed += 1;
            break;
        }
    }
    totals
}

impl Totals {
    fn add(&mut self, seed: u64, outcome: Outcome) {
        self.seeds += 1;
        self.messages += outcome.messages;
        self.faults += outcome.faults;
        self.duplicates += outcome.duplicates;
        if let Some(failure) = outcome.failure {
            self.failed += 1;
            println!("seed {seed}: {failure}\n  see it with: ./dev simulate --replay {seed}");
        }
    }
}
