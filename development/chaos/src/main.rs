//! Breaks servers, links and processes under load, and then accounts for every message.
//!
//! `writers` keep a ledger of what they commit. Two relays and three `consumer` processes carry it
//! through the `world`, in which `faults` strike alone or in pairs, beside a `trickle` of bad messages.
//! An `operator` replays the messages that hold their keys. Start it with `./dev chaos`.

mod archive;
mod consumer;
mod disk;
mod faults;
mod footprint;
mod operator;
mod report;
mod servers;
mod trickle;
mod world;
mod writers;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use surehop_testkit::{Engine, millis};
use tokio::time::{Instant, sleep};

use faults::Blow;
use footprint::Footprint;
use operator::Operator;
use report::Report;
use trickle::Trickle;
use world::World;
use writers::Writers;

/// Wide, as it is to catch a stall, and the machine may be busy.
const SLOWER_BY_AT_MOST: std::time::Duration = millis(1800);

/// Breaks servers, links and processes under load, and then accounts for every message.
#[derive(Parser, Debug, Clone)]
#[command(name = "./dev chaos")]
struct Plan {
    /// Fixes the order and length of the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, ignore_case = true, default_value = "postgres")]
    database: DatabaseKind,
    /// With `log`, changes to a captured table and a backfill are carried too
    #[arg(long, ignore_case = true, default_value = "log")]
    source: Source,
    /// How many faults [default: one of each kind]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..=2000))]
    faults: Option<u32>,
    /// Write on until at least so many messages are committed
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=20_000_000))]
    messages: u32,
    /// Messages a second
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(10..=20_000))]
    rate: u32,
    /// The consumers handle many messages in each transaction
    #[arg(long)]
    batches: bool,
    /// Fills the broker's disk past its alarm, to the last byte. That can break RabbitMQ's own queues
    #[arg(long)]
    last_byte: bool,
    /// Three RabbitMQ nodes, and Redis behind Sentinel
    #[arg(long)]
    cluster: bool,
    /// Be one of the consumer processes, and keep its notes in this file
    #[arg(long, hide = true)]
    consume: Option<std::path::PathBuf>,
}

#[derive(ValueEnum, Debug, Clone, Copy)]
enum DatabaseKind {
    Postgres,
    Mysql,
}

#[derive(ValueEnum, Debug, Clone, Copy, PartialEq)]
enum Source {
    Poll,
    Log,
}

impl Plan {
    fn engine(&self) -> Engine {
        match self.database {
            DatabaseKind::Postgres => Engine::Postgres,
            DatabaseKind::Mysql => Engine::MySql,
        }
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let plan = Plan::parse();
    if let Some(notes) = &plan.consume {
        return consumer::run(notes, plan.batches).await.map(|()| ExitCode::SUCCESS);
    }
    // This process's own connections break all the time.
    tracing_subscriber::fmt().with_env_filter("off").init();
    let seed = plan.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let logs =
        std::env::current_exe()?.with_file_name(format!("chaos-{seed}-{}", std::process::id()));
    std::fs::create_dir(&logs)?;
    println!("seed {seed}");
    // As a task, so that a panic in the test kit ends here too.
    let tasks = tokio::task::LocalSet::new();
    let outcome = tokio::select! {
        outcome = tasks.run_until(tasks.spawn_local(run(plan, seed, logs.clone()))) => outcome,
        // Dropping the run ends its processes, frozen ones too.
        () = surehop_consumer::shutdown_signal()? => Ok(Err(anyhow::anyhow!("interrupted"))),
    };
    match outcome.map_err(anyhow::Error::from).flatten() {
        Ok(()) => {
            std::fs::remove_dir_all(logs)?;
            println!("Every message is accounted for.");
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => {
            println!(
                "FAILED: {error:#}\nRepeat it with --seed {seed}. The logs are in {}",
                logs.display()
            );
            Ok(ExitCode::FAILURE)
        }
    }
}

async fn run(plan: Plan, seed: u64, logs: std::path::PathBuf) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::start(&plan, logs).await?;
    let schedule = faults::schedule(&plan, world.has_failover_slots().await, &mut random);
    if world.captures {
        archive::start_backfill(&world.database).await?;
    }
    let operator = Operator::start(&world.database).await;
    let (writers, mut report) =
        (Writers::start(&plan, &world.database, &mut random), Report::default());
    let undisturbed = writers.pace().await?;
    let (trickle, mut stalled) = (Trickle::start(&world.database).await, None);
    for (index, &blow) in schedule.iter().enumerate() {
        if stalled.is_some() {
            break;
        }
        blow.strike(&mut world, millis(random.u64(1000..5000))).await?;
        let healed = Instant::now();
        stalled = writers.until_a_new_message_has_its_effect().await.err();
        report.recovered(blow, healed.elapsed());
        world.check_processes()?;
        // From here on no process is replaced, so a leak would add up.
        if !schedule[index + 1..]
            .iter()
            .flat_map(Blow::faults)
            .any(|fault| fault.replaces_a_process())
        {
            report.footprints.push(Footprint::take(&world).await?);
        }
    }
    while stalled.is_none() && writers.committed() < plan.messages as usize {
        sleep(millis(1000)).await;
        stalled = writers.until_a_new_message_has_its_effect().await.err();
    }

    let beside_bad = if stalled.is_none() { writers.pace().await? } else { undisturbed };
    let has_backfill = world.captures && stalled.is_none();
    let backfilled =
        if has_backfill { archive::finish_backfill(&world.database).await? } else { Vec::new() };
    let history = writers.finish(backfilled).await?;
    let violations = history.violations();
    report.print(&history, &violations, world.deliveries()?);
    stalled.map_or(Ok(()), Err)?;
    ensure!(violations.is_empty(), "the promise was broken");
    println!("held keys:    {} replayed", operator.replays());
    ensure!(operator.replays() > 0, "no key was held");
    println!("bad ones:     {}, all parked", trickle.finish(&world).await?);
    println!(
        "pace:         an effect after {undisturbed:.0?} at first, and {beside_bad:.0?} beside the bad ones"
    );
    ensure!(beside_bad < undisturbed + SLOWER_BY_AT_MOST, "the bad ones hold up the good");
    footprint::check_flat(&report.footprints)
}
