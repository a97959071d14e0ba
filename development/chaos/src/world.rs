//! The processes under test, each of which reaches the broker and the database through a proxy.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use surehop_consumer::{Broker, Exchange, Queue, Topology};
use surehop_testkit::*;
use tokio::process::Command;

use crate::servers::Machines;
use crate::{Plan, Source, archive, writers};

pub const EXCHANGE: &str = "ledger";
pub const QUEUE: &str = "ledger.entries";

pub fn topology() -> Topology {
    let queue = Queue::new(QUEUE).partitions(6);
    Topology::new().exchange(Exchange::topic(EXCHANGE)).queue(queue).bind(EXCHANGE, "#", QUEUE)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Relay,
    Consumer,
}

/// A process, and how to start it again.
pub struct Member {
    pub role: Role,
    pub process: Process,
    /// Where a consumer notes its deliveries.
    pub notes: PathBuf,
    command: Command,
}

pub struct World {
    pub members: Vec<Member>,
    pub to_brokers: Vec<Proxy>,
    pub to_database: Proxy,
    /// Reached through `database_address`, which no fault but a failover touches.
    pub database: TestDatabase,
    pub database_address: Proxy,
    pub machines: Machines,
    pub logs: PathBuf,
    pub captures: bool,
    pub fills_last_byte: bool,
}

impl World {
    pub async fn start(plan: &Plan, logs: PathBuf) -> Result<Self> {
        let machines = Machines::start(plan.engine(), plan.cluster).await?;
        let database_address = Proxy::forgetful(&machines.database.url()).await;
        let database = TestDatabase::on(plan.engine(), &database_address.url).await;
        writers::create_tables(&database).await;
        archive::create(&database).await;
        let to_brokers =
            join_all(machines.brokers.iter().map(async |node| Proxy::forgetful(&node.url()).await))
                .await;
        let to_database = Proxy::forgetful(&database.url).await;
        to_database.redirect(&machines.database.url());
        let mut world = Self {
            members: Vec::new(),
            to_brokers,
            to_database,
            database,
            database_address,
            machines,
            logs,
            captures: plan.source == Source::Log,
            fills_last_byte: plan.last_byte,
        };
        world.declare().await?;

        let config = world.logs.join("relay.toml");
        std::fs::write(&config, relay_config(plan.source))?;
        let (program, relay) =
            (std::env::current_exe()?, std::env::current_exe()?.with_file_name("outbox-relay"));
        Process::succeed(world.command(&relay).arg("migrate").arg("--config").arg(&config)).await;
        for (index, role) in
            [Role::Relay, Role::Relay, Role::Consumer, Role::Consumer, Role::Consumer]
                .into_iter()
                .enumerate()
        {
            let notes = world.logs.join(format!("{role:?}-{index}.deliveries").to_lowercase());
            let mut command = world.command(if role == Role::Relay { &relay } else { &program });
            match role {
                Role::Relay => {
                    command.args(["run", "--listen=127.0.0.1:0", "--config"]).arg(&config)
                }
                Role::Consumer => {
                    command.arg("--consume").arg(&notes).args(plan.batches.then_some("--batches"))
                }
            };
            world.members.push(Member {
                role,
                process: Process::spawn(&mut command),
                notes,
                command,
            });
        }
        Ok(world)
    }

    fn command(&self, program: &Path) -> Command {
        // A short heartbeat keeps the faults short.
        let brokers: Vec<_> =
            self.to_brokers.iter().map(|proxy| format!("{}?heartbeat=2", proxy.url)).collect();
        let mut command = Process::command(program);
        command.env("AMQP_URL", brokers.join(",")).env("DATABASE_URL", &self.to_database.url);
        command.env("REDIS_URL", self.machines.redis_url());
        command
    }

    pub async fn declare(&self) -> Result<()> {
        let broker = Broker::connect(&self.machines.brokers[0].url()).await?;
        broker.declare(&topology()).await?;
        broker.close().await;
        Ok(())
    }

    pub async fn has_failover_slots(&self) -> bool {
        let has_setting = "SELECT COUNT(*) FROM pg_settings WHERE name = 'sync_replication_slots'";
        self.database.engine == Engine::Postgres && self.database.integers(has_setting).await == [1]
    }

    pub async fn sandbox(&self) -> Sandbox {
        Sandbox::on(&self.machines.brokers[0].url()).await
    }

    /// The index of the relay that holds the lease, or of the consumer that had the last delivery.
    pub async fn active(&self, role: Role) -> usize {
        let holder = self.database.texts("SELECT holder FROM surehop_outbox_lease").await.concat();
        let members = self.members.iter().enumerate().filter(|(_, member)| member.role == role);
        let busiest = members.max_by_key(|(_, member)| {
            let pid = format!("(pid {}", member.process.id());
            let holds = holder.contains(&format!("{pid} ")) || holder.contains(&format!("{pid})"));
            (holds, member.notes.metadata().and_then(|notes| notes.modified()).ok())
        });
        busiest.map_or(0, |(index, _)| index)
    }

    pub fn check_processes(&mut self) -> Result<()> {
        for member in &mut self.members {
            ensure!(member.process.is_running(), "a {:?} process ended by itself", member.role);
        }
        Ok(())
    }

    /// How many deliveries reached a handler, not counting retries.
    pub fn deliveries(&self) -> Result<u64> {
        let consumers = self.members.iter().filter(|member| member.role == Role::Consumer);
        consumers.map(|member| Ok(member.notes.metadata()?.len())).sum()
    }
}

pub fn keep_log(logs: &Path, server: &Server) {
    append(&logs.join(format!("server-{}.log", server.port)), &server.log());
}

impl Member {
    pub fn start_again(&mut self) {
        self.keep_log();
        self.process = Process::spawn(&mut self.command);
    }

    fn keep_log(&self) {
        append(&self.notes.with_extension("log"), &self.process.output());
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.members.iter().for_each(Member::keep_log);
        self.machines.all().for_each(|server| keep_log(&self.logs, server));
    }
}

fn append(path: &Path, text: &str) {
    let written = File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    if let Err(error) = written {
        eprintln!("cannot keep {}: {error}", path.display());
    }
}

fn relay_config(source: Source) -> String {
    let capture =
        |table| format!("[[outbox.capture]]\ntable = '{table}'\nexchange = '{EXCHANGE}'\n");
    let log = format!("source = 'log'\n{}{}", capture("accounts"), capture("archive"));
    format!(
        "[[outbox]]\nlease = '2s'\n{}\n[[outbox.limit]]\nexchange = '{EXCHANGE}'\nrouting_key = 'plain'\nrate = '50000/1s'\nshared = 'plain'\n",
        if source == Source::Log { &log } else { "" }
    )
}
