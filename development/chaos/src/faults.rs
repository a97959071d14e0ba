//! What goes wrong, and how it is put right.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::Plan;
use crate::world::{EXCHANGE, QUEUE, Role, World};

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
    DeletedQueue,
    FullQueue,
    LeaderLost,
    RedisFailover,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Broker,
    Database,
    Redis,
}

/// Every kind comes once before any comes again. Processes are killed in the first half only, so
/// that the second half can show a leak.
pub fn schedule(plan: &Plan, random: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let mut kinds: Vec<_> = [Role::Relay, Role::Consumer]
        .into_iter()
        .flat_map(|role| [Kill(role), Freeze(role)])
        .collect();
    if plan.cluster {
        kinds.extend([LeaderLost, LeaderLost, RedisFailover, CutLink(Target::Broker)]);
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
    faults
}

impl Fault {
    pub fn replaces_a_process(&self) -> bool {
        matches!(self, Self::Kill(_))
    }

    /// Returns when the fault is over. It lasts for `length`, and for as long as its steps take.
    pub async fn strike(self, world: &mut World, length: Duration) -> Result<()> {
        match self {
            Self::Kill(role) => {
                let index = world.active(role).await;
                world.members[index].process.end(Signal::SIGKILL).await;
                world.members[index].start_again();
            }
            Self::Freeze(role) => {
                // Long enough for the other process to take over.
                let process = &world.members[world.active(role).await].process;
                process.signal(Signal::SIGSTOP);
                sleep(length + seconds(if role == Role::Relay { 2 } else { 5 })).await;
                process.signal(Signal::SIGCONT);
            }
            Self::Restart(target) | Self::Crash(target) => {
                let server = take_down(world, target, 0, self == Self::Crash(target)).await;
                sleep(length).await;
                server.start().await;
            }
            Self::CutLink(target) => disturb(world, target, Link::Cut, length).await,
            Self::SlowLink(target) => disturb(world, target, Link::Open(millis(200)), length).await,
            Self::SilentLink(target) => disturb(world, target, Link::Swallowing, length).await,
            Self::MemoryAlarm => {
                world.machines.brokers[0].memory_alarm(true).await;
                sleep(length).await;
                world.machines.brokers[0].memory_alarm(false).await;
            }
            Self::DeletedQueue => delete_queue(world, length).await?,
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
            Self::LeaderLost => {
                let leader = world.machines.leader_of(QUEUE).await?;
                take_down(world, Target::Broker, leader, true).await;
                until_effects_go_on(world).await;
                world.machines.brokers[leader].start().await;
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

async fn take_down(world: &mut World, target: Target, index: usize, crash: bool) -> &mut Server {
    let machines = &world.machines;
    world.keep_log(match target {
        Target::Broker => &machines.brokers[index],
        Target::Database => &machines.database,
        Target::Redis => &machines.redises[index],
    });
    let server = match target {
        Target::Broker => &mut world.machines.brokers[index],
        Target::Database => &mut world.machines.database,
        Target::Redis => &mut world.machines.redises[index],
    };
    if crash {
        server.kill().await
    } else {
        server.stop().await
    }
    server
}

async fn disturb(world: &World, target: Target, link: Link, length: Duration) {
    let proxies = if target == Target::Broker {
        &world.to_brokers[..]
    } else {
        std::slice::from_ref(&world.to_database)
    };
    proxies.iter().for_each(|proxy| proxy.set(link));
    sleep(length).await;
    proxies.iter().for_each(Proxy::restore);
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
async fn delete_queue(world: &World, length: Duration) -> Result<()> {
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
    sleep(length).await;
    world.declare().await
}
