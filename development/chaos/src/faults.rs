//! What goes wrong, and how it is put right.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use surehop_migrations::Database;
use surehop_migrations::internal::Statement;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::servers::Machines;
use crate::world::{EXCHANGE, QUEUE, Role, World, keep_log};
use crate::{Plan, Source, disk};

/// RabbitMQ calls its disk full at 50 MB.
const BELOW_BROKERS_LIMIT: u64 = 30 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Kill(Role),
    Freeze(Role),
    Restart(Target),
    Crash(Target),
    CutLink(Target),
    SlowLink(Target),
    SilentLink(Target),
    MemoryAlarm,
    FullDisk(Target),
    DeletedQueue,
    FullQueue,
    LeaderLost,
    ConsumersNodeLost,
    RedisFailover,
    PostgresFailover,
}

/// A fault, and another that strikes while it lasts.
#[derive(Debug, Clone, Copy)]
pub struct Blow {
    pub fault: Fault,
    pub meanwhile: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Broker,
    Database,
    Redis,
}

/// Every kind comes once before any comes again. Processes are killed in the first half only, so
/// that the second half can show a leak.
pub fn schedule(plan: &Plan, has_failover_slots: bool, random: &mut Rng) -> Vec<Blow> {
    use Fault::*;
    let mut kinds: Vec<_> = [Role::Relay, Role::Consumer]
        .into_iter()
        .flat_map(|role| [Kill(role), Freeze(role)])
        .collect();
    if plan.cluster {
        kinds.extend([LeaderLost, ConsumersNodeLost, RedisFailover, CutLink(Target::Broker)]);
    } else {
        for target in [Target::Broker, Target::Database] {
            kinds
                .extend([Restart, Crash, CutLink, SlowLink, SilentLink].map(|fault| fault(target)));
        }
        kinds.extend([
            Restart(Target::Redis),
            Crash(Target::Redis),
            MemoryAlarm,
            DeletedQueue,
            FullQueue,
        ]);
    }
    if !plan.cluster && disk::can_fill() {
        kinds.extend([FullDisk(Target::Broker), FullDisk(Target::Database)]);
    } else if !plan.cluster {
        println!("No disk will be full, as this user may not make a mount namespace.");
    }
    // Before version 17, a failover loses the replication slot, which stops a capture.
    if plan.engine() == Engine::Postgres && (plan.source == Source::Poll || has_failover_slots) {
        kinds.push(PostgresFailover);
    }
    let count = plan.faults.map_or(kinds.len(), |count| count as usize);
    let rounds = std::iter::repeat_with(|| {
        random.shuffle(&mut kinds);
        kinds.clone()
    });
    let (kills, mut faults): (Vec<_>, Vec<_>) =
        rounds.flatten().take(count).partition(Fault::replaces_a_process);
    for kill in kills {
        faults.insert(random.usize(..=faults.len() / 3), kill);
    }
    let mut faults = faults.into_iter().peekable();
    std::iter::from_fn(|| {
        let fault = faults.next()?;
        Some(Blow { fault, meanwhile: faults.next_if(|next| next.can_strike_during(fault)) })
    })
    .collect()
}

impl Blow {
    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        std::iter::once(self.fault).chain(self.meanwhile)
    }

    /// Returns when both faults are over.
    pub async fn strike(self, world: &mut World, length: Duration) -> Result<()> {
        let Self { fault, meanwhile } = self;
        let wait = async |_: &mut World| {
            sleep(length).await;
            Ok(())
        };
        match meanwhile {
            Some(second) => {
                fault.strike(world, async |world| second.strike(world, wait).await).await
            }
            None => fault.strike(world, wait).await,
        }
    }
}

/// What a fault harms.
#[derive(PartialEq)]
enum Victim {
    Process(Role),
    Server(Target),
}

impl Fault {
    pub fn replaces_a_process(&self) -> bool {
        matches!(self, Self::Kill(_))
    }

    /// `None` for a fault that needs messages to flow, and so strikes alone.
    fn victim(self) -> Option<Victim> {
        use Fault::*;
        match self {
            Kill(role) | Freeze(role) => Some(Victim::Process(role)),
            Restart(target) | Crash(target) | FullDisk(target) => Some(Victim::Server(target)),
            CutLink(target) | SlowLink(target) | SilentLink(target) => Some(Victim::Server(target)),
            MemoryAlarm => Some(Victim::Server(Target::Broker)),
            PostgresFailover => Some(Victim::Server(Target::Database)),
            DeletedQueue | FullQueue | LeaderLost | ConsumersNodeLost | RedisFailover => None,
        }
    }

    fn can_strike_during(self, first: Self) -> bool {
        match (first.victim(), self.victim()) {
            // Only the database can say which process is the active one.
            (Some(Victim::Server(Target::Database)), Some(Victim::Process(_))) => false,
            (Some(first), Some(second)) => first != second,
            _ => false,
        }
    }

    /// Returns when the fault is over. It lasts for as long as `meanwhile` and its own steps take.
    async fn strike(
        self,
        world: &mut World,
        meanwhile: impl AsyncFnOnce(&mut World) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Kill(role) => {
                let index = world.active(role).await;
                world.members[index].process.end(Signal::SIGKILL).await;
                meanwhile(world).await?;
                world.members[index].start_again();
            }
            Self::Freeze(role) => {
                let index = world.active(role).await;
                world.members[index].process.signal(Signal::SIGSTOP);
                // Long enough for the other process to take over.
                sleep(seconds(if role == Role::Relay { 2 } else { 5 })).await;
                meanwhile(world).await?;
                world.members[index].process.signal(Signal::SIGCONT);
            }
            Self::Restart(target) | Self::Crash(target) => {
                take_down(world, target, 0, self == Self::Crash(target)).await;
                meanwhile(world).await?;
                server(world, target, 0).start().await;
            }
            Self::CutLink(target) => disturb(world, target, Link::Cut, meanwhile).await?,
            Self::SlowLink(target) => {
                disturb(world, target, Link::Open(millis(200)), meanwhile).await?
            }
            Self::SilentLink(target) => disturb(world, target, Link::Swallowing, meanwhile).await?,
            Self::PostgresFailover => fail_over(world, meanwhile).await?,
            Self::MemoryAlarm => {
                world.machines.brokers[0].memory_alarm(true).await;
                meanwhile(world).await?;
                world.machines.brokers[0].memory_alarm(false).await;
            }
            Self::FullDisk(target) => fill_disk(world, target, meanwhile).await?,
            Self::DeletedQueue => delete_queue(world, meanwhile).await?,
            Self::FullQueue => {
                let broker = &world.machines.brokers[0];
                broker
                    .rabbitmqctl(&[
                        "set_policy",
                        "full",
                        &format!("^{QUEUE}$"),
                        r#"{"max-length": 50}"#,
                    ])
                    .await;
                let consumers =
                    || world.members.iter().filter(|member| member.role == Role::Consumer);
                consumers().for_each(|consumer| consumer.process.signal(Signal::SIGSTOP));
                let refused = async || world.database.count("state = 'deferred'").await > 0;
                eventually("the queue refuses rows", refused).await;
                consumers().for_each(|consumer| consumer.process.signal(Signal::SIGCONT));
                broker.rabbitmqctl(&["clear_policy", "full"]).await;
            }
            Self::LeaderLost | Self::ConsumersNodeLost => {
                let node = match self {
                    Self::LeaderLost => world.machines.leader_of(QUEUE).await?,
                    _ => world.machines.node_that_consumes(QUEUE).await?,
                };
                take_down(world, Target::Broker, node, true).await;
                until_effects_go_on(world).await;
                world.machines.brokers[node].start().await;
            }
            Self::RedisFailover => {
                world.machines.until_redis_can_fail_over().await;
                let primary = world.machines.redis_primary().await?;
                take_down(world, Target::Redis, primary, true).await;
                until_effects_go_on(world).await;
                world.machines.redises[primary].start().await;
            }
        }
        Ok(())
    }
}

fn server(world: &mut World, target: Target, index: usize) -> &mut Server {
    match target {
        Target::Broker => &mut world.machines.brokers[index],
        Target::Database => &mut world.machines.database,
        Target::Redis => &mut world.machines.redises[index],
    }
}

async fn take_down(world: &mut World, target: Target, index: usize, crash: bool) {
    let logs = world.logs.clone();
    let server = server(world, target, index);
    keep_log(&logs, server);
    if crash { server.kill().await } else { server.stop().await }
}

async fn disturb(
    world: &mut World,
    target: Target,
    link: Link,
    meanwhile: impl AsyncFnOnce(&mut World) -> Result<()>,
) -> Result<()> {
    let set = |world: &World, link| match target {
        Target::Broker => world.to_brokers.iter().for_each(|proxy| proxy.set(link)),
        _ => world.to_database.set(link),
    };
    set(world, link);
    meanwhile(world).await?;
    set(world, Link::Open(Duration::ZERO));
    Ok(())
}

/// A server may die of it, or stay broken, so it is started again once it has room.
async fn fill_disk(
    world: &mut World,
    target: Target,
    meanwhile: impl AsyncFnOnce(&mut World) -> Result<()>,
) -> Result<()> {
    fn disk(world: &World, target: Target) -> &disk::Disk {
        if target == Target::Broker {
            &world.machines.broker_disk
        } else {
            &world.machines.database_disk
        }
    }
    if target == Target::Broker && !world.fills_last_byte {
        disk(world, target).fill(BELOW_BROKERS_LIMIT).await?;
        let alarms = async || {
            world.machines.brokers[0].rabbitmqctl(&["eval", "rabbit_alarm:get_alarms()."]).await
        };
        eventually("the broker has a disk alarm", async || alarms().await.contains("disk")).await;
    } else {
        disk(world, target).fill(0).await?;
    }
    sleep(seconds(3)).await;
    meanwhile(world).await?;
    disk(world, target).free().await?;
    take_down(world, target, 0, true).await;
    server(world, target, 0).start().await;
    Ok(())
}

/// The standby is synchronous. The ledger is in the same database, so it could not tell what a
/// failover that loses commits had cost.
async fn fail_over(
    world: &mut World,
    meanwhile: impl AsyncFnOnce(&mut World) -> Result<()>,
) -> Result<()> {
    let Machines { database_disk, database: primary, .. } = &world.machines;
    let mut standby = database_disk.servers.start_standby(primary).await;
    if world.captures {
        copy_slot(world, &mut standby).await?;
    }
    world.database.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    world.database.execute("SELECT pg_reload_conf()").await;
    let in_step = "SELECT COUNT(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("the standby is in step", async || world.database.integers(in_step).await == [1])
        .await;
    // What the standby has now includes each commit from before it became synchronous.
    world.database.execute("CREATE TABLE in_step (); DROP TABLE in_step").await;

    take_down(world, Target::Database, 0, true).await;
    meanwhile(world).await?;
    let promote = Statement::once("SELECT pg_promote()");
    Database::from_url(&standby.url())?.session().execute(promote).await?;
    world.to_database.redirect(&standby.url());
    world.database_address.redirect(&standby.url());
    world.machines.database = standby;
    Ok(())
}

/// Sets both servers up as the manual says for a capture's failover.
async fn copy_slot(world: &World, standby: &mut Server) -> Result<()> {
    let (primary, port) = (&world.database, world.machines.database.port);
    primary.execute("SELECT pg_create_physical_replication_slot('standby', true)").await;
    let mut replica = Database::from_url(&standby.url())?.session();
    let source =
        format!("primary_conninfo = 'host=127.0.0.1 port={port} user=postgres dbname=postgres'");
    for setting in [&*source, "primary_slot_name = 'standby'", "sync_replication_slots = on"] {
        let set = Statement::once(format!("ALTER SYSTEM SET {setting}"));
        eventually("the standby takes it", async || replica.execute(set.clone()).await.is_ok())
            .await;
    }
    standby.stop().await;
    standby.start().await;
    primary.execute("ALTER SYSTEM SET synchronized_standby_slots = 'standby'").await;
    eventually("the standby has the slot", async || {
        primary.execute("SELECT pg_log_standby_snapshot()").await;
        let copied = "SELECT 1::bigint FROM pg_replication_slots WHERE synced AND NOT temporary";
        replica.integer(Statement::once(copied)).await.is_ok_and(|found| found.is_some())
    })
    .await;
    Ok(())
}

async fn last_effect(world: &World) -> Vec<i64> {
    world.database.integers("SELECT MAX(place) FROM effects").await
}

/// Shows that the others carry on while a server stays down.
async fn until_effects_go_on(world: &World) {
    let down_since = Instant::now();
    let id_then = world.database.integers("SELECT MAX(first_id) FROM commits").await[0] + 100;
    let carried_on = async || {
        !world
            .database
            .integers(&format!("SELECT MAX(id) FROM effects WHERE id > {id_then}"))
            .await
            .is_empty()
    };
    eventually("new messages have their effects with the server down", carried_on).await;
    println!("    going on without the server after {:.1} s", down_since.elapsed().as_secs_f64());
}

/// Deleting a queue destroys what it holds, which nothing can make good. So the queue first loses
/// its binding, and is deleted once it has run dry.
async fn delete_queue(
    world: &mut World,
    meanwhile: impl AsyncFnOnce(&mut World) -> Result<()>,
) -> Result<()> {
    let sandbox = world.sandbox().await;
    let channel = sandbox.channel().await;
    eventually("the queue has run dry", async || {
        // Each time, as a consumer that connects binds it again.
        let unbound = channel
            .queue_unbind(QUEUE.into(), EXCHANGE.into(), "#".into(), Default::default())
            .await;
        let before = last_effect(world).await;
        sleep(seconds(3)).await;
        unbound.is_ok() && sandbox.depth(QUEUE).await == 0 && last_effect(world).await == before
    })
    .await;
    sandbox.delete_queue(QUEUE).await;
    meanwhile(world).await?;
    world.declare().await
}
